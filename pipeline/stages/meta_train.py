"""Meta-training of L-PCOC, I-PCOC and the closed-set models."""

from dataclasses import dataclass

from pipeline.console import say
from pipeline.data.episodes import Episodes, Streams, Tasks
from pipeline.data.settings import Augmentation
from pipeline.data.store import ClassRows
from pipeline.data.task_shape import Fit, TaskShape, fit_task
from pipeline.evaluation.validation import Labelled, Validation
from pipeline.model.files import snapshot
from pipeline.runs.embedding import cached_features
from pipeline.runs.inputs import mapper
from pipeline.runs.training import Setup, carry_out
from pipeline.stages.settings import MetaTrain
from pipeline.storage import Location
from pipeline.training.objectives import ClosedSet, Incremental, Lifelong, Objective
from pipeline.training.plan import Plan, Start

FROZEN_LR = 3e-4


@dataclass(frozen=True)
class Planner:
    """Making one checks the task against the data. Calling it does the work that a plan needs."""

    config: MetaTrain
    setup: Setup
    frozen: bool
    classes: ClassRows
    fit: Fit
    val_classes: ClassRows

    @classmethod
    def of(cls, config: MetaTrain, setup: Setup) -> "Planner":
        frozen = bool(setup.model.config.architecture) if config.frozen is None else config.frozen
        classes = setup.train_classes().first(config.frozen_images if frozen else None)
        fit = fit_task(classes, "train", TaskShape(), config)
        for note in fit.notes:
            say(note)
        return cls(config, setup, frozen, classes, fit, setup.val_classes())

    def _images(self, split: str, classes: ClassRows) -> Labelled:
        setup = self.setup
        if not self.frozen:
            return Labelled(classes, setup.pixels(split))
        on_cluster = mapper(self.config.no_ray, use_gpus=self.config.device != "cpu")
        return Labelled(
            classes.compact(),
            cached_features(setup.model, setup.store, split, classes, self.config, on_cluster),
        )

    def _task(self, images: Labelled) -> tuple[Episodes, Objective]:
        config, shape = self.config, self.fit.shape
        augment: Augmentation = "none" if self.frozen else config.augment
        drawing = (config.seed, augment, config.turn_classes and not self.frozen)
        if config.setting == "incremental":
            length = min(config.stream_length, int(images.classes.counts.sum()))
            return Streams(images.classes, images.read, *drawing, shape.n_way, length), Incremental()
        tasks = Tasks(images.classes.select(self.fit.usable), images.read, *drawing, shape)
        if config.objective == "lpcoc":
            return tasks, Lifelong(shape.n_way, config.adaptation_weight)
        return tasks, ClosedSet(shape.n_way, bayesian=config.objective == "pcoc")

    def __call__(self, checkpoint: Location) -> Plan:
        config, setup, model = self.config, self.setup, self.setup.model
        incremental = config.setting == "incremental"
        images = self._images("train", self.classes)
        held_out = None
        if incremental and setup.hold_out:
            held_out = self._images("train", setup.store.classes("train").held_out(setup.hold_out, "val"))
        refit = not setup.fitted_here or config.whiten is not None
        base = self.classes.names if incremental else []
        measure_base = incremental and (refit or model.config.base_classes != base)
        if measure_base or not incremental:
            model.set_base(base, model.base_means.new_zeros(len(base), model.config.dim))
        model.revise(setting=config.setting, pseudo_count=config.pseudo_count)
        usable = images if incremental else Labelled(images.classes.select(self.fit.usable), images.read)
        sample = usable if self.frozen else setup.sample(usable, self.fit.shape, every_class=incremental)
        episodes, objective = self._task(images)
        return Plan(
            config=model.config,
            weights={k: v for k, v in snapshot(model).items() if not (self.frozen and k.startswith("backbone."))},
            frozen=self.frozen,
            objective=objective,
            episodes=episodes,
            start=Start(
                sample,
                self.fit.shape,
                config.head_values(),
                config.validation_head,
                config.whiten,
                setup.from_scratch,
                refit,
                measure_base,
            ),
            validation=Validation(
                self._images("val", self.val_classes),
                config.val_tasks,
                held_out,
                config.objective != "lpcoc",
                "incremental_frozen" if held_out else "open_set",
            ),
            settings=config,
            compute=config,
            lr=config.lr or (FROZEN_LR if self.frozen else setup.lr),
            train_size=config.train_size,
            checkpoint=checkpoint,
        )


def run(config: MetaTrain) -> None:
    planner = Planner.of(config, Setup.of(config))
    carry_out("meta-train", planner.setup, planner, {"pcoc.task": str(planner.fit.shape)})
