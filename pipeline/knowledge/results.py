"""What a recogniser answers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipeline.images.decoding import Box
from pipeline.knowledge.examples import Example

TYPICAL = 5


@dataclass(frozen=True)
class Prediction:
    label: str | None
    """None when the image is called new."""
    p_novel: float
    probabilities: dict[str, float]
    """Of each known class. With `p_novel` they sum to 1."""
    _: KW_ONLY
    path: str | None = field(default=None, repr=False, compare=False)
    """The image's file, if it was given as one."""
    nearest: str | None = field(init=False, repr=False)
    """The most probable known class, even for a new image."""
    p_nearest: float = field(init=False, repr=False)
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
    unusual: float = field(default=math.nan, repr=False, compare=False)
    """From `predict`: the share of known images that are less unusual, or NaN if too few were scored."""
    time: str | None = field(default=None, repr=False, compare=False)
    """When it was taken, in ISO 8601. It has a zone only if its file gave one."""
    frame: int | None = field(default=None, repr=False, compare=False)
    """For a clip, the frame that this result is of: the one that speaks for the whole clip."""
    burst: int | None = field(default=None, repr=False, compare=False)
    """A number that the images of one burst share, from 1."""
    burst_label: str | None = field(default=None, repr=False, compare=False)
    """The verdict on its whole burst, or for an image that is in none its own `label`."""

    def __post_init__(self) -> None:
        nearest = max(self.probabilities, key=self.probabilities.__getitem__, default=None)
        object.__setattr__(self, "nearest", nearest)
        object.__setattr__(self, "p_nearest", 0.0 if nearest is None else self.probabilities[nearest])

    @property
    def defective(self) -> bool:
        return (self.p_defect or 0) > 0.5

    def top(self, count: int) -> list[tuple[str, float]]:
        """The most probable known classes."""
        return sorted(self.probabilities.items(), key=lambda item: -item[1])[:count]

    def ranking(self, count: int) -> list[dict[str, Any]]:
        """The same as records."""
        return [{"label": label, "probability": p} for label, p in self.top(count)]


@dataclass(frozen=True)
class Discovered(Prediction):
    group: int | None = None
    """A new image's group, from 1. None for an image of a known class, and for a new one that stands alone."""


class JudgedAlone(NamedTuple):
    """What `predict` says of N images, as far as it shows whether they are like the taught ones."""

    new: np.ndarray
    unusual: np.ndarray

    @classmethod
    def unknown(cls, count: int) -> "JudgedAlone":
        return cls(np.zeros(count, bool), np.full(count, np.nan))

    @classmethod
    def of(cls, found: Sequence[Prediction]) -> "JudgedAlone":
        return cls(np.array([one.label is None for one in found]), np.array([one.unusual for one in found]))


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
    names: tuple[str, ...] = ()
    """Up to three from a vocabulary, the likeliest first."""

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def typical(self) -> list[int]:
        return self.members[:TYPICAL]


class Discovery(list[Discovered]):
    """One result an image. `groups` are the proposed new classes, the largest and surest first. `lookalikes` are
    probably of their nearest class and are labelled so, but keep apart from its taught images."""

    def __init__(
        self,
        found: Sequence[Prediction] = (),
        groups: Sequence[Group] = (),
        lookalikes: Sequence[Group] = (),
        alone: JudgedAlone | None = None,
    ) -> None:
        numbers = {i: group.number for group in groups for i in group.members}
        given = [own.name for own in fields(Prediction) if own.init]
        for i, one in enumerate(found):
            self.append(Discovered(group=numbers.get(i), **{name: getattr(one, name) for name in given}))
        self.groups = list(groups)
        self.lookalikes = list(lookalikes)
        self.alone = alone or JudgedAlone.unknown(len(self))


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
    alone: JudgedAlone
    images: Any = None
    """An Arrow table with each image's `path`, `box`, `id`, `time`, `frame`, `detected`, `burst` and `confirmed`."""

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
