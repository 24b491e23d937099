"""Turns a job's settings into plans for pre-training and for meta-training."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pipeline.console import say
from pipeline.episodes.augment import TURNS
from pipeline.episodes.domains import Domain, Domains
from pipeline.episodes.inboxes import MAX_IMAGES, Inboxes
from pipeline.episodes.settings import Augmentation
from pipeline.episodes.task_shape import Fit, TaskShape, fit_task
from pipeline.episodes.tasks import Batches, Episodes, Streams, Tasks
from pipeline.evaluation.features import FeatureFile
from pipeline.evaluation.validation.tasks import HeldOut, Labelled, Validation
from pipeline.locations import Location
from pipeline.model.files import snapshot
from pipeline.model.network import Model
from pipeline.store.store import ClassRows
from pipeline.training.checkpoint import Tensors
from pipeline.training.inbox_loss import InboxLoss
from pipeline.training.objectives import ClosedSet, Discriminant, Incremental, Lifelong, Objective, Own
from pipeline.training.plan import Plan, Start
from pipeline.training.settings import MetaTrainingSettings, PretrainingSettings
from pipeline.training.setup import Setup

FROZEN_LR = 3e-4
Embed = Callable[[Sequence[tuple[str, ClassRows]]], FeatureFile]  # Embeds splits' classes by the frozen backbone.
ByDomain = dict[str, dict[str, Labelled]]  # And then by backbone.


def pretraining_plan(config: PretrainingSettings, setup: Setup, checkpoint: Location) -> Plan:
    model = setup.model
    classes = setup.train_classes()
    pixels = setup.pixels("train")
    shape = fit_task(classes, "train", TaskShape()).shape
    images = int(classes.counts.sum())
    model.revise(setting="lifelong")
    model.set_base(classes.names, model.base_means.new_zeros(len(classes), model.config.dim))
    outputs = len(classes) * (TURNS if config.turn_classes else 1)
    width = model.config.width
    return Plan(
        config=model.config,
        weights=snapshot(model),
        frozen=False,
        objective=Discriminant(outputs, width, images),
        episodes=Batches(
            classes, pixels, config.seed, config.augment, config.turn_classes, min(config.batch_size, images)
        ),
        start=Start(
            sample=setup.sample(Labelled(classes, pixels), shape, every_class=True),
            shape=shape,
            given={},
            validation_head=config.validation_head,
            whiten=config.whiten,
            batch_norm=setup.from_scratch,
            base_means=True,
            when="each validation",
        ),
        validation=Validation(
            Labelled(setup.val_classes, setup.pixels("val")), config.val_tasks, served=config.validate_on == "served"
        ),
        settings=config,
        compute=config,
        lr=config.lr or setup.default_lr(pretraining=True),
        train_size=config.train_size,
        checkpoint=checkpoint,
    )


def inner_pretraining_plan(config: MetaTrainingSettings, setup: Setup, checkpoint: Location) -> Plan:
    """The pre-training that `--pretrain-tasks` puts before meta-training. It validates seldom, since that is slow."""
    own = {"tasks": config.pretrain_tasks, "lr": config.pretrain_lr, "steps": None, "validate_every": 5000}
    return pretraining_plan(config.model_copy(update={**own, "tasks_per_step": None}), setup, checkpoint)


def is_frozen(config: MetaTrainingSettings, setup: Setup) -> bool:
    if config.frozen is not None:
        return config.frozen
    return bool(setup.model.config.architecture) and not config.train_blocks


def _training_classes(config: MetaTrainingSettings, setup: Setup) -> ClassRows:
    return setup.train_classes().first(config.frozen_images if is_frozen(config, setup) else None)


def check_task(config: MetaTrainingSettings, setup: Setup) -> Fit:
    """The task's sizes for this data. It refuses sizes that do not fit, before any long work."""
    if not is_frozen(config, setup):
        config.warn_idle("when the backbone trains", "frozen_images")
    elif not config.pretrain_tasks:
        of_backbone = ("augment", "train_size", "turn_classes", "chunk_size", "weight_decay", "train_blocks")
        config.warn_idle("on a frozen backbone (see --no-frozen)", *of_backbone, "optimizer")
    fit = fit_task(_training_classes(config, setup), "train", TaskShape(), config)
    for note in fit.notes:
        say(note)
    return fit


