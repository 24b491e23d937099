"""Trains a small network for one recogniser: on its labels, on its guesses, and to see images as it does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, cross_entropy, normalize

from pipeline.knowledge.examples import Example
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded
from pipeline.model.network import Model
from pipeline.training.objectives import Arrays, Objective

HELD_OUT = 0.2  # Of each class's confirmed images.
SURE = 0.8  # The probability from which `discover`'s label is trained on.
GROUP, TYPICAL = 10, 0.8  # A new group of this size trains as a class, with this share of its most typical images.
SCALE, SMOOTHING = 12, 0.1  # Of the cosine classifier. Its labels are partly wrong, so it must not grow sure.


class Student(Objective):
    def __init__(
        self, width: int, classes: int, teacher_width: int, confirmed: int, distil: float, guesses: float
    ) -> None:
        """The first `confirmed` images of a batch have confirmed labels."""
        super().__init__()
        self.standardise = nn.BatchNorm1d(width, affine=False, track_running_stats=False)
        self.directions = nn.Parameter(0.02 * torch.randn(classes, width))
        self.as_teacher = nn.Linear(width, teacher_width)
        self.confirmed = confirmed
        self.distil = distil
        self.guesses = guesses

    def trains(self, model: Model) -> list[nn.Parameter]:
        return []

    def forward(self, model: Model, features: Tensor, episode: Arrays) -> Arrays:
        x = self.standardise(features)
        logits = SCALE * normalize(x) @ normalize(self.directions).T
        each = cross_entropy(logits, episode["labels"], ignore_index=-1, reduction="none", label_smoothing=SMOOTHING)
        labels = each[: self.confirmed].mean()
        guesses = each[self.confirmed :].sum() / max(len(x) - self.confirmed, 1)
        distance = 1 - cosine_similarity(self.as_teacher(x), episode["targets"]).mean()
        loss = labels + self.guesses * guesses + self.distil * distance
        return {"loss": loss, "label_loss": labels, "guess_loss": guesses, "teacher_distance": distance}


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


def lessons(
    teacher: Model, examples: Sequence[Example], confirmed: np.ndarray, unlabelled: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By row of `features`, a label and the teacher's unit vector. The `examples` are at the rows `confirmed`."""
    taught = (replace(example, features=features[row]) for example, row in zip(examples, confirmed, strict=True))
    inbox = [Embedded(str(row), features[row]) for row in unlabelled]
    knowledge = Knowledge(teacher).taught(taught)
    numbers = {name: k for k, name in enumerate(knowledge.labels)}
    labels = np.full(len(features), -1)
    found = Predictor(knowledge).discover(inbox)
    labels[confirmed] = [numbers[example.label] for example in examples]
    labels[unlabelled] = [
        numbers[one.label] if one.label is not None and one.p_nearest >= SURE else -1 for one in found
    ]
    for k, group in enumerate((group for group in found.groups if group.size >= GROUP), len(numbers)):
        labels[unlabelled[group.members[: int(TYPICAL * group.size)]]] = k
    with torch.no_grad():
        targets = knowledge.with_unlabelled(inbox).classifier.directions(teacher.project(torch.from_numpy(features)))
    return labels, targets.half().numpy()
