"""A burst's one verdict, from those on its frames."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.knowledge.results import Prediction
from pipeline.knowledge.state import Knowledge
from pipeline.sources.bursts import numbered
from pipeline.sources.tables import key

SURE = 0.8  # The probability from which one frame of an animal beats those that are called new. They may be empty.
_EMPTY = re.compile(r"(empty|blank)(frames?|images?)?|nothing|background|noanimals?|falsetriggers?")


def is_empty(label: str, junk: Collection[str]) -> bool:
    """Whether it is a class of frames that show nothing."""
    return label in junk or bool(_EMPTY.fullmatch(key(label)))


def _last_of_each(groups: np.ndarray, *ranks: np.ndarray) -> np.ndarray:
    """For each group from 0, its place that is highest by the first of the `ranks`, and then by the next."""
    order = np.lexsort((*ranks[::-1], groups))
    return order[np.diff(groups[order], append=-1) != 0]


def deciding(bursts: np.ndarray, labels: np.ndarray, sure: np.ndarray, empty: np.ndarray, new: int) -> np.ndarray:
    """For each of N frames, the one that speaks for its burst: the surest of the label that most frames have.

    Anything beats the `empty` (K,) classes. A frame whose burst is -1 speaks for itself.
    """
    if not len(bursts):
        return np.empty(0, int)
    rows = np.arange(len(bursts))
    burst = np.unique(np.where(bursts < 0, -1 - rows, bursts), return_inverse=True)[1]
    pairs, pair, votes = np.unique(burst * len(empty) + labels, return_inverse=True, return_counts=True)
    of_burst, label = np.divmod(pairs, len(empty))
    has_animal = np.bincount(burst, (labels != new) & ~empty[labels] & (sure >= SURE)) > 0
    rank = np.select([empty[label], (label == new) & has_animal[of_burst]], [0, 1], 2)
    winner = _last_of_each(of_burst, rank, votes, np.bincount(pair, sure))
    return _last_of_each(pair, sure, -rows)[winner][burst]


class BurstVerdict(NamedTuple):
    number: int | None  # Of the burst, from 1. None for an image that is in none.
    label: str | None
    decided_by: int  # The place of the frame that speaks for it.


def verdicts_of(
    knowledge: Knowledge, bursts: pa.Array, labels: np.ndarray, sure: np.ndarray, first: int = 1
) -> list[BurstVerdict]:
    """`labels` are places among the known classes, or -1 for new. Bursts are numbered from `first`."""
    names = [*knowledge.labels, None]
    empty = np.array([*(is_empty(label, knowledge.classes.junk) for label in knowledge.labels), False])
    numbers = numbered(bursts)
    speakers = deciding(numbers, labels % len(names), sure, empty, len(names) - 1)
    columns = (numbers.tolist(), labels[speakers].tolist(), speakers.tolist())
    return [BurstVerdict(n + first if n >= 0 else None, names[k], row) for n, k, row in zip(*columns, strict=True)]


def burst_verdicts(
    knowledge: Knowledge, bursts: Sequence[str | None], found: Sequence[Prediction], first: int = 1
) -> list[BurstVerdict]:
    """The same from each frame's prediction."""
    labels = np.array([-1 if one.label is None else knowledge.numbers[one.label] for one in found], int)
    sure = np.array([one.p_novel if one.label is None else one.p_nearest for one in found])
    return verdicts_of(knowledge, pa.array(bursts, pa.string()), labels, sure, first)
