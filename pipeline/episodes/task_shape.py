"""Fits a task's sizes to the classes at hand, before any training starts."""

from dataclasses import dataclass

import numpy as np

from pipeline.console import some
from pipeline.episodes.settings import TaskSettings
from pipeline.errors import PcocError
from pipeline.store.splits import TOO_FEW
from pipeline.store.store import ClassRows


@dataclass(frozen=True)
class TaskShape:
    n_way: int = 40
    n_novel: int = 10
    min_shot: int = 1
    max_shot: int = 10
    n_query: int = 10

    def __str__(self) -> str:
        shots = f"{self.min_shot} to {self.max_shot}" if self.min_shot < self.max_shot else self.max_shot
        return f"{self.n_way} known + {self.n_novel} novel classes, {shots} shots, {self.n_query} queries a class"

    def limits(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The most shots, and the queries, of classes of these sizes. A rare class divides what it has."""
        full = self.max_shot + self.n_query
        queries = np.minimum(self.n_query, np.maximum(1, counts * self.n_query // full))
        shots = np.clip(counts - queries, self.min_shot, self.max_shot)
        return shots, np.minimum(self.n_query, counts - shots)


@dataclass(frozen=True)
class Fit:
    shape: TaskShape
    usable: np.ndarray  # The classes that have enough images.
    notes: list[str]


def _share(total: int, wanted: tuple[int, int], given: tuple[int | None, int | None]) -> tuple[int, int]:
    """Shrinks those of two sizes that were not given, in proportion and to no less than 1."""
    first = given[0] or wanted[0]
    second = given[1] or wanted[1]
    if first + second <= total or all(given):
        return first, second
    if given[0]:
        return first, max(1, total - first)
    if not given[1]:
        second = max(1, total * second // (first + second))
    return max(1, total - second), second


def fit_task(classes: ClassRows, split: str, default: TaskShape, given: TaskSettings | None = None) -> Fit:
    """Sizes in `given` are kept or refused. The rest come from `default` and shrink to fit."""
    given = given or TaskSettings(min_shot=1)
    if (classes.counts >= 2).sum() < 2:
        raise PcocError(
            f"The {split} split has {(classes.counts >= 2).sum()} classes with two images or more, and a task "
            f"needs two such classes. {TOO_FEW}"
        )
    # Sizes need only fit two classes. Rarer ones take part with fewer images, and so shrink no other's share.
    k = np.argsort(classes.counts, kind="stable")[-2]
    typical = int(classes.counts[k])
    wanted_shots = max(default.max_shot, given.min_shot)
    shots, queries = _share(typical, (wanted_shots, default.n_query), (given.max_shot, given.n_query))
    if shots < given.min_shot:
        shots, queries = _share(typical, (shots, default.n_query), (given.min_shot, given.n_query))
    if typical < shots + queries:
        raise PcocError(
            f"Class {classes.names[k]!r} is the second largest in the {split} split with {typical} images, but "
            f"{shots} shots and {queries} queries need {shots + queries}. "
            "Lower --max-shot or --n-query, or leave them unset."
        )
    min_shot = min(max(given.min_shot, default.min_shot), shots)
    small = classes.counts <= min_shot
    usable = np.flatnonzero(~small)
    ways, novel = _share(len(usable), (default.n_way, default.n_novel), (given.n_way, given.n_novel))
    if ways + novel > len(usable):
        raise PcocError(
            f"The {split} split has {len(usable)} classes with enough images, but {ways} known and {novel} novel "
            f"classes need {ways + novel}. Lower --n-way or --n-novel, or leave them unset."
        )
    shape = TaskShape(ways, novel, min_shot, shots, queries)
    notes = []
    asked = (given.n_way or default.n_way, given.n_novel or default.n_novel)
    if (ways, novel, shots, queries) != (
        *asked,
        given.max_shot or wanted_shots,
        given.n_query or default.n_query,
    ):
        notes.append(f"Tasks shrink to fit the {split} split: {shape}.")
    if small.any():
        names = [classes.names[k] for k in np.flatnonzero(small)]
        notes.append(f"Left out of {split} tasks, with fewer than {min_shot + 1} images: {some(names)}.")
    if rare := int((classes.counts[usable] < shots + queries).sum()):
        notes.append(f"Rare {split} classes take part with fewer than {shots + queries} images a task: {rare} of them.")
    return Fit(shape, usable, notes)
