"""What meta-training reads: images, a frozen backbone's features, or the tokens of a transformer's frozen blocks."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.episodes.lessons import Lessons
from pipeline.evaluation.features import FeatureFile
from pipeline.evaluation.validation.tasks import Labelled
from pipeline.model.network import Model
from pipeline.store.store import ClassRows
from pipeline.store.tokens import TokenFiles
from pipeline.training.settings import MetaTrainingSettings
from pipeline.training.setup import Setup
from pipeline.training.top_blocks import on_tokens

USES = 2  # How often a view is trained on, on average.


class ViewedClasses(NamedTuple):
    """Some classes of a split, and the number of views of each of their images."""

    split: str
    classes: ClassRows
    views: np.ndarray

    @classmethod
    def plain(cls, split: str, classes: ClassRows) -> "ViewedClasses":
        return cls(split, classes, np.ones(classes.counts.sum(), int))


class Caches(NamedTuple):
    """They run frozen blocks over the store's images, unless an earlier job has. Rows follow the parts' images."""

    features: Callable[[Model, Sequence[tuple[str, ClassRows]]], FeatureFile]
    tokens: Callable[[Model, Sequence[ViewedClasses]], list[TokenFiles]]


@dataclass(frozen=True)
class Inputs:
    train: Labelled
    val: Labelled
    held_out: Labelled | None = None  # For I-PCOC, unseen images of the training classes.
    lessons: Lessons | None = None


def is_frozen(config: MetaTrainingSettings, setup: Setup) -> bool:
    if config.frozen is not None:
        return config.frozen
    return bool(setup.model.config.architecture) and not config.train_blocks


def training_classes(config: MetaTrainingSettings, setup: Setup) -> ClassRows:
    cached = is_frozen(config, setup) or on_tokens(config, setup)
    return setup.train_classes().first(config.frozen_images if cached else None)


def _viewed(config: MetaTrainingSettings, classes: ClassRows, every_image: bool) -> ViewedClasses:
    """Shares the views that the budget can use evenly among the classes, as episodes draw them. A large class gives
    that many different images, and a small one more views of each."""
    episodes = config.tasks if config.steps is None else config.steps * (config.tasks_per_step or 1)
    wanted = episodes * config.batch_size // USES
    most = 1 if config.augment == "none" else config.views
    possible = most * classes.counts
    a_class = bisect_left(range(possible.max()), wanted, key=lambda level: np.minimum(possible, level).sum())
    a_class = max(a_class, config.batch_size)
    classes = classes if every_image else classes.first(a_class)
    views = np.clip(np.round(a_class / classes.counts), 1, most).astype(int)
    return ViewedClasses("train", classes, views[classes.labels()])


def _read(config: MetaTrainingSettings, setup: Setup, caches: Caches, parts: list[ViewedClasses]) -> list[Labelled]:
    model = setup.model
    if is_frozen(config, setup):
        return [Labelled(part.classes.compact(), caches.features(model, [part[:2]])) for part in parts]
    images = [Labelled(part.classes, setup.pixels(part.split)) for part in parts]
    if not on_tokens(config, setup):
        return images
    cached = parts[:1] if model.config.average_turns else parts  # Validation then needs each image's turns.
    tokens = zip(cached, caches.tokens(model, cached), strict=True)
    return [Labelled(part.classes.compact(), files) for part, files in tokens] + images[len(cached) :]


def inputs_of(config: MetaTrainingSettings, setup: Setup, caches: Caches) -> Inputs:
    if teacher := setup.teacher:
        everything = setup.store.classes("train")
        classes, lessons = teacher.lessons(caches.features(teacher.model, [("train", everything)]).whole(), config)
        parts = [_viewed(config, everything, every_image=True), ViewedClasses.plain("train", setup.val_classes)]
        train, val = _read(config, setup, caches, parts)
        return Inputs(Labelled(classes, train.read), val, lessons=lessons)
    classes = training_classes(config, setup)
    incremental = config.setting == "incremental"
    tokens = on_tokens(config, setup)
    parts = [
        _viewed(config, classes, every_image=incremental) if tokens else ViewedClasses.plain("train", classes),
        ViewedClasses.plain("val", setup.val_classes),
    ]
    if incremental and setup.hold_out:
        parts.append(ViewedClasses.plain("train", setup.store.classes("train").held_out(setup.hold_out, "val")))
    train, val, *held_out = _read(config, setup, caches, parts)
    return Inputs(train, val, next(iter(held_out), None))
