"""What the model remembers of a class (Eq. 5), and how queries stand to it.

Nothing here depends on α, β, Σε or the prior variance, so a search computes it once. It is kept in
float64 because ‖z‖² − 2·z·m + ‖m‖² cancels badly.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

STREAM_CHUNK = 256  # Bounds the T x T matrix of dot products.


@dataclass(frozen=True)
class Evidence:
    """All that any of our classifiers needs to know of Q queries and K classes.

    `counts` and `sum_sq` have Q rows on a stream, and one row when the classes are frozen.
    """

    counts: Tensor  # (..., Q or 1, K): n
    sum_sq: Tensor  # (..., Q or 1, K): ‖S‖²
    dot: Tensor  # (..., Q, K): z·S
    z_sq: Tensor  # (..., Q, 1): ‖z‖²
    dim: int


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    """A label of -1 gives a row of zeros, which pads a batch of tasks."""
    return (labels.unsqueeze(-1) == torch.arange(classes, device=labels.device)).double()


@dataclass(frozen=True)
class Classes:
    """Eq. 5 in another basis: Λ = 1/p2 + n/s2 and q = S/s2. A count of zero is a class not yet seen."""

    counts: Tensor  # (..., K): n
    sums: Tensor  # (..., K, D): S

    @classmethod
    def of(cls, z: Tensor, labels: Tensor, classes: int) -> "Classes":
        """Algorithm 1, lines 1 to 8, on (..., S, D) and (..., S)."""
        members = _one_hot(labels, classes)
        return cls(members.sum(-2), members.mT @ z.double())

    def __add__(self, other: "Classes") -> "Classes":
        return Classes(self.counts + other.counts, self.sums + other.sums)

    def frozen(self, query: Tensor) -> Evidence:
        """Every query of (..., Q, D) meets the classes as they are."""
        query = query.double()
        return Evidence(
            counts=self.counts.unsqueeze(-2),
            sum_sq=self.sums.square().sum(-1).unsqueeze(-2),
            dot=query @ self.sums.mT,
            z_sq=query.square().sum(-1, keepdim=True),
            dim=query.shape[-1],
        )

    def stream(self, z: Tensor, labels: Tensor) -> Evidence:
        """Row t meets the classes after they have learned rows < t: Algorithm 1's phases 2 and 3, unrolled."""
        state = self
        pieces = []
        for points, names in zip(z.double().split(STREAM_CHUNK, -2), labels.split(STREAM_CHUNK, -1), strict=True):
            before = state.frozen(points)
            members = _one_hot(names, state.counts.shape[-1])
            dot = before.dot + torch.tril(points @ points.mT, -1) @ members
            growth = members * (2 * dot + before.z_sq)  # ‖S + z‖² − ‖S‖²
            counts = before.counts + members.cumsum(-2) - members
            pieces.append((counts, before.sum_sq + growth.cumsum(-2) - growth, dot, before.z_sq))
            state += Classes(members.sum(-2), members.mT @ points)
        counts, sum_sq, dot, z_sq = (torch.cat(column, -2) for column in zip(*pieces, strict=True))
        return Evidence(counts, sum_sq, dot, z_sq, z.shape[-1])

    @classmethod
    def empty(cls, classes: int, like: Tensor) -> "Classes":
        return cls(like.new_zeros(classes).double(), like.new_zeros(classes, like.shape[-1]).double())

    def padded(self, classes: int) -> "Classes":
        """These classes, followed by unseen ones up to `classes` in all."""
        extra = classes - self.counts.shape[-1]
        pad = torch.nn.functional.pad
        return Classes(pad(self.counts, (0, extra)), pad(self.sums, (0, 0, 0, extra)))


def class_means(z: Tensor, labels: Tensor) -> Tensor:
    """(N, D) and (N,) in 0..K-1, each label present, to (K, D)."""
    counts = labels.bincount()
    return z.new_zeros(len(counts), z.shape[1]).index_add(0, labels, z) / counts[:, None]


def stream_targets(evidence: Evidence, labels: Tensor) -> Tensor:
    """The right outcome for each row: its label, or K (novel) while its class has not been seen."""
    seen = evidence.counts.expand_as(evidence.dot).gather(-1, labels.clamp(min=0).unsqueeze(-1)).squeeze(-1) > 0
    return torch.where(seen | (labels < 0), labels, evidence.dot.shape[-1])
