"""All that a recogniser knows, as one immutable value. A change gives a new one, which its owner swaps in."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.heads.decision import needed
from pipeline.heads.fitting import variances
from pipeline.heads.metric import PRIOR_IMAGES, Unlabelled
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import class_means
from pipeline.model.embedder import Embedded, stacked
from pipeline.model.finetune import finetuned_output
from pipeline.model.network import Model
from pipeline.model.settings import FinetuneSettings
from pipeline.options import validate
from pipeline.recognition.calibration import calibrate
from pipeline.recognition.classifier import Calibration, Classifier
from pipeline.recognition.examples import Example, Examples, Key
from pipeline.recognition.left_out import MAX_CASES, Taught
from pipeline.recognition.settings import DEFAULT_FALSE_ALARMS, CalibrationSettings

MAX_FINETUNE_IMAGES = 2000
CALIBRATION_IMAGES = 6000  # Shared out among the classes, each of which may give at least 20.
TRAINED_PRIOR = 4  # How many times more a trained model's metric counts than a bare backbone's.


@dataclass(frozen=True)
class Finetuned:
    output: nn.Linear
    settings: FinetuneSettings

    @classmethod
    def of(cls, model: Model, tensors: dict[str, Tensor], settings: FinetuneSettings) -> "Finetuned":
        output = deepcopy(model.output).requires_grad_(False)
        output.load_state_dict({name: tensors[name] for name in ("weight", "bias")})
        return cls(output, settings)


@dataclass(frozen=True)
class Knowledge:
    model: Model
    base: dict[str, int]  # An I-PCOC model's base classes by their present names, with their numbers in it.
    examples: Examples = field(default_factory=Examples)
    separate: Examples = field(default_factory=Examples)  # Labelled photos that only calibrate.
    unlabelled: Unlabelled | None = None
    finetuned: Finetuned | None = None
    settings: CalibrationSettings = field(default_factory=CalibrationSettings)
    calibration: Calibration | None = None  # None until the first `calibrated`.

    @classmethod
    def blank(cls, model: Model) -> "Knowledge":
        base = model.config.base_classes if model.config.setting == "incremental" else []
        return cls(model, {name: k for k, name in enumerate(base)})

    @cached_property
    def labels(self) -> list[str]:
        return list(dict.fromkeys([*self.base, *self.examples.labels]))

    @property
    def trained(self) -> bool:
        return bool(self.model.config.validation_scores)

    @property
    def output(self) -> nn.Linear:
        return self.finetuned.output if self.finetuned else self.model.output

    @cached_property
    def classifier(self) -> Classifier:
        """Before any calibration a trained model has its own. A bare backbone has none, so one is fitted."""
        calibration = self.calibration or (Calibration.of_model(self.model) if self.trained else self._fit())
        return self._of_base(calibration).taught(self.examples)

    @cached_property
    def directions(self) -> Tensor:
        """The examples as unit vectors in the classifier's metric."""
        return nn.functional.normalize(self.classifier.embed(self.examples.features(self.model.config.width)).float())

    def _of_base(self, calibration: Calibration) -> Classifier:
        return Classifier.of_base(self.model, self.output, calibration, self.settings, self.base)

    def project(self, examples: Examples) -> Tensor:
        return self.model.project(examples.features(self.model.config.width), self.output).double()

    def numbers(self, examples: Examples) -> Tensor:
        """Each example's class, or -1 if it is none that is known."""
        numbers = {label: k for k, label in enumerate(self.labels)}
        return torch.tensor([numbers.get(example.label, -1) for example in examples], dtype=torch.long)

    def check_known(self, labels: Iterable[str]) -> None:
        for label in (label for label in labels if label not in self.labels):
            raise PcocError(f"There is no class {label!r}. The classes are: {some(self.labels, 20) or 'none'}.")

    def taught(self, examples: Iterable[Example]) -> "Knowledge":
        grown = self.examples.add(examples)
        removed, changed = grown.changes_since(self.examples)
        if removed:
            return self.corrected(examples=grown)
        later = replace(self, examples=grown)
        if "classifier" in vars(self) and (self.calibration or self.trained):  # Only the new images need counting.
            added = Examples.of(example for example in changed if example.key not in self.examples.by_key)
            vars(later)["classifier"] = self.classifier.taught(added)
        return later

    def without(self, keys: Collection[Key]) -> "Knowledge":
        return self.corrected(examples=self.examples.remove(keys))

    def forgotten(self, label: str) -> "Knowledge":
        self.check_known([label])
        base = {name: k for name, k in self.base.items() if name != label}
        return self.corrected(base=base, examples=self.examples.without_class(label))

    def renamed(self, label: str, new: str) -> "Knowledge":
        if new != label and new in self.labels:
            raise PcocError(f"There is a class {new!r} already. To join the two, merge them.")
        return self.merged([label], new)

    def merged(self, labels: Collection[str], new: str) -> "Knowledge":
        self.check_known(labels)
        if sum(name in self.base for name in {*labels, new}) > 1:
            raise PcocError("Two of an I-PCOC model's base classes cannot be merged. Forget one of them instead.")
        base = {new if name in labels else name: k for name, k in self.base.items()}
        examples, separate = (held.rename(labels, new) for held in (self.examples, self.separate))
        return self.corrected(base=base, examples=examples, separate=separate)

    def corrected(self, **changes: object) -> "Knowledge":
        """A fine-tuned layer has learned what is being taken back, so it is trained afresh."""
        later = replace(self, **changes)  # type: ignore[arg-type]
        if not self.finetuned:
            return later
        plain = replace(later, finetuned=None)
        return (plain.with_finetuning(self.finetuned.settings) if plain.can_finetune else plain).calibrated()

    def with_unlabelled(self, images: Sequence[Embedded]) -> "Knowledge":
        if self.base:
            raise PcocError("An I-PCOC model's base classes fix its metric, so it cannot learn from unlabelled images.")
        if not images:
            return replace(self, unlabelled=None)
        # Copies would be each other's neighbours, and show no variation.
        features = stacked([image for _, image in sorted({image.hash: image for image in images}.items())])
        z = self.model.project(features, self.output).double()
        return replace(self, unlabelled=Unlabelled.of(z, self.project(self.examples), self.numbers(self.examples)))

    @property
    def can_finetune(self) -> bool:
        return 2 <= len(self.labels) < len(self.examples)

    def with_finetuning(self, settings: FinetuneSettings) -> "Knowledge":
        if self.base:
            raise PcocError("Fine-tuning would move the images away from an I-PCOC model's base classes.")
        if not self.can_finetune:
            raise PcocError("Fine-tuning needs two classes, and two images of at least one. Teach more images.")
        examples = Examples.of(self.examples.shuffled()[:MAX_FINETUNE_IMAGES])
        features, labels = (
            examples.features(self.model.config.width),
            self.numbers(examples).unique(return_inverse=True)[1],
        )
        z = self.model.project(features)
        centre = class_means(z, labels).mean(0)
        noise_var, prior_var = variances(z - centre, labels)
        head = PosteriorHead(0.5, 1, noise_var, prior_var, max(1, z.shape[1] / 16), count_exponent=0)
        output = finetuned_output(self.model, features, labels, settings, head, centre)
        return replace(self, finetuned=Finetuned(output, settings))

    def with_settings(self, **given: object) -> "Knowledge":
        """None keeps a setting as it is, and "default" unsets it."""
        values = {name: None if value == "default" else value for name, value in given.items() if value is not None}
        return replace(self, settings=validate(CalibrationSettings, {**self.settings.model_dump(), **values}))

    def calibrated(self) -> "Knowledge":
        if self.settings.calibrate_on == "validation" and (not self.trained or self.finetuned):
            raise PcocError("Only a trained model that has not been fine-tuned can calibrate on validation tasks.")
        return replace(self, calibration=self._fit())

    def sample(self, a_class: int | None = None) -> tuple[Examples, Taught]:
        """Up to so many examples of each class, whatever the order in which they were taught."""
        limit, seen = a_class or max(20, CALIBRATION_IMAGES // len(self.labels)), Counter[str]()
        chosen = []
        for example in self.examples.shuffled():
            seen[example.label] += 1
            if seen[example.label] <= limit:
                chosen.append(example)
        # Folds follow this order. It depends on the features alone, so `evaluate`, which has no hashes, gets the same.
        examples, units = Examples.of(sorted(chosen, key=lambda e: np.abs(e.features).sum())), dict[object, int]()
        unit_of = [(e.label, e.group, None) if self.settings.groups and e.group else e.key for e in examples]
        return examples, Taught(
            z=self.project(examples),
            labels=self.numbers(examples),
            units=torch.tensor([units.setdefault(unit, len(units)) for unit in unit_of]),
            base=self._of_base(Calibration.of_model(self.model)).classes.padded(len(self.labels)),
            unlabelled=self.unlabelled,
            on_sphere=self.model.config.normalize,
            prior_images=PRIOR_IMAGES * (TRAINED_PRIOR if self.trained else 1),
        )

    def _fit(self) -> Calibration:
        if self.settings.calibrate_on == "validation" or not len(self.examples):
            return Calibration.of_model(self.model)
        separate = (self.project(self.separate), self.numbers(self.separate)) if len(self.separate) else None
        found = calibrate(self.sample()[1], self.model.head if self.trained else None, separate)
        too_few = found.fitted.known.threshold(self.settings.false_alarms or DEFAULT_FALSE_ALARMS) is None
        if too_few and self.trained and not self.finetuned and (self.base or len(self.labels) < 2):
            return Calibration.of_model(self.model)
        return found

    def promise(self) -> str:
        """What the calibration can and cannot promise, as a sentence for the user."""
        rate, fitted = self.settings.false_alarms or DEFAULT_FALSE_ALARMS, self.classifier.calibration.fitted
        count = len(fitted.known.scores)
        if self.classifier.conformal_threshold is not None:
            basis = {"validation": "the model's validation tasks", "separate photos": f"{count:,} separate photos"}
            amount = "about" if self.settings.false_alarms else "at most about"
            caveat = " Fine-tuning saw those images, so expect more." if self.finetuned and not self.separate else ""
            return (
                f"Calibrated on {basis.get(fitted.basis, f'{count:,} left-out images')}: "
                f"{amount} {100 * rate:g}% of known-class images will be called new.{caveat}"
            )
        until = "an image is called new when p_novel is above 0.5, and p_novel is rough."
        if count and (fitted.basis == "validation" or count >= MAX_CASES or len(self.sample()[0]) < len(self.examples)):
            return (
                f"{100 * rate:g}% false alarms needs {needed(rate):,} scores, and calibration is limited to {count:,}. "
                f"More images will not help, so ask for a higher rate. Until then {until}"
            )
        units = "groups" if self.settings.groups else "images"
        source = (
            "separate photos of taught classes" if len(self.separate) else f"images in classes of two or more {units}"
        )
        hint = " For images like the model's own, calibrate on validation instead." if self.trained else ""
        return (
            f"Too little to calibrate on: {100 * rate:g}% false alarms needs {needed(rate):,} {source} "
            f"(there are {count:,}). Until then {until}{hint}"
        )
