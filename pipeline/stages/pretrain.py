"""Supervised pre-training of the encoder."""

from pipeline.data.augment import TURNS
from pipeline.data.episodes import Batches
from pipeline.data.task_shape import TaskShape, fit_task
from pipeline.evaluation.validation import Labelled, Validation
from pipeline.model.files import snapshot
from pipeline.runs.training import Setup, carry_out
from pipeline.stages.settings import Pretrain
from pipeline.storage import Location
from pipeline.training.objectives import Discriminant
from pipeline.training.plan import Plan, Start


def run(config: Pretrain) -> None:
    setup = Setup.of(config)
    model, classes, pixels = setup.model, setup.train_classes(), setup.pixels("train")
    shape = fit_task(classes, "train", TaskShape()).shape
    validation = Validation(Labelled(setup.val_classes(), setup.pixels("val")), config.val_tasks)
    images = int(classes.counts.sum())

    def plan(checkpoint: Location) -> Plan:
        model.revise(setting="lifelong")
        model.set_base(classes.names, model.base_means.new_zeros(len(classes), model.config.dim))
        sample = setup.sample(Labelled(classes, pixels), shape, every_class=True)
        return Plan(
            config=model.config,
            weights=snapshot(model),
            frozen=False,
            objective=Discriminant(len(classes) * (TURNS if config.turn_classes else 1), model.config.width, images),
            episodes=Batches(
                classes,
                pixels,
                config.seed,
                config.augment,
                config.turn_classes,
                min(config.batch_size, images),
            ),
            start=Start(
                sample,
                shape,
                {},
                config.validation_head,
                config.whiten,
                setup.from_scratch,
                base_means=True,
                when="each validation",
            ),
            validation=validation,
            settings=config,
            compute=config,
            lr=setup.lr,
            train_size=config.train_size,
            checkpoint=checkpoint,
        )

    carry_out("pretrain", setup, plan, {})
