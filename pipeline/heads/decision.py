"""From a novelty score to a probability, and the one rule for calling an image new."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.constants import AGREEMENT, FALSE_ALARMS, FENCE, INBOX_FALSE_ALARMS
from pipeline.schema import Settings


def is_new(score: Tensor, threshold: float | Tensor) -> Tensor:
    """`score` is a log Bayes factor or log-odds for a new class against all the known ones."""
    return score > threshold


def log_odds(share: float) -> float:
    return math.log(share / (1 - share))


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
        """Among so few scores that the highest is the usual threshold, it counts as no higher than is plausible."""
        order = scores.argsort(kind="stable")
        scores = scores[order]
        if 4 < len(scores) < 2 / FALSE_ALARMS - 1:
            low, high = np.quantile(scores, [0.25, 0.75])
            scores[-1] = min(scores[-1], max(scores[-2], high + FENCE * (high - low)))
        return cls(scores=scores.tolist(), weights=class_weights(labels)[order].tolist())

    def _ranks(self) -> np.ndarray:
        return np.cumsum(self.weights or np.ones(len(self.scores)))

    def threshold(self, false_alarms: float) -> float | None:
        """Conformal: an image that is exchangeable with the scored ones exceeds it with chance ≤ `false_alarms`."""
        place = int(np.searchsorted(self._ranks(), (len(self.scores) + 1) * (1 - false_alarms) - 1e-6))
        return self.scores[place] if place < len(self.scores) else None

    def below(self, scores: Sequence[float] | np.ndarray) -> np.ndarray:
        """For each score, the share of known images that score lower."""
        return np.r_[0, self._ranks()][np.searchsorted(self.scores, scores)] / (len(self.scores) + 1)


@dataclass(frozen=True)
class Verdicts:
    log_joint: Tensor  # (N, K+1), novel last, unnormalised.
    score: Tensor  # (N,): the log Bayes factor for a new class.
    new: Tensor  # (N,)

    @classmethod
    def all_new(cls, count: int) -> "Verdicts":
        certain = torch.zeros(count, dtype=torch.float64)
        return cls(certain[:, None], certain + torch.inf, certain == 0)

    @property
    def probabilities(self) -> Tensor:
        return self.log_joint.softmax(-1)

    @property
    def label(self) -> Tensor:
        """A class's number, or -1 for new."""
        return torch.where(self.new, -1, self.log_joint[:, :-1].argmax(-1))


@dataclass(frozen=True)
class Rule:
    """Where the line between known and new lies."""

    known: KnownScores
    false_alarms: float | None  # As the user asked.
    prior_log_odds: float
    agreeing: bool = True  # Keeps p_novel below a half for an image that the default threshold leaves known.
    in_inbox: bool = False
    typical_new: float | None = None  # With too few scores for a cap, half of the new images lie above this.

    @cached_property
    def cap(self) -> float | None:
        """The threshold that keeps the promise, if there are scores enough."""
        return self.known.threshold(self.false_alarms or (INBOX_FALSE_ALARMS if self.in_inbox else FALSE_ALARMS))

    @cached_property
    def _default(self) -> float:
        """Above the cap, an image must also fit a new class better than a known one. In an inbox, whose scores reach
        further, it must be likelier to be new. That holds back false alarms where the taught images flatter the cap."""
        cap, even_odds = replace(self, false_alarms=None).cap, -self.prior_log_odds
        if cap is None:
            return even_odds if self.typical_new is None else min(even_odds, self.typical_new)
        return max(cap, even_odds if self.in_inbox else min(0.0, even_odds))

    @property
    def threshold(self) -> float:
        """The score above which an image is called new."""
        if self.cap is None and self.typical_new is None:
            return -self.prior_log_odds
        return self.cap if self.false_alarms and self.cap is not None else self._default

    def verdicts(self, known: Tensor, score: Tensor, prior_log_odds: float | None = None) -> Verdicts:
        """`known` (N, K) has log probabilities. An inbox has prior odds of its own."""
        score = score.double()
        odds = score + (self.prior_log_odds if prior_log_odds is None else prior_log_odds)
        if self.agreeing:
            odds = torch.where(is_new(score, self._default), odds, odds.minimum(AGREEMENT * (score - self._default)))
        log_joint = torch.cat([known.double().log_softmax(-1), odds[:, None]], -1)
        return Verdicts(log_joint, score, is_new(score, self.threshold))
