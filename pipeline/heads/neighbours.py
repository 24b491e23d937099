"""Nearest neighbours by cosine, and near-duplicates, without an N x N array."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

EXACT = 10_000  # Among more points than this, an index is quicker than comparing all with all.
CELL, PROBES = 128, 8  # The points in a cell of that index, on average, and the cells that are searched.


def _indexed(z: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's nearest, itself among them, by faiss's inverted file. Where its cells have too few, numbers are -1."""
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    index: Any = faiss.index_factory(z.shape[1], f"IVF{len(z) // CELL},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.cp.niter = 2
    index.cp.max_points_per_centroid = 40
    index.nprobe = PROBES
    index.train(z.numpy())
    index.add(z.numpy())
    numbers = torch.from_numpy(index.search(z.numpy(), count)[1])
    parts = zip(z.split(256), numbers.split(256), strict=True)  # The index has only eight bits a value.
    cosines = torch.cat([(z[near] @ part[..., None])[..., 0] for part, near in parts]).masked_fill(numbers < 0, -2)
    cosines, order = cosines.sort(descending=True, stable=True)
    return cosines, numbers.gather(1, order)


@torch.no_grad()
def nearest(z: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each row of (N, D), the cosines and the numbers of its nearest others: (N, min(count, N − 1)) each."""
    z, count, rows = normalize(z.float()), min(count, len(z) - 1), torch.arange(len(z), device=z.device)
    if len(z) > EXACT and z.is_cpu:
        cosines, numbers = _indexed(z, count + 1)
    else:
        cosines = z.new_empty(len(z), count + 1)
        numbers = rows.new_full((len(z), count + 1), -1)
    for part in rows[numbers[:, -1] < 0].split(256):
        cosines[part], numbers[part] = (z[part] @ z.T).topk(count + 1)
    others = (numbers == rows[:, None]).byte().argsort(stable=True)[:, :count]  # Among equal rows it need not be first.
    return cosines.gather(1, others), numbers.gather(1, others)


def components(links: np.ndarray, count: int) -> np.ndarray:
    """Numbers the connected parts of a graph of `count` nodes, whose edges are the columns of `links` (2, E)."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(links.shape[1]), tuple(links)), (count, count)), directed=False)[1]


@torch.no_grad()
def twins(z: Tensor, limit: float) -> Tensor:
    """Numbers sets of near-duplicates, from 0. Each row is within the squared distance `limit` of its set's first.

    So frames that drift from one thing to another fall into several sets, however close each is to the next.
    """
    near = nearest(z - z.mean(0), 4)[1]
    distances = [(z - z[column]).square().sum(1) for column in near.T]
    rows, columns = (torch.stack(distances, 1) <= limit).nonzero().T if distances else near.new_zeros(2, 0)
    first = torch.arange(len(z), device=z.device)
    if len(rows):
        part = torch.from_numpy(components(torch.stack([rows, near[rows, columns]]).cpu().numpy(), len(z))).to(first)
        for left in part.argsort(stable=True).split(part.bincount().tolist()):
            while len(left) > 1:
                close = (z[left] - z[left[0]]).square().sum(1) <= limit
                first[left[close]] = left[0]
                left = left[~close]
    return first.unique(return_inverse=True)[1]
