"""The taught images as the served head sees them."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pipeline.heads.constants import MEMBERS, TWIN_DISTANCE, USUAL_SPREAD
from pipeline.heads.metric import Scatter, Unlabelled, balanced_centre
from pipeline.heads.neighbours import twins
from pipeline.heads.statistics import class_means


def totals(values: Tensor, index: Tensor, size: int) -> Tensor:
    """Sums the rows of `values` that share an index: (N, ...) to (size, ...)."""
    return values.new_zeros(size, *values.shape[1:]).index_add(0, index, values)


@dataclass(frozen=True)
class Names:
    """What a text tower has made of the words for K classes."""

    vectors: Tensor  # (K, W + 1): weights and a bias, which are zero for a class with no words.
    start: int  # Of the W dimensions of an embedding that they go with.

    @property
    def named(self) -> Tensor:
        return self.vectors.any(1)

    def logits(self, z: Tensor) -> Tensor:
        """(N, K): the log-odds that the words are the image's caption."""
        x = normalize(z[:, self.start : self.start + self.vectors.shape[1] - 1])
        return x @ self.vectors[:, :-1].T + self.vectors[:, -1]

    def of(self, classes: Tensor) -> "Names | None":
        """None if these have no words."""
        return Names(self.vectors[classes], self.start) if self.named[classes].any() else None


@dataclass(frozen=True)
class Support:
    """Embeddings of K classes, each of which has a row at least.

    The images of a unit, such as one burst, count as one and are left out together. A row of unit −1 is no image, but
    the mean of `weight` of them: an I-PCOC model's base class, or the rest of a very large class.
    """

    z: Tensor  # (S, D)
    labels: Tensor  # (S,) in 0..K-1
    units: Tensor  # (S,)
    weights: Tensor  # (S,)
    unlabelled: Unlabelled | None = None
    unseen: Tensor | None = None  # (S,): the rows that the encoder was not trained on, if it was on some.
    names: Names | None = None  # Of the K classes, and after them of any that have no row.

    @classmethod
    def of(
        cls, z: Tensor, labels: Tensor, groups: Tensor | None = None, unlabelled: Unlabelled | None = None
    ) -> "Support":
        """Near-duplicates within a class form a unit, and so do the images of one of the user's `groups`."""
        units = torch.arange(len(z), device=z.device)
        if len(z):
            units = twins(z, cls(z, labels, units, z.new_ones(len(z))).twin_limit()) * len(z) + labels
            units = units.unique(return_inverse=True)[1]
        if groups is not None:  # Twins take the lowest of their groups.
            units = groups.scatter_reduce(0, units, groups, "amin", include_self=False)[units]
        return cls(z, labels, units, 1 / units.bincount()[units].to(z.dtype), unlabelled)

    def with_means(self, means: Tensor, labels: Tensor, counts: Tensor) -> "Support":
        added = (means, labels, torch.full_like(labels, -1), counts)
        own = (self.z, self.labels, self.units, self.weights)
        z, labels, units, weights = (torch.cat([a, b.to(a)]) for a, b in zip(own, added, strict=True))
        unseen = None if self.unseen is None else torch.cat([self.unseen, self.unseen.new_zeros(len(means))])
        return Support(z, labels, units, weights, self.unlabelled, unseen, self.names)

    def __getitem__(self, rows: Tensor) -> "Support":
        z, labels, units, weights = (own[rows] for own in (self.z, self.labels, self.units, self.weights))
        return Support(z, labels, units, weights, self.unlabelled, None, self.names)

    def without_classes(self, hidden: Tensor) -> "Support":
        """`hidden` marks all the rows of some classes. Their names go too."""
        kept, labels = self.labels[~hidden].unique(return_inverse=True)
        names = self.names and self.names.of(torch.cat([kept, torch.arange(self.classes, len(self.all_counts))]))
        return replace(self[~hidden], labels=labels, names=names)

    @cached_property
    def classes(self) -> int:
        return int(self.labels.max()) + 1 if len(self.labels) else 0

    @cached_property
    def counts(self) -> Tensor:
        """(K,): Eq. 5's n."""
        return totals(self.weights, self.labels, self.classes)

    @property
    def all_counts(self) -> Tensor:
        """With a 0 for each class that has only a name."""
        return pad(self.counts, (0, len(self.names.vectors) - self.classes if self.names else 0))

    def sums(self, x: Tensor) -> Tensor:
        """(K, D): Eq. 5's S, of these rows in any space."""
        return totals(self.weights[:, None] * x, self.labels, self.classes)

    def classmates(self, x: Tensor) -> Tensor:
        """(S, D): for each of these rows, the sum of its class's rows outside its own unit."""
        units = self.units + 1
        return self.sums(x)[self.labels] - totals(self.weights[:, None] * x, units, int(units.max()) + 1)[units]

    @cached_property
    def means(self) -> Tensor:
        return self.sums(self.z) / self.counts[:, None]

    @cached_property
    def can_leave_out(self) -> Tensor:
        """(S,): the images whose class has more than their unit."""
        return (self.units >= 0) & (self.counts[self.labels] > 1.5)

    @cached_property
    def members(self) -> Tensor:
        """(K, M): rows of each class, evenly spread over it, and repeated if it has fewer than M."""
        sizes = self.labels.bincount()
        width = min(int(sizes.max()), MEMBERS)
        places = torch.arange(width, device=sizes.device) * sizes[:, None] // width
        return self.labels.argsort(stable=True)[(sizes.cumsum(0) - sizes)[:, None] + places]

    @cached_property
    def scatter(self) -> Scatter:
        """Within classes."""
        weights = self.weights * self.can_leave_out
        residuals = (self.z - self.means[self.labels]) * weights.sqrt()[:, None]
        return Scatter(residuals[self.can_leave_out], float(weights @ (1 - 1 / self.counts[self.labels])))

    @torch.no_grad()
    def twin_limit(self, others: Tensor | None = None) -> float:
        """The squared distance within which two images are twins. The usual spread counts as two more residuals."""
        everything = self.z if others is None else torch.cat([self.z, others])
        usual = USUAL_SPREAD * everything.var(0, correction=0).sum()
        return float(TWIN_DISTANCE * 2 * (self.scatter.factor.square().sum() + 2 * usual) / (self.scatter.count + 2))

    def pooled(self) -> "Support":
        """Each set of near-duplicates within a unit becomes one row, as those of an inbox do."""
        if len(self.units.unique()) == len(self.z):
            return self
        keys = torch.stack([twins(self.z, self.twin_limit()), self.units, self.labels], 1)
        place = keys.unique(dim=0, return_inverse=True)[1]
        first = place.new_zeros(int(place.max()) + 1).scatter_reduce(
            0, place, torch.arange(len(place)), "amin", include_self=False
        )
        kept, place = first[place].unique(return_inverse=True)
        z = class_means(self.z, place)
        weights = totals(self.weights, place, len(kept))
        return replace(self[kept], z=z, weights=weights, unseen=None if self.unseen is None else self.unseen[kept])

    def with_unlabelled(self, z: Tensor) -> "Support":
        """The taught images help to find the nearest neighbours. They are none themselves, or they could not be
        left out of the metric later. An earlier estimate helps too, so a second call refines the first."""
        centre = balanced_centre(z, self.means)
        within = self.scatter + self.unlabelled.scatter if self.unlabelled else self.scatter
        scatter = Scatter.among_neighbours(z, within.metric(centre)(z))
        return replace(self, unlabelled=Unlabelled(centre, scatter))
