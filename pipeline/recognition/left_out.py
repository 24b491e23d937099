"""Scores taught images as if they had just arrived: by a metric and class means that have not seen them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.metric import Metric, Scatter, Unlabelled, centring
from pipeline.heads.statistics import Classes, Evidence, class_means

FOLDS, CLASS_FOLDS = 10, 6
MAX_CASES = 10_000  # Of each kind. Folds stop once they have given this many.
_VALUES = 2**21


@dataclass(frozen=True)
class Cases:
    """Images, and the classes that they meet. `own` is each image's class there, or -1 if it has none."""

    rows: Tensor
    z: Tensor
    own: Tensor
    classes: Classes

    def evidence(self) -> Iterator[tuple[Evidence, Tensor]]:
        step = max(1, _VALUES // len(self.classes.counts))
        return zip(map(self.classes.frozen, self.z.split(step)), self.own.split(step), strict=True)


@dataclass(frozen=True)
class Taught:
    """Embeddings in the model's own space. Images of the same unit, such as one burst, are left out together."""

    z: Tensor  # (N, D)
    labels: Tensor  # (N,) in 0..K-1
    units: Tensor  # (N,)
    base: Classes  # (K,): an I-PCOC model's base classes, and zeros for the others.
    unlabelled: Unlabelled | None
    on_sphere: bool
    prior_images: float

    @cached_property
    def _centring(self) -> float:
        return centring(class_means(self.z, self.labels.unique(return_inverse=True)[1]))

    @cached_property
    def _ranks(self) -> Tensor:
        """Each image's class, numbered by its first unit, so that folds do not depend on the order of the classes."""
        first = torch.full([len(self.base.counts)], len(self.z)).scatter_reduce(0, self.labels, self.units, "amin")
        return first.argsort(stable=True).argsort()[self.labels]

    def metric(self, kept: Tensor | slice = slice(None)) -> Metric:
        """Fitted to the `kept` images and the unlabelled ones."""
        if self.base.counts.any():  # Their means cannot follow the images into another metric.
            return Metric.shift(self.z.new_zeros(self.z.shape[1]))
        z, labels = self.z[kept], self.labels[kept].unique(return_inverse=True)[1]
        middle, scatter = class_means(z, labels).mean(0), Scatter.within_classes(z, labels)
        centre = self._centring * middle
        if self.unlabelled:
            scatter += self.unlabelled.scatter
            centre = self.unlabelled.mean if len(self.base.counts) > 1 else centre
        return scatter.metric(centre, self.on_sphere, self.prior_images)

    def classes(self, metric: Metric, kept: Tensor | slice = slice(None)) -> Classes:
        labels, base = self.labels[kept], self.base
        counts = base.counts + labels.bincount(minlength=len(base.counts))
        return Classes(counts, base.sums.index_add(0, labels, metric(self.z[kept])))

    def _cases(self, out: Tensor, hide_class: bool) -> Cases:
        metric = self.metric(~out)
        classes, rows = self.classes(metric, ~out), out.nonzero().flatten()
        if hide_class:
            classes = replace(classes, counts=classes.counts.index_fill(0, self.labels[rows], 0))
        return Cases(
            rows, metric(self.z[rows]), torch.full_like(rows, -1) if hide_class else self.labels[rows], classes
        )

    def known_cases(self, limit: int = MAX_CASES) -> list[Cases]:
        """Each fold leaves out some units of some classes, and never all of a class."""
        pairs, unit = np.unique(
            torch.stack([self._ranks, self.units, self.labels]).numpy(), axis=1, return_inverse=True
        )
        others = np.bincount(pairs[0])[pairs[0]] - 1 + self.base.counts.numpy()[pairs[2]]
        # A class's units are neighbours in `pairs`, so they fall into different folds.
        fold = torch.from_numpy(np.where(others > 0, np.arange(len(others)) % FOLDS, -1)[unit.ravel()])
        return self._folds(fold, limit, hide_class=False)

    def novel_cases(self) -> list[Cases]:
        """Each fold hides whole classes, whose images are then new."""
        if len(self.base.counts) < 2:
            return []
        return self._folds(self._ranks % CLASS_FOLDS, MAX_CASES, hide_class=True)

    def _folds(self, fold: Tensor, limit: int, hide_class: bool) -> list[Cases]:
        found: list[Cases] = []
        for number in fold[fold >= 0].unique():
            if sum(len(cases.rows) for cases in found) < limit:
                found.append(self._cases(fold == number, hide_class))
        return found
