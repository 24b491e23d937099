"""A metric in which classes are round: centre, whiten within classes, and return to the sphere.

This is the closed form of what the appendix fine-tunes the last layer for.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.heads.neighbours import nearest
from pipeline.heads.statistics import class_means

PRIOR_IMAGES = 320  # The model's own metric counts as this many residuals.
LEAST_SHRINKAGE, MOST_SHRINKAGE = 0.3, 0.8
NEIGHBOUR_WEIGHT = 0.8  # Of an image's difference from its neighbours, beside one from its class's mean.
CENTRING = 0.8  # All of it would put images that are unlike every class as far from them as from each other.


@dataclass(frozen=True)
class Metric:
    """z ↦ x + x·A·diag(gains)·Aᵀ, where x = z − centre. With fewer residuals than dimensions, A is thin."""

    centre: Tensor  # (D,)
    axes: Tensor  # (D, R): A
    gains: Tensor  # (R,)
    on_sphere: bool = False

    @classmethod
    def shift(cls, centre: Tensor) -> "Metric":
        return cls(centre, centre.new_zeros(len(centre), 0), centre.new_zeros(0))

    def __call__(self, z: Tensor) -> Tensor:
        x = z.to(self.centre.dtype) - self.centre
        if len(self.gains):
            x = x + (x @ self.axes * self.gains) @ self.axes.T
        return normalize(x, dim=-1) * len(self.centre) ** 0.5 if self.on_sphere else x


@dataclass(frozen=True)
class Scatter:
    """Σ r·rᵀ over `count` residuals r, as FᵀF with at most D rows in F."""

    factor: Tensor
    count: float

    @classmethod
    def of(cls, rows: Tensor, count: float) -> "Scatter":
        return cls(torch.linalg.qr(rows, mode="r").R if len(rows) > rows.shape[1] else rows, count)

    @classmethod
    def within_classes(cls, z: Tensor, labels: Tensor) -> "Scatter":
        means = class_means(z, labels)
        return cls.of(z - means[labels], len(z) - len(means))

    @classmethod
    def among_neighbours(cls, z: Tensor, seen: Tensor, count: int = 3) -> "Scatter":
        """Neighbours mostly share a class, so this estimates the scatter within classes without labels.

        `seen` has the same images in the space in which to look for their neighbours.
        """
        _, near = nearest(seen, count)
        if not near.numel():
            return cls(z[:0], 0)
        residuals = z - torch.nn.functional.embedding_bag(near, z, mode="mean")
        return cls.of(NEIGHBOUR_WEIGHT * residuals, NEIGHBOUR_WEIGHT**2 * len(z))

    def __add__(self, other: "Scatter") -> "Scatter":
        return Scatter(torch.cat([self.factor, other.factor]), self.count + other.count)

    def metric(self, centre: Tensor, on_sphere: bool, prior_images: float = PRIOR_IMAGES) -> Metric:
        """Whitens by this covariance, shrunk towards isotropic the more, the fewer residuals there are."""
        factor, dim = self.factor, len(centre)
        if self.count < 1 or (total := factor.square().sum()) < 1e-12:
            return Metric(centre, factor[:0].T, centre[:0], on_sphere)
        thin = len(factor) < dim
        spread, axes = torch.linalg.eigh(factor @ factor.T if thin else factor.T @ factor)
        kept = spread > 1e-6 * total
        spread, axes = spread[kept], factor.T @ axes[:, kept] / spread[kept].sqrt() if thin else axes[:, kept]
        shrinkage = min(max(PRIOR_IMAGES / (PRIOR_IMAGES + self.count), LEAST_SHRINKAGE), MOST_SHRINKAGE)
        odds = (1 - shrinkage) / shrinkage * PRIOR_IMAGES / prior_images
        return Metric(centre, axes, (1 + odds * dim * spread / total).rsqrt() - 1, on_sphere)


@dataclass(frozen=True)
class Unlabelled:
    """All that is kept of unlabelled images."""

    mean: Tensor
    scatter: Scatter

    @classmethod
    def of(cls, z: Tensor, taught: Tensor, labels: Tensor) -> "Unlabelled":
        """The `taught` images help to find the nearest neighbours. They are none themselves, or they could not be
        left out of the metric later."""
        if len(labels.unique()) < 2:
            return cls(z.mean(0), Scatter.among_neighbours(z, z - z.mean(0)))
        centre = balanced_centre(z, class_means(taught, labels))
        seen = Scatter.within_classes(taught, labels).metric(centre, on_sphere=False)(z)
        return cls(centre, Scatter.among_neighbours(z, seen, count=2))


def balanced_centre(z: Tensor, means: Tensor) -> Tensor:
    """The mean of `z`, in which the images nearest to one class count for at most twice their even share."""
    nearest_class = torch.cdist(z, means).argmin(1)
    weights = (2 * len(z) / len(means) / nearest_class.bincount()[nearest_class]).clamp(max=1).to(z.dtype)
    return weights @ z / weights.sum()


def centring(means: Tensor) -> float:
    """How far to move the origin towards the mean of these class means (James and Stein's estimate).

    It stays where the model put it if the classes could well be scattered around it, as a trained model's are.
    """
    if len(means) < 2:
        return 0.0
    error = means.var(0).sum() / len(means)
    return CENTRING * max(0.0, 1 - (error / means.mean(0).square().sum().clamp(min=1e-12)).item())
