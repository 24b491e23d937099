"""All that a recogniser knows, as one immutable value. A change gives a new one, which its owner swaps in."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import PcocError
from pipeline.heads.calibration import folds
from pipeline.heads.constants import FALSE_ALARMS
from pipeline.heads.thresholds import KnownScores
from pipeline.knowledge.adaptation import UnlabelledImages, adapt, can_finetune
from pipeline.knowledge.calibration import Calibration
from pipeline.knowledge.catalogue import Catalogue, check_known
from pipeline.knowledge.classifier import Classifier, classifier_of
from pipeline.knowledge.examples import Example, Examples, Key
from pipeline.knowledge.marks import NO_MARK, Mark, Said, Statement, restated
from pipeline.knowledge.patch_features import PatchFeatures
from pipeline.knowledge.settings import RememberedSettings
from pipeline.knowledge.tensors import TaughtTensors, names_of
from pipeline.model.embedder import Embedded, stacked
from pipeline.model.network import Model
from pipeline.model.settings import FinetuneSettings
from pipeline.options import validate


@dataclass(frozen=True, eq=False)
class Knowledge:
    model: Model
    # What people have said.
    classes: Catalogue = field(default_factory=Catalogue)
    base: dict[str, int] = field(default_factory=dict)  # An I-PCOC model's base classes by id, and their numbers in it.
    examples: Examples = field(default_factory=Examples)
    separate: Examples = field(default_factory=Examples)  # Labelled photos that only calibrate.
    marks: dict[str, Mark] = field(default_factory=dict)  # By image id.
    settings: RememberedSettings = field(default_factory=RememberedSettings)
    # What was fitted to that, for this model.
    patches: dict[str, PatchFeatures] = field(default_factory=dict)  # By image id, once there are two good parts.
    words: dict[str, bytes] = field(default_factory=dict)  # What its text tower has made of each class's, in float32.
    unlabelled: UnlabelledImages | None = None
    finetuned: nn.Linear | None = None
    calibration: Calibration | None = None

    @classmethod
    def blank(cls, model: Model) -> "Knowledge":
        return cls(model).with_base_classes()

    @cached_property
    def base_names(self) -> dict[str, int]:
        return {self.classes.names[class_id]: k for class_id, k in self.base.items()}

    @cached_property
    def labels(self) -> list[str]:
        """Base classes come first, and last those that have a name and no image."""
        taught = (name for name in self.classes.ids if name in self.examples.labels)
        return list(dict.fromkeys([*self.base_names, *taught, *self._named]))

    @cached_property
    def _named(self) -> dict[str, Tensor]:
        """By class, the vector of its words. An inspection has no use for them."""
        if not self.words or self.inspects:
            return {}
        read = {name: [self.words[one] for one in own if one in self.words] for name, own in self.classes.words.items()}
        vectors = {name: [np.frombuffer(one, "<f4") for one in own] for name, own in read.items() if own}
        return {name: torch.from_numpy(np.mean(own, 0)) for name, own in vectors.items()}

    @property
    def only_named(self) -> list[str]:
        """The classes that have no image."""
        return [name for name in self._named if name not in self.examples.labels]

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each label's place in `labels`."""
        return {label: k for k, label in enumerate(self.labels)}

    @property
    def trained(self) -> bool:
        return bool(self.model.config.validation_scores)

    @property
    def inspects(self) -> bool:
        return any(entry.good and not entry.into for entry in self.classes.entries.values())

    @property
    def has_bursts(self) -> bool:
        """Parts on a line are no burst, however quickly they follow each other."""
        return not self.inspects

    def check_known(self, labels: Iterable[str]) -> None:
        check_known(labels, self.labels)

    def holds(self, image: str) -> bool:
        """Whether it has a label for the image with this id."""
        return image in self.examples.with_missing or image in self.separate.with_missing

    def id_of(self, image: Embedded) -> str:
        """An image that was marked by its pixels alone keeps that id."""
        found = self.examples.id_of(image)
        known = found in self.examples.by_id or found in self.marks
        return image.hash if not known and image.hash in self.marks else found

    def example_of(self, image: Embedded) -> Example | None:
        held = self.examples.by_id.get(self.id_of(image))
        return held[-1] if held else None

    def rejected(self, image: str) -> set[str]:
        """The present names of the classes that it was dropped from."""
        return {self.classes.names[one.class_id or ""] for one in self.marks.get(image, NO_MARK).all("rejected")}

    def last_said(self, image: str, said: Said) -> Statement | None:
        return self.marks.get(image, NO_MARK).last(said)

    def marked_as(self, image: str, said: Said) -> str | None:
        """The present name of the class that it was last checked or accepted as."""
        statement = self.last_said(image, said)
        return self.classes.names[statement.class_id or ""] if statement else None

    # What follows from it

    @property
    def output(self) -> nn.Linear:
        return self.finetuned or self.model.output

    @cached_property
    def as_tensors(self) -> TaughtTensors:
        return TaughtTensors(
            model=self.model,
            output=self.output,
            labels=tuple(self.labels),
            base=self.base_names,
            examples=self.examples,
            unlabelled=self.unlabelled.variation if self.unlabelled else None,
            groups=bool(self.settings.groups),
            names=names_of(self.model, [self._named.get(label) for label in self.labels]),
        )

    @cached_property
    def calibration_in_use(self) -> Calibration:
        """Until it has been `calibrated`, each state fits its own."""
        return self.calibration or self._fit_calibration()

    @cached_property
    def known_scores(self) -> KnownScores:
        """The calibration's, with the classes numbered as they are now."""
        calibration = self.calibration_in_use
        names = [self.classes.names.get(class_id, "") for class_id in calibration.classes]
        return calibration.known.renumbered([self.numbers.get(name, -1) for name in names])

    @cached_property
    def classifier(self) -> Classifier:
        return classifier_of(self.as_tensors, self.calibration_in_use, self.known_scores, self.settings)

    @cached_property
    def finetuned_folds(self) -> list[tuple[TaughtTensors, Examples]]:
        """For each fold, the other examples and its own. A fine-tuned layer would flatter the images that it has
        learned, so it is trained afresh each time."""
        sampled, support = self.as_tensors.sampled
        examples = list(sampled)
        found = []
        for _, rows in folds(support):
            out = Examples.of(examples[row] for row in rows)
            rest = replace(self, examples=self.examples.remove(out.by_key))
            found.append((rest.adapted().as_tensors, out))
        return found

    def _fit_calibration(self) -> Calibration:
        if self.settings.calibrate_on == "validation" or (self.base and not len(self.examples)):
            return Calibration.of_model(self.model)
        taught = self.as_tensors
        ids = [self.classes.ids[label] for label in self.labels]
        if not self.labels:
            found = Calibration.of(taught, [], "nothing", ids)
        elif len(self.separate):
            found = Calibration.of(taught, [taught.scored(self.separate)], "separate photos", ids)
        elif self.finetuned:
            found = Calibration.of(taught, (rest.scored(out) for rest, out in self.finetuned_folds), "left out", ids)
        else:
            found = Calibration.of(taught, taught.left_out(), "left out", ids)
        too_few = found.known.threshold(self.settings.false_alarms or FALSE_ALARMS) is None
        return Calibration.of_model(self.model) if too_few and self.base else found

    # Changes to the labels

    def _filed(self, examples: Iterable[Example]) -> tuple[Catalogue, list[Example]]:
        """A label that no class has yet makes one."""
        given = list(examples)
        classes = self.classes.with_names(example.label for example in given)
        return classes, [replace(example, class_id=classes.ids[example.label]) for example in given]

    def taught(self, examples: Iterable[Example]) -> "Knowledge":
        classes, filed = self._filed(examples)
        later = replace(self, classes=classes, examples=self.examples.add(filed))
        if self.finetuned and not self.examples.by_key.keys() <= later.examples.by_key.keys():
            return later.corrected()
        return later

    def with_separate(self, examples: Iterable[Example]) -> "Knowledge":
        classes, filed = self._filed(examples)
        return replace(self, classes=classes, separate=Examples.of(filed))

    def without(self, keys: Collection[Key]) -> "Knowledge":
        return replace(self, examples=self.examples.remove(keys)).corrected()

    def forgotten(self, label: str) -> "Knowledge":
        self.check_known([label])
        return replace(
            self,
            classes=self.classes.marked([label], good=False).with_words({label: None}),
            base={class_id: k for class_id, k in self.base.items() if self.classes.names[class_id] != label},
            examples=self.examples.without_class(label),
            separate=self.separate.without_class(label),
        ).corrected()

    def with_classes(self, classes: Catalogue) -> "Knowledge":
        examples = self.examples.named(classes)
        return replace(self, classes=classes, examples=examples, separate=self.separate.named(classes))

    def with_base_classes(self) -> "Knowledge":
        names = self.model.config.base_classes if self.model.config.setting == "incremental" else []
        classes = self.classes.with_names(names)
        return replace(self, classes=classes, base={classes.ids[name]: k for k, name in enumerate(names)})

    def renamed(self, label: str, new: str) -> "Knowledge":
        return self.with_classes(self.classes.renamed(label, new, self.labels))

    def merged(self, labels: Collection[str], new: str) -> "Knowledge":
        self.check_known(labels)
        if sum(name in self.base_names for name in {*labels, new}) > 1:
            raise PcocError("Two of an I-PCOC model's base classes cannot be merged. Forget one of them instead.")
        if not labels:
            return self
        survivor = new if new in self.labels else next(name for name in self.labels if name in labels)
        goods = [name for name in labels if self.classes[name].good]
        into_good = new in self.labels and self.classes[new].good
        if goods and not into_good and set(goods) != {*labels, survivor}:
            raise PcocError(
                f"{goods[0]!r} holds the good parts, so it cannot become a defect. If a defect is no fault after all, "
                f"merge it into {goods[0]!r}. `pcoc teach --good ''` ends the inspection."
            )
        return self.with_classes(self.classes.merged(survivor, labels, new)).corrected()

    def with_roles(self, role: Literal["good", "junk"], names: Collection[str]) -> "Knowledge":
        """These classes have the role, and no others. A parent may be junk."""
        if role == "good" and names and self.base:
            raise PcocError("An I-PCOC model's base classes have no patches, so it cannot inspect parts.")
        parents = {parent for line in self.classes.lineages.values() for parent in line if role == "junk"}
        self.check_known(name for name in names if name not in parents)
        others = self.classes.marked(self.classes.ids.keys() - set(names), **{role: False})
        return replace(self, classes=others.marked(names, **{role: True}))

    def confirmed(self, ids: Iterable[str], statement: Statement, before: "Knowledge") -> "Knowledge":
        """Of taught images. `before` is the state that the reviewer found, in which some were not taught yet."""
        changed = {}
        for image in ids:
            held = self.examples.by_id[image]
            example = next((one for one in held if one.class_id == statement.class_id), held[-1])
            earlier = example.confirmations if image in before.examples.by_id else ()
            changed[image] = (example.confirmed(restated(earlier, statement), self.classes.names),)
        later = replace(self, examples=self.examples.updated(changed))
        return later if self.examples.by_key.keys() <= later.examples.by_key.keys() else later.corrected()

    def marked(self, statements: Mapping[str, Statement]) -> "Knowledge":
        """They are by image id."""
        earlier = {image: self.marks.get(image, NO_MARK).statements for image in statements}
        return self._with_marks({image: Mark(restated(earlier[image], new)) for image, new in statements.items()})

    def unmarked(self, ids: Iterable[str], *said: Said) -> "Knowledge":
        """Without these kinds of statement, whoever made them."""
        return self._with_marks({image: self.marks[image].without(*said) for image in ids if image in self.marks})

    def _with_marks(self, marks: Mapping[str, Mark]) -> "Knowledge":
        if all(self.marks.get(image, NO_MARK) == mark for image, mark in marks.items()):
            return self
        return replace(self, marks={image: mark for image, mark in {**self.marks, **marks}.items() if mark.statements})

    def with_settings(self, **given: object) -> "Knowledge":
        settings = validate(RememberedSettings, {**dict(self.settings), **given})
        return self if settings == self.settings else replace(self, settings=settings)

    def for_model(self, model: Model) -> "Knowledge":
        """All that people have said, with no image embedded yet."""
        return Knowledge(
            model=model,
            classes=self.classes,
            examples=self.examples.without_features(),
            separate=self.separate.without_features(),
            marks=self.marks,
            settings=self.settings,
        )

    # Changes to what was fitted

    def with_vectors(self, words: Sequence[str], vectors: Tensor) -> "Knowledge":
        rows = (vector.astype("<f4").tobytes() for vector in vectors.numpy())
        return replace(self, words=self.words | dict(zip(words, rows, strict=True)))

    def with_unlabelled(self, images: Sequence[Embedded]) -> "Knowledge":
        if self.base:
            raise PcocError("An I-PCOC model's base classes fix its metric, so it cannot learn from unlabelled images.")
        if not images:
            return replace(self, unlabelled=None)
        distinct = {image.hash: image for image in images}  # Copies would be each other's neighbours, and not vary.
        features = stacked([distinct[name] for name in sorted(distinct)])
        return replace(self, unlabelled=UnlabelledImages.of(self.as_tensors, features))

    def with_finetuning(self, settings: FinetuneSettings) -> "Knowledge":
        if self.base:
            raise PcocError("Fine-tuning would move the images away from an I-PCOC model's base classes.")
        if not can_finetune(self.as_tensors):
            raise PcocError("Fine-tuning needs two classes, and two images of at least one. Teach more images.")
        return self.with_settings(finetuning=settings).adapted()

    def adapted(self) -> "Knowledge":
        finetuned, unlabelled = adapt(self.as_tensors, self.settings.finetuning, self.unlabelled)
        return replace(self, finetuned=finetuned, unlabelled=unlabelled)

    def corrected(self) -> "Knowledge":
        """A fine-tuned layer has learned what is being taken back, so it is trained afresh."""
        return self.adapted().calibrated() if self.finetuned or self.settings.finetuning else self

    def calibrated(self) -> "Knowledge":
        if self.settings.calibrate_on == "validation" and (not self.trained or self.finetuned):
            raise PcocError("Only a trained model that has not been fine-tuned can calibrate on validation tasks.")
        return replace(self, calibration=self._fit_calibration())
