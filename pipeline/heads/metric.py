"""A metric in which classes are round: centre, and whiten within classes.

This is the closed form of what the appendix fine-tunes the last layer for. All of it is differentiable.
"""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pipeline.heads.constants import NEIGHBOUR_WEIGHT, PRIOR_IMAGES, SHRINKAGE
from pipeline.heads.neighbours import nearest


@dataclass(frozen=True)
class Metric:
    """z ↦ x + x·F₁·F₂…, where x = z − centre. With fewer residuals than dimensions, the factors are thin."""

    centre: Tensor  # (D,)
    factors: tuple[Tensor, ...] = ()

    def __call__(self, z: Tensor) -> Tensor:
        x = z.to(self.centre.dtype) - self.centre
        return x + reduce(torch.matmul, self.factors, x) if self.factors else x


@dataclass(frozen=True)
class Scatter:
    """Σ r·rᵀ over `count` residuals r, as FᵀF."""

    factor: Tensor
    count: float

    @classmethod
    def among_neighbours(cls, z: Tensor, seen: Tensor) -> "Scatter":
        """Neighbours mostly share a class, so this estimates the scatter within classes without labels.

        `seen` has the same images in the space in which to look for their neighbours.
        """
        _, near = nearest(seen, 3)
        if not near.numel():
            return cls(z[:0], 0)
        return cls(NEIGHBOUR_WEIGHT * (z - embedding_bag(near, z, mode="mean")), NEIGHBOUR_WEIGHT**2 * len(z))

    def __add__(self, other: "Scatter") -> "Scatter":
        return Scatter(torch.cat([self.factor, other.factor.to(self.factor)]), self.count + other.count)

    def compact(self) -> "Scatter":
        """The same scatter in at most D rows."""
        return Scatter(torch.linalg.qr(self.factor, mode="r").R, self.count)

    def metric(self, centre: Tensor, shrinkage: float | None = None) -> Metric:
        """Whitens by I + GᵀG: this covariance, shrunk towards isotropic the more, the fewer residuals there are."""
        rows, dim = self.factor.shape
        total = self.factor.square().sum()
        if self.count < 1 or total < 1e-12:
            return Metric(centre)
        shrinkage = shrinkage or min(max(PRIOR_IMAGES / (PRIOR_IMAGES + self.count), SHRINKAGE[0]), SHRINKAGE[1])
        g = self.factor * ((1 - shrinkage) / shrinkage * dim / total).sqrt()
        eye = torch.eye(min(rows, dim), dtype=g.dtype, device=g.device)
        root = torch.linalg.cholesky(eye + (g @ g.T if rows < dim else g.T @ g))
        if rows >= dim:
            return Metric(centre, (torch.linalg.solve_triangular(root, eye, upper=False).T - eye,))
        # Andrews's square root of Woodbury's identity: W = I − (L⁻¹G)ᵀ·(L + I)⁻¹G has W·Wᵀ = (I + GᵀG)⁻¹.
        left, right = (torch.linalg.solve_triangular(m, g, upper=False) for m in (root, root + eye))
        return Metric(centre, (-left.T, right))


@dataclass(frozen=True)
class Unlabelled:
    """All that is kept of unlabelled images."""

    mean: Tensor
    scatter: Scatter

    def scaled(self, weights: Tensor) -> "Unlabelled":
        return Unlabelled(self.mean * weights, Scatter(self.scatter.factor * weights, self.scatter.count))


def balanced_centre(z: Tensor, means: Tensor) -> Tensor:
    """The mean of `z`, in which the images nearest to one class count for at most twice their even share."""
    if not len(means):
        return z.mean(0)
    nearest_class = torch.cat([torch.cdist(part, means).argmin(1) for part in z.detach().split(4096)])
    weights = (2 * len(z) / len(means) / nearest_class.bincount()[nearest_class]).clamp(max=1).to(z.dtype)
    return weights @ z / weights.sum()
