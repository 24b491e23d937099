"""Where good ends and defective begins."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.heads.constants import FALSE_ALARMS
from pipeline.heads.thresholds import KnownScores, needed

STEEPNESS = 1.7  # Makes the logistic curve follow the normal one, in standard deviations of the good parts' scores.


def _beyond(scores: np.ndarray, rate: float) -> float | None:
    """Conformal: another score like these is higher with at most this chance."""
    return KnownScores(scores=np.sort(scores).tolist()).threshold(rate)


@dataclass(frozen=True)
class Threshold:
    """Scores are logarithms. Taught defects move it only if the user has asked for a rate of escapes."""

    good: np.ndarray  # Each against a bank without it.
    defective: np.ndarray
    false_alarms: float | None
    escape_rate: float | None

    @property
    def spread(self) -> float:
        return max(float(self.good.std(ddof=1)), 0.01)

    @cached_property
    def _for_false_alarms(self) -> float:
        """With too few good parts for a promise, their scores are taken to be normal."""
        from scipy.special import stdtrit

        rate = self.false_alarms or FALSE_ALARMS
        count = len(self.good)
        if count >= needed(rate):
            return _beyond(self.good, rate)  # type: ignore[return-value]
        return float(self.good.mean() + stdtrit(count - 1, 1 - rate) * self.spread * math.sqrt(1 + 1 / count))

    @cached_property
    def _for_escapes(self) -> float | None:
        found = _beyond(-self.defective, self.escape_rate) if self.escape_rate else None
        return None if found is None else -found - 1e-4  # That defect itself is caught.

    @cached_property
    def value(self) -> float:
        """If both rates are asked for, the stricter threshold counts."""
        if self._for_escapes is None:
            return self._for_false_alarms
        return min(self._for_escapes, self._for_false_alarms) if self.false_alarms else self._for_escapes

    def p_defect(self, scores: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(STEEPNESS * (scores - self.value) / self.spread / 2)) / 2

    def promise(self) -> str:
        rate = self.false_alarms or FALSE_ALARMS
        goods = len(self.good)
        defects = len(self.defective)
        if self.value == self._for_escapes and self.escape_rate:
            return (
                f"Calibrated on {defects:,} taught defects: at most about {100 * self.escape_rate:g}% of such defects "
                f"will pass. {(self.good > self.value).sum():,} of {goods:,} left-out good parts would be rejected."
            )
        said = f"Calibrated on {goods:,} left-out good parts: "
        said += f"at most about {100 * rate:g}% of good parts will be rejected."
        if goods < needed(rate):
            said += f" That is a rough guess: a promise needs {needed(rate):,} good parts."
        if defects:
            said += f" {(self.defective <= self.value).sum():,} of {defects:,} taught defects would pass."
        if self.escape_rate and self._for_escapes is None:
            said += (
                f" An escape rate of {100 * self.escape_rate:g}% needs {needed(self.escape_rate):,} taught defects "
                f"(there are {defects:,}), so it is not used yet."
            )
        return said
