"""What a recogniser answers."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.data.images import Box
from pipeline.recognition.examples import Example

TYPICAL = 5


@dataclass(frozen=True)
class Prediction:
    label: str | None
    """None when the image is called new."""
    p_novel: float
    probabilities: dict[str, float]
    """Of each known class. With `p_novel` they sum to 1."""
    _: KW_ONLY
    p_defect: float | None = field(default=None, repr=False)
    """This and the next two are set if good parts were taught. It is above a half for a defective part."""
    heat_map: np.ndarray | None = field(default=None, repr=False, compare=False)
    """Covers the whole upright image, at a lower resolution. It is in units of the threshold, and smoothed."""
    defect_box: Box | None = field(default=None, repr=False)
    """Around the worst region: left, top, right and bottom, in pixels."""
    parents: dict[str, float] | None = field(default=None, repr=False)
    """This and the next are set if classes have parents. Each parent's probability is that of all its classes."""
    taxon: str | None = field(default=None, repr=False)
    """The class, or its parent where its sisters are too likely. For a new image, its likely parent."""

    @property
    def defective(self) -> bool:
        return (self.p_defect or 0) > 0.5

    @property
    def nearest(self) -> str | None:
        """The most probable known class, even for a new image."""
        return max(self.probabilities, key=self.probabilities.__getitem__, default=None)

    @property
    def p_nearest(self) -> float:
        return max(self.probabilities.values(), default=0.0)

    def top(self, count: int) -> list[tuple[str, float]]:
        """The most probable known classes."""
        return sorted(self.probabilities.items(), key=lambda item: -item[1])[:count]


@dataclass(frozen=True)
class Discovered(Prediction):
    group: int | None = None
    """A new image's group, from 1. None for an image of a known class, and for a new one that stands alone."""


@dataclass(frozen=True)
class Group:
    number: int | None
    """None for a group that is probably of a known class."""
    members: list[int]
    """Places in the list of images, the most typical first."""
    nearest: str | None
    """The known class that it is most like."""
    p_new: float
    """The mean `p_novel` of its images."""

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def typical(self) -> list[int]:
        return self.members[:TYPICAL]


class Discovery(list[Discovered]):
    """One result an image. `groups` are the proposed new classes, the largest and surest first. `lookalikes` are
    probably of their nearest class and are labelled so, but keep apart from its taught images."""

    groups: list[Group]
    lookalikes: list[Group]

    @classmethod
    def of(cls, found: Sequence[Prediction], groups: list[Group], lookalikes: list[Group]) -> "Discovery":
        """It numbers the groups."""
        numbers = {i: number for number, group in enumerate(groups, 1) for i in group.members}
        made = cls(Discovered(**{**vars(one), "group": numbers.get(i)}) for i, one in enumerate(found))
        made.groups, made.lookalikes = [replace(g, number=n) for n, g in enumerate(groups, 1)], lookalikes
        return made

    def among(self, places: Sequence[int], others: Sequence[Prediction]) -> "Discovery":
        """A longer list, in which these results take the `places` of `others`."""
        own = dict(zip(places, self, strict=True))
        moved = (
            [replace(group, members=[places[i] for i in group.members]) for group in groups]
            for groups in (self.groups, self.lookalikes)
        )
        return Discovery.of([own.get(i, other) for i, other in enumerate(others)], *moved)


@dataclass(frozen=True, eq=False)
class Sorting:
    """What a `Discovery` says, in arrays with a row an image. Iterating over it makes each image's `Discovered`."""

    labels: list[str]
    label: np.ndarray
    """A place in `labels`, or -1 for a new image."""
    probabilities: np.ndarray
    """Of each of `labels`, and last of a new class."""
    groups: list[Group]
    lookalikes: list[Group]
    images: Any = None
    """An Arrow table with each image's `path`, `box` and `id`."""

    @classmethod
    def of(
        cls, labels: list[str], label: np.ndarray, probabilities: np.ndarray, groups: list[Group], alike: list[Group]
    ) -> "Sorting":
        """It numbers the groups."""
        return cls(labels, label, probabilities, [replace(g, number=n) for n, g in enumerate(groups, 1)], alike)

    @property
    def p_novel(self) -> np.ndarray:
        return self.probabilities[:, -1]

    @cached_property
    def group(self) -> np.ndarray:
        """A group's number, or 0."""
        numbers = np.zeros(len(self.label), int)
        for group in self.groups:
            numbers[group.members] = group.number
        return numbers

    def __iter__(self) -> Iterator[Discovered]:
        for k, row, number in zip(self.label.tolist(), self.probabilities, self.group.tolist(), strict=True):
            *known, p_novel = row.tolist()
            label = self.labels[k] if k >= 0 else None
            yield Discovered(label, p_novel, dict(zip(self.labels, known, strict=True)), number or None)


@dataclass(frozen=True)
class Similar:
    example: Example
    similarity: float
    """The cosine in the recogniser's metric."""
