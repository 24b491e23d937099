"""Conformal thresholds on the novelty score, from images of known classes that the classifier had not seen."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline.heads.constants import OWN_THRESHOLD
from pipeline.schema import Settings


def needed(false_alarms: float) -> int:
    """The fewest scores from which a threshold can promise this rate."""
    return math.ceil(1 / false_alarms - 1 - 1e-9)


def class_weights(labels: np.ndarray) -> np.ndarray:
    """With a mean of 1, and the same total for each class, so that a large class does not speak for the rest."""
    _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return len(labels) / max(len(counts), 1) / counts[inverse]


def _above_all_but(scores: np.ndarray, count: int) -> float:
    """The lowest threshold that at most `count` of these ascending scores exceed."""
    return float(scores[-1 - count]) if count < len(scores) else -math.inf


def _weighted_threshold(scores: np.ndarray, weights: np.ndarray, false_alarms: float) -> float:
    """Of ascending scores. The image to come has a weight too, as in Tibshirani et al. (2019). It is limited, since a
    class that is most of an inbox has too few scores to leave any threshold."""
    weights = weights / weights.sum()
    coming = min(weights @ weights, false_alarms / 2)
    return float(scores[np.searchsorted(weights.cumsum(), (1 - false_alarms) * (1 + coming))])


class KnownScores(Settings):
    """In ascending order. `weights` is empty if all are 1, and the last two if the classes are not known."""

    scores: list[float] = []
    weights: list[float] = []
    labels: list[int] = []
    nearest: list[int] = []  # The class that each image was taken for.

    @classmethod
    def of(cls, scores: np.ndarray, labels: np.ndarray, nearest: np.ndarray | None = None) -> "KnownScores":
        order = scores.argsort(kind="stable")
        return cls(
            scores=scores[order].tolist(),
            weights=class_weights(labels)[order].tolist(),
            labels=labels[order].tolist(),
            nearest=(labels if nearest is None else nearest)[order].tolist(),
        )

    def renumbered(self, numbers: Sequence[int]) -> "KnownScores":
        """`numbers` has each class's present number, which is negative for one that has gone."""
        moved = {name: [numbers[k] for k in getattr(self, name)] for name in ("labels", "nearest")}
        return self.model_copy(update=moved)

    def _ranks(self) -> np.ndarray:
        return np.cumsum(self.weights or np.ones(len(self.scores)))

    def threshold(self, false_alarms: float) -> float | None:
        """An image that is exchangeable with the scored ones exceeds it with a chance of at most `false_alarms`."""
        place = int(np.searchsorted(self._ranks(), (len(self.scores) + 1) * (1 - false_alarms) - 1e-6))
        return self.scores[place] if place < len(self.scores) else None

    def sizes(self, classes: int) -> np.ndarray:
        """(K,): the number of scores of each class."""
        return np.bincount([k for k in self.labels if k >= 0], minlength=classes)

    def above(self, thresholds: np.ndarray) -> np.ndarray:
        """(K,): how many of each class's images are called new by their nearest classes' thresholds."""
        labels = np.array(self.labels, int)
        nearest = np.array(self.nearest, int)
        new = np.array(self.scores[: len(labels)]) > np.r_[thresholds, thresholds.min()][nearest.clip(-1)]
        return np.bincount(labels[new & (labels >= 0)], minlength=len(thresholds))

    def _excess(self, false_alarms: float, thresholds: np.ndarray) -> np.ndarray:
        """(K,): by how many standard deviations each class has more false alarms than it should."""
        expected = self.sizes(len(thresholds)) * false_alarms
        return (self.above(thresholds) - expected) / np.sqrt(expected * (1 - false_alarms)).clip(1e-9)

    def by_class(self, false_alarms: float, classes: int, shares: np.ndarray | None = None) -> np.ndarray | None:
        """(K,): a threshold for the images that are nearest to each class. None is below `threshold`.

        That one keeps the rate where all classes are equally common. These keep it in each class that has scores
        enough, in all the other classes together, and in an inbox whose known images have these `shares`.
        """
        common = self.threshold(false_alarms)
        if common is None:
            return None
        if not self.labels:
            return np.full(classes, common)
        scores = np.array(self.scores)
        labels = np.array(self.labels)
        nearest = np.array(self.nearest)
        sizes = self.sizes(classes)
        large = np.flatnonzero(sizes >= needed(false_alarms))
        small = ~np.isin(labels, large)
        of_small = KnownScores.of(scores[small], labels[small]).threshold(false_alarms)
        if of_small is not None:
            common = max(common, of_small)
        if shares is not None:
            common = max(common, _weighted_threshold(scores, shares[labels] / sizes[labels], false_alarms))

        excess = self._excess(false_alarms, np.full(classes, common))
        allowed = {k: int((sizes[k] + 1) * false_alarms + 1e-6) - 1 for k in large if excess[k] > OWN_THRESHOLD}
        # A class's own threshold is of no help to those of its images that are nearer to another class.
        strays = {k: scores[(labels == k) & (nearest != k)] for k in allowed}
        common = max([common, *(_above_all_but(strays[k], count // 2) for k, count in allowed.items())])
        found = np.full(classes, common)
        for k, count in allowed.items():
            left = count - int((strays[k] > common).sum())
            found[k] = max(common, _above_all_but(scores[(labels == k) & (nearest == k)], left))
        return found

    def unusual(self, scores: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """For each score, the share of known images that score lower: of all, or if less of its `nearest` class's."""
        found = np.r_[0, self._ranks()][np.searchsorted(self.scores, scores)] / (len(self.scores) + 1)
        known = np.array(self.scores)
        labels = np.array(self.labels)
        for k in np.intersect1d(nearest, labels):
            own = known[labels == k]
            rows = nearest == k
            found[rows] = np.minimum(found[rows], np.searchsorted(own, scores[rows]) / len(own))
        return found
