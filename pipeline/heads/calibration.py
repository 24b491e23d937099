"""Scores taught images as if they had just arrived: by a metric and classes that have not seen them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from pipeline.heads.constants import FOLDS
from pipeline.heads.support import Support
from pipeline.heads.thresholds import KnownScores

Scored = tuple[Tensor, Tensor, Tensor]  # Of N images: their classes, all classes' log probabilities, their scores.


def _first_rows(support: Support) -> Tensor:
    """(S,): that of each row's class. Folds follow these, and so do not depend on how the classes are numbered."""
    rows = torch.arange(len(support.z))
    first = rows.new_zeros(support.classes).scatter_reduce(0, support.labels, rows, "amin", include_self=False)
    return first[support.labels]


def folds(support: Support) -> Iterator[tuple[Tensor, Tensor]]:
    """The rows kept and the rows left out. Each fold leaves out some units of each class, and never all of them.

    Images that the encoder was trained on would flatter it, so they stay in.
    """
    rows, usable = torch.arange(len(support.z)), support.can_leave_out
    usable = usable if support.unseen is None else usable & support.unseen
    place = (_first_rows(support) * len(rows) + support.units)[usable].unique(return_inverse=True)[1]
    fold = torch.full_like(rows, -1).masked_scatter(usable, place % FOLDS)
    return ((rows[fold != number], rows[fold == number]) for number in fold[usable].unique())


def known_scores(parts: Iterable[Scored]) -> KnownScores:
    """Images of a class that is not taught, whose label is -1, say nothing of false alarms."""
    found = [(score.double(), labels, known.argmax(1)) for labels, known, score in parts]
    if not found:
        return KnownScores()
    scores, labels, nearest = (torch.cat(column).numpy() for column in zip(*found, strict=True))
    return KnownScores.of(scores[labels >= 0], labels[labels >= 0], nearest[labels >= 0])


def typical_new(support: Support, score: Callable[[Support, Tensor], Tensor]) -> float:
    """The median score of taught images whose whole class is hidden. It needs two classes, but only an image of each.

    `score` judges embeddings by a support.
    """
    fold, found = _first_rows(support).unique(return_inverse=True)[1] % FOLDS, []
    for hidden in (fold == number for number in fold.unique()):
        rest = replace(support[~hidden], labels=support.labels[~hidden].unique(return_inverse=True)[1])
        found.append(score(rest, support.z[hidden]))
    return torch.cat(found).quantile(0.5).item()
