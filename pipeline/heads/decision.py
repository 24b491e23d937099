"""From a novelty score to a probability, and the one rule for calling an image new."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.constants import AGREEMENT, FALSE_ALARMS, INBOX_FALSE_ALARMS, INBOX_P_NOVEL
from pipeline.heads.thresholds import KnownScores


def is_new(score: Tensor, threshold: float | Tensor) -> Tensor:
    """`score` is a log Bayes factor or log-odds for a new class against all the known ones."""
    return score > threshold


def log_odds(share: float) -> float:
    return math.log(share / (1 - share))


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
    def nearest(self) -> Tensor:
        return self.log_joint[:, :-1].argmax(-1)

    @property
    def label(self) -> Tensor:
        """A class's number, or -1 for new."""
        return torch.where(self.new, -1, self.nearest)


@dataclass(frozen=True)
class Rule:
    """Where the line between known and new lies. A threshold is (K,), and goes for the images nearest to each class."""

    known: KnownScores
    classes: int
    false_alarms: float | None  # As the user asked.
    prior_log_odds: float
    agreeing: bool = True  # Keeps p_novel below a half for an image that the default threshold leaves known.
    shares: np.ndarray | None = None  # In an inbox, how common each known class is there.
    typical_new: float | None = None  # With too few scores for a cap, half of the new images lie above this.

    @property
    def rate(self) -> float:
        return self.false_alarms or (FALSE_ALARMS if self.shares is None else INBOX_FALSE_ALARMS)

    @cached_property
    def cap(self) -> Tensor | None:
        """The threshold that keeps the promise, if there are scores enough."""
        found = self.known.by_class(self.rate, self.classes, self.shares)
        return None if found is None else torch.from_numpy(found)

    def _everywhere(self, score: float) -> Tensor:
        return torch.full([self.classes], score, dtype=torch.float64)

    @cached_property
    def _default(self) -> Tensor:
        """Above the cap, an image must also fit a new class better than a known one. In an inbox, whose scores reach
        further, p_novel must be high enough too. That holds back false alarms where taught images flatter the cap."""
        cap = replace(self, false_alarms=None).cap if self.false_alarms else self.cap
        even_odds = -self.prior_log_odds
        if cap is None:
            return self._everywhere(even_odds if self.typical_new is None else min(even_odds, self.typical_new))
        return cap.clamp(min=min(0.0, even_odds) if self.shares is None else even_odds + log_odds(INBOX_P_NOVEL))

    @cached_property
    def threshold(self) -> Tensor:
        """The score above which an image is called new."""
        if self.cap is None and self.typical_new is None:
            return self._everywhere(-self.prior_log_odds)
        return self.cap if self.false_alarms and self.cap is not None else self._default

    def verdicts(self, known: Tensor, score: Tensor, prior_log_odds: float | None = None) -> Verdicts:
        """`known` (N, K) has log probabilities. An inbox has prior odds of its own."""
        score = score.double()
        nearest = known.argmax(-1)
        odds = score + (self.prior_log_odds if prior_log_odds is None else prior_log_odds)
        if self.agreeing:
            default = self._default[nearest]
            odds = torch.where(is_new(score, default), odds, odds.minimum(AGREEMENT * (score - default)))
        log_joint = torch.cat([known.double().log_softmax(-1), odds[:, None]], -1)
        return Verdicts(log_joint, score, is_new(score, self.threshold[nearest]))

    def unusual(self, verdicts: Verdicts) -> np.ndarray:
        """(N,): the share of known images that are less unusual, or NaN if too few were scored."""
        if self.cap is None:
            return np.full(len(verdicts.score), np.nan)
        return self.known.unusual(verdicts.score.numpy(), verdicts.nearest.numpy())
