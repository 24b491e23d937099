"""From a novelty score to a probability, and the one rule for calling an image new."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from pipeline.schema import Settings


def is_new(score: Tensor, threshold: float | Tensor) -> Tensor:
    """`score` is a log Bayes factor or log-odds for a new class against all the known ones."""
    return score > threshold


def needed(false_alarms: float) -> int:
    """The fewest scores from which a threshold can promise this rate."""
    return math.ceil(1 / false_alarms - 1 - 1e-9)


def class_weights(labels: np.ndarray) -> np.ndarray:
    """With a mean of 1, and the same total for each class, so that a large class does not speak for the rest."""
    _, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return len(labels) / max(len(counts), 1) / counts[inverse]


class KnownScores(Settings):
    """Novelty scores of images of known classes that the classifier had not seen, in ascending order."""

    scores: list[float] = []
    weights: list[float] = []  # Empty if all are 1.

    @classmethod
    def of(cls, scores: np.ndarray, labels: np.ndarray) -> "KnownScores":
        order = scores.argsort(kind="stable")
        return cls(scores=scores[order].tolist(), weights=class_weights(labels)[order].tolist())

    def _ranks(self) -> np.ndarray:
        return np.cumsum(self.weights or np.ones(len(self.scores)))

    def threshold(self, false_alarms: float) -> float | None:
        """Conformal: an image that is exchangeable with the scored ones exceeds it with chance ≤ `false_alarms`."""
        place = int(np.searchsorted(self._ranks(), (len(self.scores) + 1) * (1 - false_alarms) - 1e-6))
        return self.scores[place] if place < len(self.scores) else None

    def below(self, scores: Sequence[float] | np.ndarray) -> np.ndarray:
        """For each score, the share of known images that score lower."""
        return np.r_[0, self._ranks()][np.searchsorted(self.scores, scores)] / (len(self.scores) + 1)


def fit_scaling(
    known: np.ndarray, novel: np.ndarray, weights: np.ndarray, slope: float, stiffness: float
) -> tuple[float, float]:
    """Platt scaling: the slope and offset that make a score a log Bayes factor, whatever the numbers of cases.

    `weights` are those of the known cases and then the novel ones. `stiffness` holds the slope near the given one.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    scores, cases = np.r_[known, novel], min(len(known), len(novel))
    doubt = 1 / (cases + 2)  # A few cases that all come out right do not prove certainty.
    truth = np.r_[np.full(len(known), doubt), np.full(len(novel), 1 - doubt)]
    weights = weights / np.where(truth > 0.5, weights[len(known) :].sum(), weights[: len(known)].sum())
    centre = weights @ scores / 2
    x = slope * (scores - centre)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = point[0] * x + point[1], stiffness + 0.3 / cases
        error = weights * (expit(logits) - truth)
        value = weights @ (np.logaddexp(0, logits) - truth * logits) + pull * (point[0] - 1) ** 2
        return value, np.array([error @ x + 2 * pull * (point[0] - 1), error.sum()])

    factor, offset = minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.02, 50), (None, None)]).x
    return float(factor * slope), float(offset - factor * slope * centre)
