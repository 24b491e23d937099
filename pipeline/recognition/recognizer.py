"""A model and the classes that it has been taught."""

import math
import os
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.model.compute import Compute
from pipeline.model.files import load_model
from pipeline.model.finetune import finetuned_output
from pipeline.model.head import PosteriorHead
from pipeline.model.network import Model, create_model
from pipeline.model.settings import EncoderSettings, FinetuneSettings
from pipeline.options import validate
from pipeline.recognition import calibration, files
from pipeline.recognition.reading import Framed, Picture, batched, read
from pipeline.recognition.settings import CalibrationSettings
from pipeline.recognition.table import ClassTable

DEFAULT_FALSE_ALARMS = 0.05
MAX_FINETUNE_IMAGES = 2000


@dataclass(frozen=True)
class Prediction:
    label: str | None
    """None when the image is called new."""
    p_novel: float
    probabilities: dict[str, float]
    """Of each known class. With `p_novel` they sum to 1."""


@dataclass(frozen=True)
class _Example:
    features: Tensor  # The backbone's, so that the layers after it can be fitted again.
    group: str | None


class Recognizer:
    """Names the classes it knows, calls other images new, and learns a class from one example.

    Start with `Recognizer.load`. An image is a path, a PIL image or the bytes of an image file.
    """

    def __init__(self, model: Model) -> None:
        self._model = model.eval().requires_grad_(False)
        # Always float32, so that a result depends on neither its batch nor the machine's bf16.
        self._compute = Compute(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
        self._compute.place(model.backbone)
        model.mean, model.std = model.mean.to(self._compute.device), model.std.to(self._compute.device)
        self._output = model.output
        self._head = deepcopy(model.head)
        self._centre = torch.zeros(model.config.dim, dtype=torch.float64)
        self._base = list(model.config.base_classes) if model.config.setting == "incremental" else []
        self._examples: dict[tuple[str, str], _Example] = {}
        self._settings = CalibrationSettings()
        self._scores: list[float] = []
        self._rebuild()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Recognizer":
        """Opens a saved recogniser, a model folder, or a backbone such as `hf:facebook/dinov2-small`."""
        if isinstance(path, str) and path.startswith("hf:"):
            return cls(create_model(validate(EncoderSettings, {"backbone": path})))
        folder = Path(path).expanduser()
        self = cls(load_model(folder))
        if files.is_recognizer(folder):
            state, tensors = files.read(folder)
            self._base, self._settings, self._scores = state.base, state.calibration, state.scores
            self._head, self._centre = PosteriorHead(**state.head).requires_grad_(False), tensors["centre"]
            for (label, content, group), features in zip(state.examples, tensors["features"], strict=True):
                self._examples[label, content] = _Example(features, group)
            if "weight" in tensors:
                self._output = deepcopy(self._output)
                self._output.load_state_dict({name: tensors[name] for name in ("weight", "bias")})
            self._rebuild()
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder that needs no network to open. An interrupted save leaves the previous one whole."""
        state = files.State(
            base=self._base,
            examples=[(*key, example.group) for key, example in self._examples.items()],
            head=self._head.values(),
            calibration=self._settings,
            scores=self._scores,
        )
        tuned = self._output.state_dict() if self._output is not self._model.output else {}
        files.write(
            Path(path).expanduser(),
            self._model,
            state,
            {"features": self._features(), "centre": self._centre, **tuned},
        )

    @property
    def labels(self) -> list[str]:
        """The known classes."""
        return list(self._table.numbers)

    def teach(
        self, images: Iterable[Picture], labels: Iterable[str], groups: Iterable[str | None] | None = None
    ) -> int:
        """Learns the images, and says how many were not known already. If one is unreadable, it learns none.

        Images of a class that share a group, such as one burst, can be left out together by `calibrate`.
        """
        pictures, names = _listed(images), [labels] if isinstance(labels, str) else list(labels)
        bursts = [None] * len(names) if groups is None else list(groups)
        if not len(pictures) == len(names) == len(bursts):
            raise PcocError(f"There are {len(pictures)} images, but {len(names)} labels and {len(bursts)} groups.")
        if not all(isinstance(name, str) for name in [*names, *(burst or "" for burst in bursts)]):
            raise PcocError("Labels and groups must be strings.")
        found: dict[tuple[str, str], _Example] = {}
        for batch in batched(zip(pictures, names, bursts, strict=True)):
            framed = [(read(picture, self._model.config.framing), str(name), burst) for picture, name, burst in batch]
            keyed = {(name, image.hash): (image, burst) for image, name, burst in framed}
            fresh = {key: value for key, value in keyed.items() if key not in self._examples}
            features = self._extract([image for image, _ in fresh.values()])
            found |= {key: _Example(row, burst) for (key, (_, burst)), row in zip(fresh.items(), features, strict=True)}
        self._learn(found)
        return len(found)

    def predict(self, images: Iterable[Picture]) -> list[Prediction]:
        names, found = self.labels, []
        for batch in batched(_listed(images)):
            framed = [read(picture, self._model.config.framing) for picture in batch]
            if not names:
                found += [Prediction(None, 1.0, {}) for _ in framed]
                continue
            probabilities, best = self._classify(self._extract(framed))
            for (*known, p_novel), k in zip(probabilities.tolist(), best.tolist(), strict=True):
                found.append(Prediction(names[k] if k >= 0 else None, p_novel, dict(zip(names, known, strict=True))))
        return found

    def forget(self, label: str) -> None:
        """Removes a class and its examples. Call `calibrate` to estimate the rest afresh without them."""
        if label not in self._table.numbers:
            raise PcocError(f"There is no class {label!r}. The classes are: {some(self.labels, 20) or 'none'}.")
        self._base = [name for name in self._base if name != label]
        self._examples = {key: example for key, example in self._examples.items() if key[0] != label}
        self._rebuild()

    def finetune(self, steps: int | None = None, lr: float | None = None) -> None:
        """Adapts the last linear layer to the taught images, afresh from the model's own. Calibrate after it."""
        given = {"finetune_steps": steps, "finetune_lr": lr}
        settings = validate(FinetuneSettings, {name: value for name, value in given.items() if value is not None})
        if self._base:
            raise PcocError("Fine-tuning would move the images away from an I-PCOC model's base classes.")
        if len(self._table) < 2 or len(self._examples) == len(self._table):
            raise PcocError("Fine-tuning needs two classes, and two images of at least one. Teach more images.")
        self._output = self._model.output
        self.calibrate()
        rows = torch.randperm(len(self._examples), generator=torch.Generator().manual_seed(0))[:MAX_FINETUNE_IMAGES]
        labels = self._taught_labels()[rows].unique(return_inverse=True)[1]
        self._output = finetuned_output(self._model, self._features()[rows], labels, settings, self._head, self._centre)
        self._rebuild()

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
        settings = self._revised(
            false_alarms=false_alarms, novel_rate=novel_rate, groups=groups, calibrate_on=calibrate_on
        )
        model, stored = self._model, self._model.config.validation_scores
        if settings.calibrate_on == "validation" and (not stored or self._output is not model.output):
            raise PcocError("Only a trained model that has not been fine-tuned can calibrate on validation tasks.")
        self._settings, self._centre = settings, torch.zeros_like(self._centre)
        self._rebuild()
        if settings.calibrate_on == "validation" or len(self._table) < 2 or not self._examples:
            self._head, self._scores = deepcopy(model.head), stored
            return self._standing("the model's validation tasks")
        keys: dict[object, int] = {}
        units = [
            keys.setdefault((key[0], e.group, None) if settings.groups and e.group else key, len(keys))
            for key, e in self._examples.items()
        ]
        z, share = self._embed(self._features()), calibration.within_share(model.head if stored else None)
        found = calibration.estimate(self._table.classes(), z, self._taught_labels(), torch.tensor(units), share)
        self._centre, self._head, self._scores = found.centre, found.head.requires_grad_(False), found.scores
        self._rebuild()
        return self._standing(f"{len(found.scores):,} left-out images")

    def _revised(self, **given: object) -> CalibrationSettings:
        values = {name: value for name, value in given.items() if value is not None}
        return validate(CalibrationSettings, {**self._settings.model_dump(), **values})

    def _threshold(self) -> float | None:
        return calibration.threshold(self._scores, self._settings.false_alarms or DEFAULT_FALSE_ALARMS)

    def _standing(self, basis: str) -> str:
        rate = self._settings.false_alarms or DEFAULT_FALSE_ALARMS
        if self._threshold() is None:
            trained = self._model.config.validation_scores and self._settings.calibrate_on != "validation"
            unit = "groups" if self._settings.groups else "images"
            return (
                f"Too little to calibrate on: {100 * rate:g}% false alarms needs at least two classes, and "
                f"{calibration.needed(rate)} images in classes of two or more {unit} (there are {len(self._scores)}). "
                "Until then an image is called new when p_novel is above 0.5, and p_novel is rough."
                + (" For images like the model's own, calibrate on validation instead." if trained else "")
            )
        amount = "about" if self._settings.false_alarms else "at most about"
        caveat = " Fine-tuning saw those images, so expect more." if self._output is not self._model.output else ""
        return f"Calibrated on {basis}: {amount} {100 * rate:g}% of known-class images will be called new.{caveat}"

    def _classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities (N, K+1), and each image's class number or -1 for new. ONNX export traces this."""
        evidence = self._table.evidence(self._embed(features))
        known, novel = self._head.log_likelihood(evidence)
        known_prior, novel_prior = self._head.log_prior(evidence.counts)
        known = known + known_prior.log_softmax(-1)
        if (rate := self._settings.novel_rate) is None:
            odds = novel_prior - known_prior.logsumexp(-1, keepdim=True)
        else:
            odds = torch.full_like(novel_prior, math.log(rate / (1 - rate)))
        probabilities = torch.cat([known, novel + odds], -1).softmax(-1)
        new = probabilities[:, -1] > 0.5
        if (threshold := self._threshold()) is not None:
            score = novel[:, 0] - known.logsumexp(-1)
            # Unless a rate was asked for, the threshold only caps false alarms.
            new = (score > threshold) if self._settings.false_alarms else (score > threshold) & (new | (score > 0))
        return probabilities, torch.where(new, -1, known.argmax(-1))

    def _extract(self, images: list[Framed]) -> Tensor:
        return self._model.extract([np.stack([image.pixels for image in images])] if images else [], self._compute)

    def _embed(self, features: Tensor) -> Tensor:
        return self._model.project(features, self._output).double() - self._centre

    def _features(self) -> Tensor:
        rows = [example.features for example in self._examples.values()]
        return torch.stack(rows) if rows else torch.empty(0, self._model.config.width)

    def _taught_labels(self) -> Tensor:
        return torch.tensor([self._table.numbers[label] for label, _ in self._examples], dtype=torch.long)

    def _learn(self, examples: dict[tuple[str, str], _Example]) -> None:
        if examples:
            embedded = self._embed(torch.stack([example.features for example in examples.values()]))
            for (label, _), z in zip(examples, embedded, strict=True):
                self._table.add(label, z)
            self._examples.update(examples)

    def _rebuild(self) -> None:
        config, kept = self._model.config, set(self._base)
        self._table = ClassTable(config.dim)
        for name, mean in zip(config.base_classes, self._model.base_means, strict=True):
            if name in kept:
                self._table.add(name, config.pseudo_count * (mean - self._centre), config.pseudo_count)
        self._learn(dict(self._examples))


def _listed(images: Iterable[Picture] | Picture) -> list[Picture]:
    """One image is a list of one, not a sequence of characters."""
    return [images] if isinstance(images, str | bytes | os.PathLike | Image.Image | Framed) else list(images)
