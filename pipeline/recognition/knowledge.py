"""All that a recogniser knows, as one immutable value. A change gives a new one, which its owner swaps in."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor, nn

from pipeline.counting.answers import Choices, milliseconds
from pipeline.errors import PcocError
from pipeline.heads.calibration import folds
from pipeline.heads.constants import FALSE_ALARMS
from pipeline.heads.fitting import variances
from pipeline.heads.metric import Unlabelled
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import class_means
from pipeline.heads.thresholds import KnownScores
from pipeline.inspection.bank import Kept
from pipeline.inspection.inspector import Inspector, inspector
from pipeline.inspection.threshold import Threshold
from pipeline.model.embedder import Embedded, stacked
from pipeline.model.finetune import finetuned_output
from pipeline.model.network import Model
from pipeline.model.settings import FinetuneSettings
from pipeline.options import validate
from pipeline.recognition.catalogue import Catalogue, check_known
from pipeline.recognition.classifier import Calibration, Classifier
from pipeline.recognition.examples import Example, Examples, Key
from pipeline.recognition.fitting import Taught
from pipeline.recognition.settings import CalibrationSettings
from pipeline.schema import Framing

MAX_FINETUNE_IMAGES = 2000
MAX_SPARE = 5000


@dataclass(frozen=True)
class Finetuned:
    output: nn.Linear
    settings: FinetuneSettings

    @classmethod
    def of(cls, model: Model, tensors: dict[str, Tensor], settings: FinetuneSettings) -> "Finetuned":
        output = deepcopy(model.output).requires_grad_(False)
        output.load_state_dict({name: tensors[name] for name in ("weight", "bias")})
        return cls(output, settings)


class Mark(NamedTuple):
    """What a reviewer has said of an image without teaching it. Classes are ids."""

    skipped: bool = False
    rejected: frozenset[str] = frozenset()  # The classes that it was dropped from.
    checked: str | None = None  # Its class, as given in a random check. Teaching it would spoil the check.
    checked_by: str | None = None
    checked_at: str | None = None

    @classmethod
    def of(cls, rejected: Iterable[str], **others: Any) -> "Mark":
        return cls(rejected=frozenset(rejected), **others)

    def record(self) -> dict[str, Any]:
        return {**self._asdict(), "rejected": sorted(self.rejected)}


@dataclass(frozen=True)
class Knowledge:
    model: Model
    classes: Catalogue = field(default_factory=Catalogue)
    base: dict[str, int] = field(default_factory=dict)  # An I-PCOC model's base classes by id, and their numbers in it.
    examples: Examples = field(default_factory=Examples)
    separate: Examples = field(default_factory=Examples)  # Labelled photos that only calibrate.
    marks: dict[str, Mark] = field(default_factory=dict)  # By image id.
    patches: dict[str, Kept] = field(default_factory=dict)  # Of each taught image, once there are two good parts.
    old_framing: Framing | None = None  # A review of format 1 knew an image by its pixels in this framing.
    unlabelled: Unlabelled | None = None
    spare: Tensor | None = None  # Features of those images, to measure them again when the output layer changes.
    finetuned: Finetuned | None = None
    settings: CalibrationSettings = field(default_factory=CalibrationSettings)
    calibration: Calibration | None = None  # None until the first `calibrated`.

    @classmethod
    def blank(cls, model: Model) -> "Knowledge":
        """Until it is calibrated, a model that was trained before format 3 answers by the head that it trained."""
        config = model.config
        as_trained = Calibration.of_model(model) if config.validation_scores and config.format_version < 3 else None
        return cls(model, calibration=as_trained).with_base_classes()

    def with_base_classes(self) -> "Knowledge":
        names = self.model.config.base_classes if self.model.config.setting == "incremental" else []
        classes = self.classes.with_names(names)
        return replace(self, classes=classes, base={classes.ids[name]: k for k, name in enumerate(names)})

    @cached_property
    def base_names(self) -> dict[str, int]:
        return {self.classes.names[class_id]: k for class_id, k in self.base.items()}

    @cached_property
    def labels(self) -> list[str]:
        """Base classes come first."""
        taught = (name for name in self.classes.ids if name in self.examples.labels)
        return list(dict.fromkeys([*self.base_names, *taught]))

    @cached_property
    def label_set(self) -> set[str]:
        return set(self.labels)

    @property
    def trained(self) -> bool:
        return bool(self.model.config.validation_scores)

    @property
    def output(self) -> nn.Linear:
        return self.finetuned.output if self.finetuned else self.model.output

    @cached_property
    def as_tensors(self) -> Taught:
        own = (self.base_names, self.examples, self.unlabelled, bool(self.settings.groups))
        return Taught(self.model, self.output, tuple(self.labels), *own)

    @cached_property
    def calibration_in_use(self) -> Calibration:
        """Before the first `calibrated`, one is fitted whenever the examples have changed."""
        return self.calibration or self._fit()

    @cached_property
    def known_scores(self) -> KnownScores:
        """The calibration's, with the classes numbered as they are now."""
        fitted, numbers = self.calibration_in_use.fitted, {label: k for k, label in enumerate(self.labels)}
        now = [numbers.get(self.classes.names.get(class_id, ""), -1) for class_id in fitted.classes]
        return fitted.known.renumbered(now)

    @cached_property
    def classifier(self) -> Classifier:
        return self.as_tensors.classifier(self.calibration_in_use, self.settings, self.known_scores)

    @cached_property
    def finetuned_folds(self) -> list[tuple[Taught, Examples]]:
        """Each fold's examples, after what is left without them. A fine-tuned layer would flatter the images that it
        has learned, so it is trained afresh each time."""
        assert self.finetuned
        (sampled, support), found = self.as_tensors.sampled, []
        examples = list(sampled)
        for _, rows in folds(support):
            out = Examples.of(examples[row] for row in rows)
            found.append((replace(self, examples=self.examples.remove(out.by_key))._finetuned_afresh().as_tensors, out))
        return found

    @cached_property
    def directions(self) -> Tensor:
        """The examples as unit vectors in the classifier's metric."""
        return self.classifier.directions(self.as_tensors.tensors(self.examples)[0])

    @property
    def inspects(self) -> bool:
        return any(entry.good and not entry.into for entry in self.classes.entries.values())

    @cached_property
    def good_parts(self) -> dict[str, int]:
        """By image id, a number that the images of one burst share."""
        goods = sorted(
            (e for e in (self.examples if self.inspects else ()) if self.classes[e.label].good), key=lambda e: e.id
        )
        numbers: dict[object, int] = {}
        bursts = {e.id: (e.label, e.group) if self.settings.groups and e.group else e.id for e in goods}
        alone = len(set(bursts.values())) < 2
        return {image: numbers.setdefault(image if alone else burst, len(numbers)) for image, burst in bursts.items()}

    @cached_property
    def inspector(self) -> Inspector | None:
        goods = self.good_parts
        return inspector(tuple(self.patches[i] for i in goods), tuple(goods.values())) if self.patches else None

    @cached_property
    def threshold(self) -> Threshold:
        assert self.inspector
        defects = [self.inspector.judge(kept)[0] for i, kept in self.patches.items() if i not in self.good_parts]
        return Threshold(
            self.inspector.left_out, np.array(defects), self.settings.false_alarms, self.settings.escape_rate
        )

    def with_roles(self, role: Literal["good", "junk"], names: Collection[str]) -> "Knowledge":
        """These classes have the role, and no others."""
        if role == "good" and names and self.base:
            raise PcocError("An I-PCOC model's base classes have no patches, so it cannot inspect parts.")
        parents = {parent for line in self.classes.lineages.values() for parent in line if role == "junk"}
        self.check_known(name for name in names if name not in parents)
        others = self.classes.marked(self.classes.ids.keys() - set(names), **{role: False})
        return replace(self, classes=others.marked(names, **{role: True}))

    def expecting_good(self, names: Collection[str]) -> "Knowledge":
        """For making the examples of a lesson that brings good parts, whose copies must be exact."""
        return replace(self, classes=self.classes.with_names(names).marked(names, good=True)) if names else self

    def project(self, images: Sequence[Embedded]) -> Tensor:
        return self.model.project(stacked(images), self.output)

    def check_known(self, labels: Iterable[str]) -> None:
        check_known(labels, self.labels)

    def _filed(self, examples: Iterable[Example]) -> tuple[Catalogue, list[Example]]:
        """A label that no class has yet makes one."""
        given = list(examples)
        classes = self.classes.with_names(example.label for example in given)
        return classes, [replace(example, class_id=classes.ids[example.label]) for example in given]

    def taught(self, examples: Iterable[Example]) -> "Knowledge":
        classes, filed = self._filed(examples)
        later = replace(self, classes=classes, examples=self.examples.add(filed))
        moved = self.finetuned and not self.examples.by_key.keys() <= later.examples.by_key.keys()
        return later.corrected() if moved else later

    def with_separate(self, examples: Iterable[Example]) -> "Knowledge":
        classes, filed = self._filed(examples)
        return replace(self, classes=classes, separate=Examples.of(filed))

    def with_marks(self, marks: Mapping[str, Mark]) -> "Knowledge":
        """Nothing that has been computed depends on marks, so it is kept."""
        later = replace(self, marks={image: mark for image, mark in {**self.marks, **marks}.items() if any(mark)})
        vars(later).update({name: value for name, value in vars(self).items() if name != "marks"})
        return later

    def checked(self) -> dict[str, tuple[str, int]]:
        """By image id, the answer to a check, with a class under its present name, and when it was given."""
        return {
            image: (self.classes.names[mark.checked], milliseconds(mark.checked_at))
            for image, mark in self.marks.items()
            if mark.checked
        }

    def settled_checks(self) -> dict[str, str]:
        """The same without the times, and without a "new" that was said before some of the classes were taught."""
        said = self.checked().items()
        return {image: answer for image, (answer, when) in said if not self.choices.outdated(answer, when)}

    @cached_property
    def choices(self) -> Choices:
        first: dict[str, int] = dict.fromkeys(self.base_names, 0)
        for example in self.examples:
            when = milliseconds(example.confirmed_at)
            first[example.label] = min(when, first.get(example.label, when))
        return Choices(self.labels, np.array([first[label] for label in self.labels], np.int64))

    def rejected(self, image: str) -> set[str]:
        """The present names of the classes that it was dropped from."""
        return (
            {self.classes.names[class_id] for class_id in self.marks[image].rejected} if image in self.marks else set()
        )

    def without(self, keys: Collection[Key]) -> "Knowledge":
        return replace(self, examples=self.examples.remove(keys)).corrected()

    def forgotten(self, label: str) -> "Knowledge":
        self.check_known([label])
        base = {class_id: k for class_id, k in self.base.items() if self.classes.names[class_id] != label}
        classes = self.classes.marked([label], good=False)
        return replace(self, base=base, classes=classes).without(
            {example.key for example in self.examples if example.label == label}
        )

    def renamed(self, label: str, new: str) -> "Knowledge":
        return self._with_classes(self.classes.renamed(label, new, self.labels))

    def _with_classes(self, classes: Catalogue) -> "Knowledge":
        examples, separate = self.examples.named(classes), self.separate.named(classes)
        return replace(self, classes=classes, examples=examples, separate=separate)

    def merged(self, labels: Collection[str], new: str) -> "Knowledge":
        self.check_known(labels)
        if sum(name in self.base_names for name in {*labels, new}) > 1:
            raise PcocError("Two of an I-PCOC model's base classes cannot be merged. Forget one of them instead.")
        if not labels:
            return self
        survivor = new if new in self.labels else next(name for name in self.labels if name in labels)
        return self._with_classes(self.classes.merged(survivor, labels, new)).corrected()

    def corrected(self) -> "Knowledge":
        """A fine-tuned layer has learned what is being taken back, so it is trained afresh."""
        return self._finetuned_afresh().calibrated() if self.finetuned else self

    def _finetuned_afresh(self) -> "Knowledge":
        assert self.finetuned
        plain = replace(self, finetuned=None)
        return plain.with_finetuning(self.finetuned.settings) if plain.can_finetune else plain._remeasured()

    def with_unlabelled(self, images: Sequence[Embedded]) -> "Knowledge":
        if self.base:
            raise PcocError("An I-PCOC model's base classes fix its metric, so it cannot learn from unlabelled images.")
        if not images:
            return replace(self, unlabelled=None, spare=None)
        # Copies would be each other's neighbours, and show no variation.
        features = stacked([image for _, image in sorted({image.hash: image for image in images}.items())])
        return replace(replace(self, spare=features)._remeasured(), spare=features[:MAX_SPARE].clone())

    def _remeasured(self) -> "Knowledge":
        if self.spare is None:
            return self
        z = self.model.project(self.spare, self.output)
        found = replace(self.as_tensors.support, unlabelled=None).with_unlabelled(z).with_unlabelled(z).unlabelled
        return replace(self, unlabelled=found and replace(found, scatter=found.scatter.compact()))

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
            self.as_tensors.tensors(examples)[1].unique(return_inverse=True)[1],
        )
        z = self.model.project(features)
        centre = class_means(z, labels).mean(0)
        noise_var, prior_var = variances(z - centre, labels)
        head = PosteriorHead(0.5, 1, noise_var, prior_var, max(1, z.shape[1] / 16), count_exponent=0)
        output = finetuned_output(self.model, features, labels, settings, head, centre)
        return replace(self, finetuned=Finetuned(output, settings))._remeasured()

    def with_settings(self, **given: object) -> "Knowledge":
        """None keeps a setting as it is, and "default" unsets it."""
        values = {name: None if value == "default" else value for name, value in given.items() if value is not None}
        return replace(self, settings=validate(CalibrationSettings, {**self.settings.model_dump(), **values}))

    def calibrated(self) -> "Knowledge":
        if self.settings.calibrate_on == "validation" and (not self.trained or self.finetuned):
            raise PcocError("Only a trained model that has not been fine-tuned can calibrate on validation tasks.")
        later = replace(self, calibration=self._fit())
        vars(later)["as_tensors"] = self.as_tensors
        return later

    def _fit(self) -> Calibration:
        if self.settings.calibrate_on == "validation" or (self.base and not len(self.examples)):
            return Calibration.of_model(self.model)
        taught, ids = self.as_tensors, [self.classes.ids[label] for label in self.labels]
        if not self.labels:
            found = taught.calibration([], "nothing", ids)
        elif len(self.separate):
            found = taught.calibration([taught.scored(self.separate)], "separate photos", ids)
        elif self.finetuned:
            found = taught.calibration((rest.scored(out) for rest, out in self.finetuned_folds), "left out", ids)
        else:
            found = taught.calibration(taught.left_out(), "left out", ids)
        too_few = found.fitted.known.threshold(self.settings.false_alarms or FALSE_ALARMS) is None
        return Calibration.of_model(self.model) if too_few and self.base else found
