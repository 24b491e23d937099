"""The public recogniser: a model and the classes that it has been taught."""

import os
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Literal

import torch
from PIL import Image

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.model.finetune import finetuned_output
from pipeline.model.settings import FinetuneSettings
from pipeline.options import validate
from pipeline.recognition import calibration
from pipeline.recognition.memory import Example, Memory
from pipeline.recognition.reading import Framed, Picture, batched, read

MAX_FINETUNE_IMAGES = 2000


@dataclass(frozen=True)
class Prediction:
    label: str | None
    """None when the image is called new."""
    p_novel: float
    probabilities: dict[str, float]
    """Of each known class. With `p_novel` they sum to 1."""


class Recognizer:
    """Names the classes it knows, calls other images new, and learns a class from one example.

    Start with `Recognizer.load`. An image is a path, a PIL image or the bytes of an image file.
    """

    def __init__(self, _memory: Memory) -> None:
        self._memory = _memory

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recognizer":
        """Opens a saved recogniser, a model folder, or a backbone such as `hf:facebook/dinov2-small`."""
        return cls(Memory.load(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that needs no network to open. An interrupted save leaves the previous one whole."""
        self._memory.save(path)

    @property
    def labels(self) -> list[str]:
        """The known classes."""
        return self._memory.labels

    def teach(
        self, images: Iterable[Picture], labels: Iterable[str], groups: Iterable[str | None] | None = None
    ) -> int:
        """Learns the images, and says how many were not known already. If one is unreadable, it learns none.

        Images of a class that share a group, such as one burst, can be left out together by `calibrate`.
        """
        memory = self._memory
        pictures, names = _listed(images), [labels] if isinstance(labels, str) else list(labels)
        bursts = [None] * len(names) if groups is None else list(groups)
        if not len(pictures) == len(names) == len(bursts):
            raise PcocError(f"There are {len(pictures)} images, but {len(names)} labels and {len(bursts)} groups.")
        if not all(isinstance(name, str) for name in [*names, *(burst or "" for burst in bursts)]):
            raise PcocError("Labels and groups must be strings.")
        found: dict[tuple[str, str], Example] = {}
        for batch in batched(zip(pictures, names, bursts, strict=True)):
            framed = [(read(picture, memory.model.config.framing), str(name), burst) for picture, name, burst in batch]
            keyed = {(name, image.hash): (image, burst) for image, name, burst in framed}
            fresh = {key: value for key, value in keyed.items() if key not in memory.examples}
            features = memory.extract([image for image, _ in fresh.values()])
            found |= {key: Example(row, burst) for (key, (_, burst)), row in zip(fresh.items(), features, strict=True)}
        memory.learn(found)
        return len(found)

    def predict(self, images: Iterable[Picture]) -> list[Prediction]:
        memory = self._memory
        names, found = self.labels, []
        for batch in batched(_listed(images)):
            framed = [read(picture, memory.model.config.framing) for picture in batch]
            if not names:
                found += [Prediction(None, 1.0, {}) for _ in framed]
                continue
            probabilities, best = memory.classify(memory.extract(framed))
            for (*known, p_novel), k in zip(probabilities.tolist(), best.tolist(), strict=True):
                found.append(Prediction(names[k] if k >= 0 else None, p_novel, dict(zip(names, known, strict=True))))
        return found

    def forget(self, label: str) -> None:
        """Removes a class and its examples. Call `calibrate` to estimate the rest afresh without them."""
        memory = self._memory
        if label not in memory.table.numbers:
            raise PcocError(f"There is no class {label!r}. The classes are: {some(self.labels, 20) or 'none'}.")
        memory.base = [name for name in memory.base if name != label]
        memory.examples = {key: example for key, example in memory.examples.items() if key[0] != label}
        memory.rebuild()

    def finetune(self, steps: int | None = None, lr: float | None = None) -> None:
        """Adapts the last linear layer to the taught images, afresh from the model's own. Calibrate after it."""
        memory = self._memory
        given = {"finetune_steps": steps, "finetune_lr": lr}
        settings = validate(FinetuneSettings, {name: value for name, value in given.items() if value is not None})
        if memory.base:
            raise PcocError("Fine-tuning would move the images away from an I-PCOC model's base classes.")
        if len(memory.table) < 2 or len(memory.examples) == len(memory.table):
            raise PcocError("Fine-tuning needs two classes, and two images of at least one. Teach more images.")
        memory.output = memory.model.output
        self.calibrate()
        rows = torch.randperm(len(memory.examples), generator=torch.Generator().manual_seed(0))[:MAX_FINETUNE_IMAGES]
        labels = memory.taught_labels()[rows].unique(return_inverse=True)[1]
        memory.output = finetuned_output(
            memory.model, memory.features()[rows], labels, settings, memory.head, memory.centre
        )
        memory.rebuild()

    def calibrate(
        self,
        false_alarms: float | None = None,
        novel_rate: float | None = None,
        groups: bool | None = None,
        calibrate_on: Literal["taught", "validation"] | None = None,
    ) -> str:
        """Estimates the centre, the variances and the threshold, and says what it could and could not do.

        `false_alarms` is the share of known-class images to call new, and `novel_rate` the prior share of
        images from new classes. An argument that is left out keeps its last value.
        """
        memory = self._memory
        settings = memory.revised(
            false_alarms=false_alarms, novel_rate=novel_rate, groups=groups, calibrate_on=calibrate_on
        )
        model, stored = memory.model, memory.model.config.validation_scores
        if settings.calibrate_on == "validation" and (not stored or memory.finetuned):
            raise PcocError("Only a trained model that has not been fine-tuned can calibrate on validation tasks.")
        memory.settings, memory.centre = settings, torch.zeros_like(memory.centre)
        memory.rebuild()
        if settings.calibrate_on == "validation" or len(memory.table) < 2 or not memory.examples:
            memory.head, memory.scores = deepcopy(model.head), stored
            return memory.standing("the model's validation tasks")
        keys: dict[object, int] = {}
        units = [
            keys.setdefault((key[0], e.group, None) if settings.groups and e.group else key, len(keys))
            for key, e in memory.examples.items()
        ]
        z, share = memory.embed(memory.features()), calibration.within_share(model.head if stored else None)
        found = calibration.estimate(memory.table.classes(), z, memory.taught_labels(), torch.tensor(units), share)
        memory.centre, memory.head, memory.scores = found.centre, found.head.requires_grad_(False), found.scores
        memory.rebuild()
        return memory.standing(f"{len(found.scores):,} left-out images")


def _listed(images: Iterable[Picture] | Picture) -> list[Picture]:
    """One image is a list of one, not a sequence of characters."""
    return [images] if isinstance(images, str | bytes | os.PathLike | Image.Image | Framed) else list(images)
