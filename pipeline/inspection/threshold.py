"""Where good ends and defective begins."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.heads.constants import FALSE_ALARMS
from pipeline.heads.thresholds import needed
from pipeline.inspection.lines import beyond

STEEPNESS = 1.7  # Makes the logistic curve follow the normal one, in standard deviations of the good parts' scores.


def logistic(excess: float) -> float:
    """Of a score's excess over a line."""
    return (1 + math.tanh(STEEPNESS * excess / 2)) / 2


@dataclass(frozen=True)
class Threshold:
    """On a `Detector`'s scores. It is 0, unless the user has asked for a rate of escapes."""

    good: np.ndarray  # Each was left out.
    defective: np.ndarray
    false_alarms: float | None
    escape_rate: float | None

    @cached_property
    def _for_escapes(self) -> float | None:
        found = beyond(-self.defective, self.escape_rate) if self.escape_rate else math.inf
        return None if found == math.inf else -found - 1e-3  # That defect itself is caught.

    @cached_property
    def value(self) -> float:
        """If both rates are asked for, the stricter threshold counts."""
        if self._for_escapes is None:
            return 0
        return min(self._for_escapes, 0) if self.false_alarms else self._for_escapes

    def p_defect(self, score: float) -> float:
        return logistic(score - self.value)

    @property
    def escapes(self) -> int:
        return int((self.defective <= self.value).sum())

    def warnings(self) -> list[str]:
        if self.escapes <= (self.escape_rate or 0) * len(self.defective):
            return []
        return [
            f"{self.escapes:,} of {len(self.defective):,} taught defects would pass as good, and so will others like "
            "them. Teach more good parts and defects, or raise --false-alarms. `pcoc check` shows what that costs."
        ]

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
            said += f" {self.escapes:,} of {defects:,} taught defects would pass."
        if self.escape_rate and self._for_escapes is None:
            said += (
                f" An escape rate of {100 * self.escape_rate:g}% needs {needed(self.escape_rate):,} taught defects "
                f"(there are {defects:,}), so it is not used yet."
            )
        return said
