"""Nearest neighbours by cosine, in memory and time that grow with N and not with its square."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

EXACT = 4096  # Among more points than this, each is compared with about so many near ones.
CELL = 256


def _cells(z: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields some rows, and the rows among which to look for their neighbours: an inverted file over k-means cells."""
    rows = torch.arange(len(z))
    if len(z) <= 2 * EXACT:
        yield rows, rows
        return
    centres = z[::CELL]
    for _ in range(4):
        cell = torch.cat([(part @ centres.T).argmax(1) for part in z.split(EXACT)])
        centres = normalize(torch.zeros_like(centres).index_add(0, cell, z))
    sizes = cell.bincount(minlength=len(centres))
    members = cell.argsort(stable=True).split(sizes.tolist())
    for k in sizes.nonzero().flatten().tolist():
        order = (centres @ centres[k]).index_fill(0, torch.tensor(k), torch.inf).argsort(descending=True)
        enough = int((sizes[order].cumsum(0) < EXACT).sum()) + 1
        yield members[k], torch.cat([members[near] for near in order[:enough].tolist()])


def nearest(z: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each row of (N, D), the cosines and the numbers of its nearest others: (N, min(count, N − 1)) each."""
    z, count = normalize(z.float()), min(count, len(z) - 1)
    cosines, numbers = torch.empty(len(z), count), torch.empty(len(z), count, dtype=torch.long)
    for rows, among in _cells(z):
        candidates = z[among].T
        for part in rows.split(CELL):
            found = (z[part] @ candidates).topk(count + 1)
            # Among equal rows the point itself need not come first.
            others = (among[found.indices] == part[:, None]).byte().argsort(stable=True)[:, :count]
            cosines[part], numbers[part] = found.values.gather(1, others), among[found.indices.gather(1, others)]
    return cosines, numbers


def smoothed(z: Tensor, count: int = 8) -> Tensor:
    """Moves each unit vector towards its neighbours, above all those that have it as a neighbour too."""
    _, near = nearest(z, count)
    mutual = (near[near] == torch.arange(len(z))[:, None, None]).any(2)
    weights = torch.where(mutual, 2 / count, 0.2 / count)
    return normalize(z + torch.nn.functional.embedding_bag(near, z, per_sample_weights=weights, mode="sum"))
