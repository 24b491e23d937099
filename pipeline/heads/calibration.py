"""Scores taught images as if they had just arrived: by a metric and classes that have not seen them."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from pipeline.heads.constants import FOLDS
from pipeline.heads.support import Support
from pipeline.heads.thresholds import KnownScores

Scored = tuple[Tensor, Tensor, Tensor]  # Of N images: their classes, all classes' log probabilities, their scores.


def fold_numbers(labels: Tensor, units: Tensor, usable: Tensor) -> Tensor:
    """(S,): deals the `usable` rows into folds, and gives the others -1. The rows of a unit stay together.

    Units are dealt in turn, class after class. The classes come in the order of their first rows, so their numbers do
    not matter.
    """
    rows = torch.arange(len(labels))
    classes, label = labels.unique(return_inverse=True)
    first = rows.new_zeros(len(classes)).scatter_reduce(0, label, rows, "amin", include_self=False)
    place = (first[label] * len(rows) + units.unique(return_inverse=True)[1])[usable].unique(return_inverse=True)[1]
    return torch.full_like(rows, -1).masked_scatter(usable, place % FOLDS)


def folds(support: Support) -> Iterator[tuple[Tensor, Tensor]]:
    """The rows kept and the rows left out. Each fold leaves out some units of each class, and never all of them.

    Images that the encoder was trained on would flatter it, so they stay in.
    """
    rows = torch.arange(len(support.z))
    usable = support.can_leave_out if support.unseen is None else support.can_leave_out & support.unseen
    fold = fold_numbers(support.labels, support.units, usable)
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
    fold = fold_numbers(support.labels, support.labels, support.labels >= 0)
    found = []
    for hidden in (fold == number for number in fold.unique()):
        found.append(score(support.without_classes(hidden), support.z[hidden]))
    return torch.cat(found).quantile(0.5).item()
