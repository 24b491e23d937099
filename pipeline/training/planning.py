"""Turns a job's settings into plans for pre-training and for meta-training."""

import math
from collections.abc import Iterable
from dataclasses import replace

from pipeline.console import say
from pipeline.episodes.augment import TURNS
from pipeline.episodes.domains import Domain, Domains
from pipeline.episodes.inboxes import MAX_IMAGES, Inboxes
from pipeline.episodes.names import NamedDomain, NamedInboxes
from pipeline.episodes.settings import Augmentation, TaskSettings
from pipeline.episodes.task_shape import Fit, TaskShape, fit_task
from pipeline.episodes.tasks import Batches, Episodes, Streams, Tasks
from pipeline.evaluation.compare.cross_validation import HeldOutImages
from pipeline.evaluation.validation.names import HeldOutNames
from pipeline.evaluation.validation.tasks import HeldOut, Labelled, Validation
from pipeline.heads.names import Namer
from pipeline.locations import Location
from pipeline.model.cache import EmbeddingCache
from pipeline.model.files import snapshot
from pipeline.model.network import Model
from pipeline.model.text import check_reads_words, embed_words
from pipeline.store.store import ClassRows
from pipeline.training.checkpoint import Tensors
from pipeline.training.encoder_loss import EncoderLoss
from pipeline.training.inbox_loss import InboxLoss, NamesLoss
from pipeline.training.inputs import Caches, Inputs, inputs_of, is_frozen, training_classes
from pipeline.training.objectives import ClosedSet, Discriminant, Incremental, Lifelong, Objective, Own
from pipeline.training.plan import Plan, Start
from pipeline.training.settings import MetaTrainingSettings, PretrainingSettings
from pipeline.training.setup import Setup
from pipeline.training.teacher import FURTHER
from pipeline.training.top_blocks import on_tokens

FROZEN_LR = 3e-4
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


def _refines(config: MetaTrainingSettings, setup: Setup) -> bool:
    """Whether this is a student, or top blocks on cached tokens. Both train on many small episodes."""
    return bool(setup.teacher or on_tokens(config, setup))


