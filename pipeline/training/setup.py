"""The model and the data that a training job starts from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from pipeline.console import say, warn
from pipeline.episodes.task_shape import TaskShape
from pipeline.errors import PcocError
from pipeline.evaluation.protocols import PROTOCOLS, fitted
from pipeline.evaluation.validation.tasks import Labelled
from pipeline.images.decoding import SCALED_DOWN
from pipeline.model.files import with_head
from pipeline.model.network import Model, create_model
from pipeline.model.tokens import token_shape
from pipeline.store.pixels import Pixels, sample_pictures
from pipeline.store.store import ClassRows, Store
from pipeline.training.replay import batch_norms
from pipeline.training.settings import TrainingSettings
from pipeline.training.teacher import Teacher


def held_out_images(model: Model, store: Store) -> int:
    """How many images of each of this store's training classes the model has never seen."""
    origin = model.config.origin
    return origin.hold_out if origin and origin.fingerprint == store.manifest.fingerprint else 0


def settle_on(store: Store, model: Model, quietly: bool = False) -> None:
    """Chooses the model's framing if that is open, and says if the store has too few pixels for it."""
    if model.config.framing_open:
        model.settle_framing(sample_pictures(store))
        if not quietly:
            say(f"Framing: {model.config.framing.mode}, chosen from the images. --framing sets it.")
    needed = round(model.config.framing.size / model.config.framing.crop_fraction)
    if store.manifest.median_side < needed and any(note.startswith(SCALED_DOWN) for note in store.manifest.notes):
        warn(f"The store's images were scaled to under the {needed} pixels that this model takes. Raise --max-side.")


@dataclass(frozen=True)
class Setup:
    config: TrainingSettings
    store: Store
    model: Model
    hold_out: int
    val_classes: ClassRows  # With a teacher, the confirmed images, of which it holds some out.
    teacher: Teacher | None = None

    @classmethod
    def of(cls, config: TrainingSettings, store: Store, model: Model | None) -> "Setup":
        store.check("train", "val")
        if model is None:
            torch.manual_seed(config.seed)
            model = create_model(config, default_size=int(np.clip(store.manifest.median_side, 16, 84)))
        settle_on(store, with_head(model, config.head))
        unseen = held_out_images(model, store)
        _, classes, notes = fitted(PROTOCOLS["open_set"], store.classes("val").first(config.val_images), "val")
        setup = cls(config, store, model, unseen if config.hold_out is None else config.hold_out, classes)
        if setup.fitted_here and setup.hold_out > unseen:
            raise PcocError(
                f"The --init model was trained with --hold-out {unseen}, so it has seen images that --hold-out "
                f"{setup.hold_out} would test on. Pass --hold-out {unseen}, or pre-train with --hold-out "
                f"{setup.hold_out}."
            )
        for note in notes:
            say(note)
        return setup

    @property
    def fitted_here(self) -> bool:
        """Whether the model's output layer was fitted on this very store."""
        origin = self.model.config.origin
        return bool(origin and origin.fingerprint == self.store.manifest.fingerprint)

    @property
    def from_scratch(self) -> bool:
        return not (self.model.config.origin or self.model.config.architecture)

    @cached_property
    def token_shape(self) -> tuple[int, int] | None:
        """Of what enters the blocks that train, if those are the top of a plain transformer."""
        top = self.config.train_blocks
        return token_shape(self.model, top) if top and self.model.config.architecture else None

    def default_lr(self, pretraining: bool) -> float:
        if not self.model.config.architecture:
            return 3e-3 if self.from_scratch else 3e-4
        if not batch_norms(self.model.backbone):  # A transformer forgets its pre-training at larger steps.
            return 1e-5
        return 1e-3 if pretraining else 1e-4

    def pixels(self, split: str) -> Pixels:
        return Pixels(self.store, split, self.model.config.framing, self.config.cache_gib)

    def train_classes(self) -> ClassRows:
        return self.store.classes("train").without_last(self.hold_out)

    def sample(self, images: Labelled, shape: TaskShape, every_class: bool) -> Labelled:
        """Enough of the training images to measure variances and fit the head on."""
        classes = images.classes
        a_class = shape.max_shot + shape.n_query
        if not every_class:
            count = max(shape.n_way + shape.n_novel, self.config.fit_images // a_class)
            classes = classes.select(np.sort(np.random.default_rng(0).permutation(len(classes))[:count]))
        return Labelled(classes.first(max(a_class, self.config.fit_images // len(classes))), images.read)
