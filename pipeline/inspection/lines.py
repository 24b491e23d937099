"""Draws a line in each measure from the scores of left-out good parts, so that few good parts cross any."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pipeline.heads.thresholds import KnownScores, needed

LEAST_EXCESS = 0.4  # A few good parts may agree by chance, so their line lies at least this far above their mean.
LEARNED_SHARE = 0.2  # The false alarms that taught defects may add, as a share of the rate.
FAR_OUT = 0.1  # The share of the rate beyond which one measure's line does not follow an outlier in another.


class Scale(NamedTuple):
    """Of one measure's scores, which are logarithms."""

    line: float
    spread: float


def beyond(scores: np.ndarray, rate: float) -> float:
    """Conformal: another score like these is higher with at most this chance. It is infinite if they are too few."""
    found = KnownScores(scores=np.sort(scores).tolist()).threshold(rate)
    return math.inf if found is None else found


def normal_line(count: int, rate: float) -> float:
    """The same for so many normal scores, in their standard deviations above their mean."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 1 - rate)) * math.sqrt(1 + 1 / count)


def spread_of(scores: np.ndarray) -> float:
    return max(float(scores.std(ddof=1)), 0.01)


def _upper_spread(scores: np.ndarray) -> float:
    """Two good parts that are nearly the same both score very low, which says nothing of how high others may."""
    above = (scores - np.median(scores)).clip(0)
    return max(math.sqrt(2 * np.square(above).mean()), 0.01)


def _conformal_line(good_scores: Mapping[str, np.ndarray], name: str, false_alarms: float) -> float:
    """The highest score in this measure with which a part, usual in the others, does not stand out from the good ones.

    It is standardised together with them. They alone would look closer to their own middle than any new part does.
    """
    own = good_scores[name]
    low = beyond(own, false_alarms) + 1e-5  # That part itself passes.
    high = max(low, np.median(own) + normal_line(len(own) // 2, FAR_OUT * false_alarms) * _upper_spread(own))
    for _ in range(20):
        middle = (low + high) / 2
        joined = (np.append(one, middle if key == name else np.median(one)) for key, one in good_scores.items())
        highest = np.max([(scores - np.median(scores)) / _upper_spread(scores) for scores in joined], 0)
        if highest[-1] > beyond(highest[:-1], false_alarms):
            high = middle
        else:
            low = middle
    return high


def normal_scale(scores: np.ndarray, false_alarms: float) -> Scale:
    """Two parts have only each other to be scored by, so how far their scores differ says nothing of other parts."""
    spread = spread_of(scores)
    excess = normal_line(len(scores), false_alarms) * spread if len(scores) > 2 else 0
    return Scale(scores.mean() + max(excess, LEAST_EXCESS), spread)


def scales(good_scores: Mapping[str, np.ndarray], false_alarms: float) -> dict[str, Scale]:
    """Lines of which a good part crosses any at about this rate. With too few parts, scores are taken to be normal."""
    count = len(good_scores["distance"])
    if count < max(needed(false_alarms), 4):
        return {name: normal_scale(scores, false_alarms / len(good_scores)) for name, scores in good_scores.items()}
    if count >= needed(LEARNED_SHARE * false_alarms):  # With fewer, the lines cannot be set so finely.
        false_alarms *= 1 - LEARNED_SHARE
    return {
        name: Scale(_conformal_line(good_scores, name, false_alarms), _upper_spread(scores))
        for name, scores in good_scores.items()
    }