def _usual_shape(config: MetaTrainingSettings, setup: Setup, classes: int) -> TaskShape:
    """A small episode has about four images of each of its classes, and more where there are few classes."""
    if not _refines(config, setup):
        return TaskShape()
    images = config.batch_size * (1 - FURTHER if setup.teacher else 1)
    kinds = max(2, min(classes, round(images / 3.5)))
    novel = max(1, kinds // 4)
    return TaskShape(kinds - novel, novel, 1, math.ceil(0.8 * images / kinds), max(2, round(0.55 * images / kinds)))


def _fit(config: MetaTrainingSettings, setup: Setup, classes: ClassRows) -> Fit:
    usual = _usual_shape(config, setup, int((classes.counts > 1).sum()))
    return fit_task(classes, "train", usual, TaskSettings() if setup.teacher else config)


def check_task(config: MetaTrainingSettings, setup: Setup) -> None:
    """Refuses sizes that do not fit this data before any long work, and names the settings that have no effect."""
    tokens = on_tokens(config, setup)
    if config.objective != "served":
        config.warn_idle("without --objective served", "served_lr")
    if config.objective != "lpcoc":
        config.warn_idle(f"with --objective {config.objective}", "adaptation_weight")
    if not (config.pretrain_tasks or _refines(config, setup)):
        config.warn_idle("without --pretrain-tasks", "batch_size")
    if tokens and not config.pretrain_tasks:
        config.warn_idle("on cached tokens", "train_size", "optimizer")
    if not tokens:
        config.warn_idle("unless a hub transformer's top blocks train", "views")
    if not (tokens or is_frozen(config, setup)):
        config.warn_idle("when the whole backbone runs in each step", "frozen_images")
    if is_frozen(config, setup) and not config.pretrain_tasks:
        of_backbone = ("augment", "train_size", "turn_classes", "chunk_size", "weight_decay", "train_blocks")
        config.warn_idle("on a frozen backbone (see --no-frozen)", *of_backbone, "optimizer")
    if not setup.teacher:
        for note in _fit(config, setup, training_classes(config, setup)).notes:
            say(note)


def _task(config: MetaTrainingSettings, setup: Setup, inputs: Inputs, fit: Fit) -> tuple[Episodes, Objective]:
    frozen = is_frozen(config, setup)
    images = inputs.train
    augment: Augmentation = "none" if frozen else config.augment
    drawing = (config.seed, augment, config.turn_classes and not frozen)
    if config.setting == "incremental":
        length = min(config.stream_length, int(images.classes.counts.sum()))
        return Streams(images.classes, images.read, *drawing, fit.shape.n_way, length), Incremental()
    tasks = Tasks(images.classes.select(fit.usable), images.read, *drawing, fit.shape, lessons=inputs.lessons)
    if config.objective == "served" and _refines(config, setup):
        return tasks, EncoderLoss(config.distil_weight)
    if config.objective == "served":
        shape = fit.shape  # An inbox that the backbone embeds is no larger than the largest task of this shape.
        budget = MAX_IMAGES if frozen else shape.n_way * shape.max_shot + (shape.n_way + shape.n_novel) * shape.n_query
        return Inboxes(images.classes, images.read, *drawing, budget), InboxLoss(config.head_values())
    if config.objective == "lpcoc":
        return tasks, Lifelong(fit.shape.n_way, config.adaptation_weight)
    if ":" in config.objective:
        return tasks, Own(config.objective, fit.shape.n_way)
    return tasks, ClosedSet(fit.shape.n_way, bayesian=config.objective == "pcoc")


def _validation(config: MetaTrainingSettings, setup: Setup, inputs: Inputs) -> Validation | HeldOutImages:
    if setup.teacher:
        return HeldOutImages(setup.teacher.confirmed.folds, inputs.val, setup.teacher.settings)
    return Validation(
        images=inputs.val,
        tasks=config.val_tasks,
        held_out=inputs.held_out,
        closed_set=config.objective in ("pcoc", "protonet"),
        protocol="incremental_frozen" if inputs.held_out else "open_set",
        served=config.validate_on == "served" and config.setting != "incremental",
    )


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


def names_plan(
    config: MetaTrainingSettings, model: Model, train: ByDomain, held_out: ByDomain, checkpoint: Location
) -> Plan:
    """As `domains_plan`, for the trust in names, which is learned afresh. Each class is named by its label."""
    model.served.names = Namer()

    def episodes(domains: Iterable[dict[str, Labelled]]) -> NamedInboxes:
        named = []
        for (images,) in (views.values() for views in domains):
            vectors = embed_words(model, images.classes.names, EmbeddingCache.usual()).numpy()
            named.append(NamedDomain(Inboxes(images.classes, images.read, config.seed, "none", False), vectors))
        widths = tuple(part.width for part in model.config.each_part)
        return NamedInboxes(tuple(named), config.seed, widths, check_reads_words(model))

    return replace(
        domains_plan(config, model, train, held_out, checkpoint),
        objective=NamesLoss(),
        episodes=episodes(train.values()),
        validation=HeldOutNames({name: episodes([views]) for name, views in held_out.items()}, config.val_tasks),
    )


def meta_training_plan(config: MetaTrainingSettings, caches: Caches, setup: Setup, checkpoint: Location) -> Plan:
    model = setup.model
    frozen = is_frozen(config, setup)
    incremental = config.setting == "incremental"
    inputs = inputs_of(config, setup, caches)
    images = inputs.train
    fit = _fit(config, setup, images.classes)
    refit = not setup.fitted_here or config.whiten is not None
    base = images.classes.names if incremental else []
    measure_base = incremental and (refit or model.config.base_classes != base)
    if measure_base or not incremental:
        model.set_base(base, model.base_means.new_zeros(len(base), model.config.dim))
    model.revise(setting=config.setting, pseudo_count=config.pseudo_count)
    usable = images if incremental else replace(images, classes=images.classes.select(fit.usable))
    episodes, objective = _task(config, setup, inputs, fit)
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
            moving_features=bool(model.config.architecture) and not frozen,
        ),
        validation=_validation(config, setup, inputs),
        settings=config,
        compute=config,
        lr=config.lr or (FROZEN_LR if frozen else setup.default_lr(pretraining=False)),
        train_size=config.train_size,
        checkpoint=checkpoint,
        keep_statistics=bool(model.config.architecture),
        on_tokens=on_tokens(config, setup),
    )
