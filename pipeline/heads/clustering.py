"""Merges unit vectors into clusters: by Ward's cost, and by the head's marginal likelihood under the CRP."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.heads.neighbours import nearest
from pipeline.schema import Settings

CANDIDATES = 16  # The clusters that each may merge with in a round.
USUAL_DIMENSIONS = 8  # Tempered, real classes spread as if they had about this many.


class Grouping(Settings):
    """The defaults were chosen on validation classes of plankton and grocery, with DINOv2-small."""

    alpha: float = Field(default=0.1, ge=0, lt=1)
    beta: float = 1.0
    noise_var: float = Field(default=0.5, gt=0, lt=1)  # Σε, as a share of all variance.
    temperature: float | None = Field(default=None, gt=0)  # None: the embedding size over `USUAL_DIMENSIONS`.
    reach: float = Field(default=2.0, gt=0)  # Merges of a lower Ward cost are always made.


@dataclass(frozen=True)
class Pairs:
    """E candidate merges among `clusters` clusters."""

    counts: Tensor  # (2, E): n
    sum_sq: Tensor  # (2, E): ‖S‖²
    dot: Tensor  # (E,): S·S'
    clusters: int

    def merged_sum_sq(self) -> Tensor:
        return self.sum_sq.sum(0) + 2 * self.dot

    def ward(self) -> Tensor:
        """What a merge adds to the sum of squared distances from cluster means."""
        return (self.sum_sq / self.counts).sum(0) - self.merged_sum_sq() / self.counts.sum(0)

    def log_odds(self, grouping: Grouping, dimensions: float) -> Tensor:
        """Of one class against two: Eq. 8 integrated over the class mean and tempered, and Eq. 6 and 7."""
        alpha, noise, prior = grouping.alpha, grouping.noise_var, 1 - grouping.noise_var

        def log_weight(n: Tensor, sum_sq: Tensor) -> Tensor:
            fit = sum_sq / (noise * (n + noise / prior)) - torch.log1p(n * prior / noise)
            return dimensions / 2 * fit + torch.lgamma(n - alpha) - math.lgamma(1 - alpha)

        apart = log_weight(self.counts, self.sum_sq).sum(0) + math.log(grouping.beta + alpha * (self.clusters - 1))
        return log_weight(self.counts.sum(0), self.merged_sum_sq()) - apart


def totals(z: Tensor, cluster: Tensor) -> tuple[Tensor, Tensor]:
    """Each cluster's count (C,) and sum (C, D)."""
    counts = cluster.bincount()
    return counts.to(z.dtype), z.new_zeros(len(counts), z.shape[1]).index_add(0, cluster, z)


def agglomerate(z: Tensor, cluster: Tensor, accept: Callable[[Pairs], Tensor], seeds: int = 0) -> Tensor:
    """Merges clusters until `accept` takes no more. Those numbered below `seeds` never merge with each other.

    In each round, all pairs merge that are each other's cheapest by Ward's cost. Ordering by the CRP's odds instead
    would let large clusters swallow their surroundings.
    """
    cluster = cluster.unique(return_inverse=True)[1]
    counts, sums = totals(z, cluster)
    while len(counts) > max(seeds, 1):
        cosines, near = nearest(sums, CANDIDATES)
        own, lengths = torch.arange(len(counts)), sums.double().norm(dim=1)
        ends = torch.stack([own.repeat_interleave(near.shape[1]), near.flatten()]).sort(0).values
        pairs = Pairs(counts[ends].double(), lengths[ends] ** 2, cosines.flatten() * lengths[ends].prod(0), len(counts))
        taken = accept(pairs) & (ends[1] >= seeds)
        if not taken.any():
            break
        ends = ends[:, taken][:, pairs.ward()[taken].argsort(stable=True)]
        rank = torch.arange(ends.shape[1])
        cheapest = torch.full_like(own, len(rank)).scatter_reduce(0, ends.flatten(), rank.repeat(2), "amin")
        kept, dropped = ends[:, (cheapest[ends] == rank).all(0)]
        renumbered = own.index_put((dropped,), kept).unique(return_inverse=True)[1]
        cluster, counts, sums = renumbered[cluster], renumbered.bincount(counts), totals(sums, renumbered)[1]
    return cluster


def cosines_without_self(z: Tensor, own: Tensor, sums: Tensor) -> Tensor:
    """(N, C): each vector against each cluster's mean. A vector is taken out of its `own`, or if that is -1, none."""
    cosines, rows = z @ normalize(sums).T, (own >= 0).nonzero().flatten()
    rest = sums[own[rows]] - z[rows]
    alone = rest.norm(dim=1) < 1e-3
    return cosines.index_put((rows, own[rows]), (z[rows] * normalize(rest)).sum(1).masked_fill(alone, -1))
