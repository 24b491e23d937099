"""What a recogniser knows, and how it scores backbone features. `Recognizer` is its public face."""

import math
import os
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.posterior import PosteriorHead
from pipeline.model.compute import Compute
from pipeline.model.embedder import Embedder
from pipeline.model.files import load_model
from pipeline.model.network import Model, create_model
from pipeline.model.settings import EncoderSettings
from pipeline.options import validate
from pipeline.recognition import calibration, files
from pipeline.recognition.reading import Framed
from pipeline.recognition.settings import CalibrationSettings
from pipeline.recognition.table import ClassTable

DEFAULT_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class Example:
    features: Tensor  # The backbone's, so that the layers after it can be fitted again.
    group: str | None


class Memory:
    def __init__(self, model: Model) -> None:
        self.model = model.eval().requires_grad_(False)
        # Always float32, so that a result depends on neither its batch nor the machine's bf16.
        self.compute = Compute(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
        self.compute.place(model.backbone)
        model.mean, model.std = model.mean.to(self.compute.device), model.std.to(self.compute.device)
        self.output = model.output
        self.head = deepcopy(model.head)
        self.centre = torch.zeros(model.config.dim, dtype=torch.float64)
        self.base = list(model.config.base_classes) if model.config.setting == "incremental" else []
        self.examples: dict[tuple[str, str], Example] = {}
        self.settings = CalibrationSettings()
        self.scores: list[float] = []
        self.rebuild()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Memory":
        if isinstance(path, str) and path.startswith("hf:"):
            return cls(create_model(validate(EncoderSettings, {"backbone": path})))
        folder = Path(path).expanduser()
        self = cls(load_model(folder))
        if files.is_recognizer(folder):
            state, tensors = files.read(folder)
            self.base, self.settings, self.scores = state.base, state.calibration, state.scores
            self.head, self.centre = PosteriorHead(**state.head).requires_grad_(False), tensors["centre"]
            for (label, content, group), features in zip(state.examples, tensors["features"], strict=True):
                self.examples[label, content] = Example(features, group)
            if "weight" in tensors:
                self.output = deepcopy(self.output)
                self.output.load_state_dict({name: tensors[name] for name in ("weight", "bias")})
            self.rebuild()
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        state = files.State(
            base=self.base,
            examples=[(*key, example.group) for key, example in self.examples.items()],
            head=self.head.values(),
            calibration=self.settings,
            scores=self.scores,
        )
        tuned = self.output.state_dict() if self.finetuned else {}
        tensors = {"features": self.features(), "centre": self.centre, **tuned}
        files.write(Path(path).expanduser(), self.model, state, tensors)

    @property
    def labels(self) -> list[str]:
        return list(self.table.numbers)

    @property
    def finetuned(self) -> bool:
        return self.output is not self.model.output

    def revised(self, **given: object) -> CalibrationSettings:
        values = {name: value for name, value in given.items() if value is not None}
        return validate(CalibrationSettings, {**self.settings.model_dump(), **values})

    def threshold(self) -> float | None:
        return calibration.threshold(self.scores, self.settings.false_alarms or DEFAULT_FALSE_ALARMS)

    def standing(self, basis: str) -> str:
        rate = self.settings.false_alarms or DEFAULT_FALSE_ALARMS
        if self.threshold() is None:
            trained = self.model.config.validation_scores and self.settings.calibrate_on != "validation"
            unit = "groups" if self.settings.groups else "images"
            return (
                f"Too little to calibrate on: {100 * rate:g}% false alarms needs at least two classes, and "
                f"{calibration.needed(rate)} images in classes of two or more {unit} (there are {len(self.scores)}). "
                "Until then an image is called new when p_novel is above 0.5, and p_novel is rough."
                + (" For images like the model's own, calibrate on validation instead." if trained else "")
            )
        amount = "about" if self.settings.false_alarms else "at most about"
        caveat = " Fine-tuning saw those images, so expect more." if self.finetuned else ""
        return f"Calibrated on {basis}: {amount} {100 * rate:g}% of known-class images will be called new.{caveat}"

    def classify(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities (N, K+1), and each image's class number or -1 for new. ONNX export traces this."""
        evidence = self.table.evidence(self.embed(features))
        known, novel = self.head.log_likelihood(evidence)
        known_prior, novel_prior = self.head.log_prior(evidence.counts)
        known = known + known_prior.log_softmax(-1)
        if (rate := self.settings.novel_rate) is None:
            odds = novel_prior - known_prior.logsumexp(-1, keepdim=True)
        else:
            odds = torch.full_like(novel_prior, math.log(rate / (1 - rate)))
        probabilities = torch.cat([known, novel + odds], -1).softmax(-1)
        new = probabilities[:, -1] > 0.5
        if (threshold := self.threshold()) is not None:
            score = novel[:, 0] - known.logsumexp(-1)
            # Unless a rate was asked for, the threshold only caps false alarms.
            new = (score > threshold) if self.settings.false_alarms else (score > threshold) & (new | (score > 0))
        return probabilities, torch.where(new, -1, known.argmax(-1))

    def extract(self, images: list[Framed]) -> Tensor:
        return Embedder(self.model, self.compute).pixels(
            [np.stack([image.pixels for image in images])] if images else []
        )

    def embed(self, features: Tensor) -> Tensor:
        return self.model.project(features, self.output).double() - self.centre

    def features(self) -> Tensor:
        rows = [example.features for example in self.examples.values()]
        return torch.stack(rows) if rows else torch.empty(0, self.model.config.width)

    def taught_labels(self) -> Tensor:
        return torch.tensor([self.table.numbers[label] for label, _ in self.examples], dtype=torch.long)

    def learn(self, examples: dict[tuple[str, str], Example]) -> None:
        if examples:
            embedded = self.embed(torch.stack([example.features for example in examples.values()]))
            for (label, _), z in zip(examples, embedded, strict=True):
                self.table.add(label, z)
            self.examples.update(examples)

    def rebuild(self) -> None:
        config, kept = self.model.config, set(self.base)
        self.table = ClassTable(config.dim)
        for name, mean in zip(config.base_classes, self.model.base_means, strict=True):
            if name in kept:
                self.table.add(name, config.pseudo_count * (mean - self.centre), config.pseudo_count)
        self.learn(dict(self.examples))
