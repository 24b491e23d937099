"""Scores taught images as if they had just arrived: by a metric and classes that have not seen them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from pipeline.heads.constants import FOLDS
from pipeline.heads.decision import KnownScores
from pipeline.heads.support import Support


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


def left_out(support: Support, score: Callable[[Tensor, Tensor], Tensor]) -> KnownScores:
    """`score` gives the novelty scores of a fold's left-out rows, from its kept ones."""
    found = [(score(kept, out), out) for kept, out in folds(support)]
    if not found:
        return KnownScores()
    scores, rows = map(torch.cat, zip(*found, strict=True))
    return KnownScores.of(scores.double().numpy(), support.labels[rows].numpy())


def typical_new(support: Support, score: Callable[[Support, Tensor], Tensor]) -> float:
    """The median score of taught images whose whole class is hidden. It needs two classes, but only an image of each.

    `score` judges embeddings by a support.
    """
    fold, found = _first_rows(support).unique(return_inverse=True)[1] % FOLDS, []
    for hidden in (fold == number for number in fold.unique()):
        rest = replace(support[~hidden], labels=support.labels[~hidden].unique(return_inverse=True)[1])
        found.append(score(rest, support.z[hidden]))
    return torch.cat(found).quantile(0.5).item()
