"""A recogniser as a teacher: its confirmed labels, the labels that it is sure of, and how its model sees images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pipeline.console import say
from pipeline.episodes.lessons import Lessons
from pipeline.errors import PcocError
from pipeline.evaluation.compare.choice import trained_on
from pipeline.evaluation.compare.cross_validation import Folds
from pipeline.evaluation.scorecard import Scorecard
from pipeline.knowledge.examples import Example
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.results import Discovery
from pipeline.knowledge.settings import CalibrationSettings
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded
from pipeline.model.network import Model
from pipeline.store.store import ClassRows
from pipeline.training.settings import MetaTrainingSettings

HELD_OUT = 0.2  # Of each class's confirmed images.
SURE = 0.8  # The probability from which `discover`'s label is trained on.
GROUP, TYPICAL = 10, 0.8  # A new group of this size trains as a class, with this share of its most typical images.
REALLY_NEW = 0.7  # The least `p_new` of such a group. A large known class's false alarms form groups too.
FURTHER = 0.25  # Of an episode's images are drawn whatever their class.


def held_out(examples: Sequence[Example], units: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """(N,): whole units, about a fifth of each class and never all of it. Those that the teacher was trained on
    (`seen`) come last."""
    names = np.array([example.label for example in examples], object)
    held = np.zeros(len(examples), bool)
    for own in (np.flatnonzero(names == name) for name in set(names)):
        for unit in list(dict.fromkeys(units[own[seen[own].argsort(stable=True)]]))[:-1]:
            if held[own].mean() < HELD_OUT:
                held[own[units[own] == unit]] = True
    return held


@dataclass(frozen=True)
class Confirmed:
    """The confirmed images that could be read, and which of them validate."""

    examples: list[Example]
    rows: np.ndarray  # In the store.
    held: np.ndarray
    folds: Folds

    @classmethod
    def of(cls, examples: list[Example], units: np.ndarray, rows: dict[str, int], models: list[Model]) -> "Confirmed":
        units = units[[example.id in rows for example in examples]]
        examples = [example for example in examples if example.id in rows]
        seen = np.any([trained_on(model, examples) for model in models], 0)
        held = held_out(examples, units, seen)
        folds = Folds.of(examples, units, held & ~seen)
        if len(set(folds.labels[folds.fold >= 0])) < 2:
            raise PcocError(
                "Validation needs two classes with a further image that no model was trained on. Teach more."
            )
        return cls(examples, np.array([rows[example.id] for example in examples], int), held, folds)

    @property
    def trained(self) -> list[Example]:
        return [example for example, held in zip(self.examples, self.held, strict=True) if not held]

    @property
    def classes(self) -> ClassRows:
        by_class = ClassRows.labelled(self.folds.labels)
        return replace(by_class, order=self.rows[by_class.rows()])


@dataclass(frozen=True)
class Teacher:
    model: Model
    settings: CalibrationSettings
    confirmed: Confirmed
    unlabelled: dict[str, int]  # Rows of the store, by image id.

    @property
    def rows(self) -> np.ndarray:
        """Of all images that train."""
        return np.array([*self.confirmed.rows[~self.confirmed.held], *self.unlabelled.values()])

    def standing(self, features: Tensor) -> Scorecard:
        """On the held-out images. `features` are its model's, of every row of the store."""
        folds = self.confirmed.folds
        return folds.scorecard(folds.served(self.model, features[self.confirmed.rows], self.settings))

    def lessons(self, features: Tensor, config: MetaTrainingSettings) -> tuple[ClassRows, Lessons]:
        """The classes that episodes are drawn from, and what is added to each episode."""
        confirmed = self.confirmed.rows[~self.confirmed.held]
        unlabelled = np.array(list(self.unlabelled.values()), int)
        pairs = zip(self.confirmed.trained, confirmed, strict=True)
        knowledge = Knowledge(self.model).taught(replace(one, features=features[row].numpy()) for one, row in pairs)
        inbox = [Embedded(str(row), features[row].numpy()) for row in unlabelled]
        labels = np.full(len(features), -1)
        labels[confirmed] = [knowledge.numbers[example.label] for example in self.confirmed.trained]
        if inbox and config.guess_weight:
            labels[unlabelled] = guesses(Predictor(knowledge).discover(inbox), knowledge.numbers)
        weights = np.ones(len(features))
        weights[unlabelled] = config.guess_weight
        with torch.no_grad():
            targets = knowledge.with_unlabelled(inbox).classifier.directions(knowledge.as_tensors.embed(features))
        further = round(FURTHER * config.batch_size)
        return ClassRows.labelled(labels), Lessons(self.rows, further, targets.half().numpy(), weights)


def guesses(found: Discovery, numbers: dict[str, int]) -> np.ndarray:
    """Each image's class, or -1. Large new groups are numbered after the taught classes."""
    labels = np.array([numbers[one.label] if one.label is not None and one.p_nearest >= SURE else -1 for one in found])
    groups = [group for group in found.groups if group.size >= GROUP and group.p_new >= REALLY_NEW]
    for number, group in enumerate(groups, len(numbers)):
        labels[group.members[: int(TYPICAL * group.size)]] = number
    say(f"discover is sure of {(labels >= 0).sum():,} unlabelled images, among them {len(groups)} new groups.")
    return labels