def _task(config: MetaTrainingSettings, images: Labelled, fit: Fit, frozen: bool) -> tuple[Episodes, Objective]:
    augment: Augmentation = "none" if frozen else config.augment
    drawing = (config.seed, augment, config.turn_classes and not frozen)
    if config.setting == "incremental":
        length = min(config.stream_length, int(images.classes.counts.sum()))
        return Streams(images.classes, images.read, *drawing, fit.shape.n_way, length), Incremental()
    if config.objective == "served":
        shape = fit.shape  # An inbox that the backbone embeds is no larger than the largest task of this shape.
        budget = MAX_IMAGES if frozen else shape.n_way * shape.max_shot + (shape.n_way + shape.n_novel) * shape.n_query
        return Inboxes(images.classes, images.read, *drawing, budget), InboxLoss(config.head_values())
    tasks = Tasks(images.classes.select(fit.usable), images.read, *drawing, fit.shape)
    if config.objective == "lpcoc":
        return tasks, Lifelong(fit.shape.n_way, config.adaptation_weight)
    if ":" in config.objective:
        return tasks, Own(config.objective, fit.shape.n_way)
    return tasks, ClosedSet(fit.shape.n_way, bayesian=config.objective == "pcoc")


def _without_backbone(model: Model) -> Tensors:
    return {name: value for name, value in snapshot(model).items() if not name.startswith("backbone.")}


def domains_plan(
    config: MetaTrainingSettings, model: Model, train: ByDomain, held_out: ByDomain, checkpoint: Location
) -> Plan:
    domains = [
        Domain(name, backbone, Inboxes(images.classes, images.read, config.seed, "none", False))
        for name, views in train.items()
        for backbone, images in views.items()
    ]
    model.served.posterior.assign(**config.head_values())
    return Plan(
        config=model.config,
        weights=_without_backbone(model),
        frozen=True,
        objective=InboxLoss(config.head_values(), project=False),
        episodes=Domains(tuple(domains), config.seed),
        start=None,
        validation=HeldOut({name: list(views.values()) for name, views in held_out.items()}, config.val_tasks),
        settings=config,
        compute=config,
        lr=config.served_lr,
        train_size=None,
        checkpoint=checkpoint,
    )


def meta_training_plan(
    config: MetaTrainingSettings, fit: Fit, embed: Embed, setup: Setup, checkpoint: Location
) -> Plan:
    model = setup.model
    frozen = is_frozen(config, setup)
    incremental = config.setting == "incremental"

    def labelled(split: str, classes: ClassRows) -> Labelled:
        return (
            Labelled(classes.compact(), embed([(split, classes)])) if frozen else Labelled(classes, setup.pixels(split))
        )

    images = labelled("train", _training_classes(config, setup))
    held_out = None
    if incremental and setup.hold_out:
        held_out = labelled("train", setup.store.classes("train").held_out(setup.hold_out, "val"))
    refit = not setup.fitted_here or config.whiten is not None
    base = images.classes.names if incremental else []
    measure_base = incremental and (refit or model.config.base_classes != base)
    if measure_base or not incremental:
        model.set_base(base, model.base_means.new_zeros(len(base), model.config.dim))
    model.revise(setting=config.setting, pseudo_count=config.pseudo_count)
    usable = images if incremental else replace(images, classes=images.classes.select(fit.usable))
    episodes, objective = _task(config, images, fit, frozen)
    if of_served := config.objective == "served" and not incremental:
        model.served.posterior.assign(**config.head_values())
    return Plan(
        config=model.config,
        weights=_without_backbone(model) if frozen else snapshot(model),
        frozen=frozen,
        objective=objective,
        episodes=episodes,
        start=Start(
            sample=usable if frozen else setup.sample(usable, fit.shape, every_class=incremental),
            shape=fit.shape,
            given={} if of_served else config.head_values(),
            validation_head=config.validation_head,
            whiten=config.whiten,
            batch_norm=setup.from_scratch,
            output=refit,
            base_means=measure_base,
        ),
        validation=Validation(
            images=labelled("val", setup.val_classes),
            tasks=config.val_tasks,
            held_out=held_out,
            closed_set=config.objective in ("pcoc", "protonet"),
            protocol="incremental_frozen" if held_out else "open_set",
            served=config.validate_on == "served" and not incremental,
        ),
        settings=config,
        compute=config,
        lr=config.lr or (FROZEN_LR if frozen else setup.default_lr(pretraining=False)),
        train_size=config.train_size,
        checkpoint=checkpoint,
        keep_statistics=bool(model.config.architecture),
    )
