"""The defaults for training a hub transformer's top blocks, and for a student. Some are measured on the images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from pipeline.console import say, warn
from pipeline.episodes.settings import Augmentation
from pipeline.evaluation.validation.tasks import Labelled, Validation, embed
from pipeline.model.blocks import blocks
from pipeline.model.compute import Compute
from pipeline.model.network import Model
from pipeline.model.runner import Runner
from pipeline.model.settings import ComputeSettings
from pipeline.model.tokens import token_shape
from pipeline.store.pixels import Pixels
from pipeline.training.settings import MetaTrainingSettings
from pipeline.training.setup import Setup

LR = 4e-5  # At five times this, DINOv2 forgets much of what it knew.
EPISODES = (100, 500)  # The fewest and the most by default. The most are for images of `SMALL_TOKENS`.
SMALL_TOKENS = 50
PASSES = 20  # The most times that an image is seen on average, by default.
VALIDATIONS = 4
SIDES = (4, 5, 6, 7, 8, 10, 12, 16)  # The inputs that are tried, in sixteenths of the backbone's own.
SMALL_SIDE = 7  # A fifth of the patches. Smaller images may be enlarged to this, and a student has no more.
TOLERANCE = 0.005  # Of the validation score, that a smaller input may cost.
TRIAL_IMAGES = 600
UPRIGHT = 0.03  # The share of a quarter turn's effect that all images have in common, from which they have an upright.
FEW_IMAGES = 300
FEW_CLASSES = 10
MEASURED = ("image_size", "augment")
Config = TypeVar("Config", bound=MetaTrainingSettings)


def on_tokens(config: MetaTrainingSettings, setup: Setup) -> bool:
    """Whether the blocks that train can read cached tokens. Turned classes need their images in each step."""
    return not (config.frozen or config.turn_classes) and setup.token_shape is not None


def _with_top_blocks(config: MetaTrainingSettings, setup: Setup) -> Setup:
    """The top third trains, unless the user has said what does."""
    if config.frozen is None and config.setting == "lifelong" and "train_blocks" not in config.model_fields_set:
        top = max(1, len(list(blocks(setup.model.backbone))) // 3)
        return replace(setup, config=config.model_copy(update={"train_blocks": top}))
    return setup


@dataclass(frozen=True)
class _Trial:
    """The starting model, on a few of the validation images."""

    setup: Setup

    @cached_property
    def compute(self) -> Compute:
        """The driver's, which need not have a GPU."""
        return Compute.start(ComputeSettings(device="cpu", threads=self.setup.config.threads, keep_freed_memory=False))

    def _images(self, model: Model) -> Labelled:
        teacher = self.setup.teacher
        classes = teacher.confirmed.classes if teacher else self.setup.val_classes
        classes = classes.select(np.argsort(-classes.counts, kind="stable")[: TRIAL_IMAGES // 10])
        pixels = Pixels(self.setup.store, "train" if teacher else "val", model.config.framing)
        return Labelled(classes.first(TRIAL_IMAGES // len(classes)), pixels)

    def score(self, size: int) -> float:
        model = self.setup.model.at_size(size)
        images = self._images(model)
        z = embed(model, images.features(model, self.compute))
        return Validation(images, tasks=100).of_served(model.served, z).metrics["score"]

    def has_upright(self, size: int) -> bool:
        """If not, a quarter turn moves each image's features its own way, and their mean stays."""
        model = self.setup.model.at_size(size)
        images = self._images(model)
        rows = images.classes.rows()
        pixels = images.read(rows[:: math.ceil(len(rows) / 128)])
        features = Runner(model, self.compute).pixels([pixels, np.rot90(pixels, axes=(1, 2)).copy()])
        moves = torch.sub(*features.chunk(2))
        shared = moves.mean(0).square().sum() / moves.square().sum(1).mean()
        return shared.item() - 1 / len(moves) > UPRIGHT


def _sizes_to_try(setup: Setup, top: int) -> list[int]:
    """Up to three. The largest is the first that has room for a usual image's pixels."""
    own = setup.model.config.framing.size
    shape = token_shape(setup.model, top)
    assert shape
    patches = math.isqrt(shape[0])
    sizes = {side: own // patches * round(patches * side / 16) for side in SIDES} | {16: own}
    roomy = [side for side in SIDES if side >= SMALL_SIDE and sizes[side] >= setup.store.manifest.median_side]
    largest = SMALL_SIDE if setup.teacher else min(roomy, default=16)
    if largest == 16:
        return [own]
    tried = sorted({size for side, size in sizes.items() if side <= largest and size >= 16})[-3:]
    return [size for size in tried if token_shape(setup.model.at_size(size), top)] or [own]


def _image_size(trial: _Trial, top: int) -> int:
    sizes = _sizes_to_try(trial.setup, top)
    if len(sizes) == 1:
        return sizes[0]
    scores = {size: trial.score(size) for size in sizes}
    chosen = min(size for size, score in scores.items() if score >= max(scores.values()) - TOLERANCE)
    shown = ", ".join(f"{score:.3f} at {size} px" for size, score in scores.items())
    say(f"Input: {chosen} px. Untrained, validation scores {shown}. --image-size sets it.")
    return chosen


def _augmentation(trial: _Trial, size: int) -> Augmentation:
    if not trial.setup.model.config.average_turns and trial.has_upright(size):
        say("Augmentation: photos, since the images have an upright. --augment sets it.")
        return "photos"
    say("Augmentation: rotations, since the images show no upright. --augment sets it.")
    return "rotations"


def _training_images(setup: Setup) -> int:
    """It warns if they are too few."""
    if setup.teacher:
        images = len(setup.teacher.rows)
        if images < FEW_IMAGES:
            warn(
                f"Warning: {images} images are too few to gain. The student will be fast, but probably less accurate "
                f"than its teacher. Give it {FEW_IMAGES} or more, with --unlabelled."
            )
        return images
    classes = setup.train_classes()
    images = int(classes.counts.sum())
    if images < FEW_IMAGES or len(classes) < FEW_CLASSES:
        warn(
            f"Warning: {images:,} images of {len(classes)} training classes are probably too few to gain on other "
            "classes. Try --frozen, or teach a recogniser and train for that."
        )
    return images


def with_defaults(config: Config, setup: Setup, earlier: Mapping[str, Any]) -> tuple[Config, Setup]:
    """Fills in what the user left open. A resumed run has its `earlier` settings, and measures nothing again."""
    proposed = _with_top_blocks(config, setup)
    top = proposed.config.train_blocks if on_tokens(config, proposed) else None
    if not (top or setup.teacher):
        return config, setup
    images = _training_images(setup)
    given = config.model_dump(exclude_unset=True, exclude_none=True)
    values = {name: earlier[name] for name in MEASURED if earlier.get(name)} | given
    trial = _Trial(setup)
    size = setup.model.config.framing.size
    if top and not given.get("init"):
        size = values.get("image_size") or _image_size(trial, top)
    model = setup.model.at_size(size)
    tokens = shape[0] if top and (shape := token_shape(model, top)) else SMALL_TOKENS
    tasks = min(EPISODES[1] * SMALL_TOKENS // tokens, PASSES * images // config.batch_size)
    defaults = {
        "image_size": size,
        "augment": values.get("augment") or _augmentation(trial, size),
        "objective": "served",
        "tasks": int(np.clip(tasks, *EPISODES)),
        **({"train_blocks": top, "lr": LR} if top else {"frozen": False}),
    }
    config = config.model_copy(update={name: value for name, value in defaults.items() if name not in given})
    steps = math.ceil(config.tasks / (config.tasks_per_step or 1)) if config.steps is None else config.steps
    every = steps if setup.teacher else math.ceil(steps / VALIDATIONS)  # Few images validate a student.
    config = config.model_copy(update={"validate_every": config.validate_every or max(20, every)})
    return config, replace(setup, config=config, model=model)
