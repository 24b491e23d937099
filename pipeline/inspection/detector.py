"""Joins a part's measures into one score: how far it lies beyond the good parts, in their standard deviations.

The good parts alone draw the line, at a score of 0. What is learned from taught defects can only raise a score.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pipeline.heads.thresholds import needed
from pipeline.inspection.inspector import Inspector, Measures, score
from pipeline.inspection.learned import Learned
from pipeline.inspection.threshold import beyond, normal_line
from pipeline.knowledge.patch_features import PatchFeatures

LEAST_EXCESS = 0.4  # A few good parts may agree by chance, so their line lies at least this far above their mean.
LEARNED_SHARE = 0.2  # The false alarms that taught defects may add, as a share of the rate.
FAR_OUT = 0.1  # The share of the rate beyond which one measure's line does not follow an outlier in another.
LEARNED_WELL = 0.9  # An AUROC of left-out parts.
SUSPECT = 0.01  # The chance of a suspect among good parts whose scores are normal.
Defects = tuple[tuple[PatchFeatures, int], ...]  # Each with the number that it shares with its burst.


class Scale(NamedTuple):
    """Of one measure's scores, which are logarithms."""

    line: float
    spread: float


def _spread(scores: np.ndarray) -> float:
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


def _normal_scale(scores: np.ndarray, false_alarms: float) -> Scale:
    spread = _spread(scores)
    return Scale(scores.mean() + max(normal_line(len(scores), false_alarms) * spread, LEAST_EXCESS), spread)


def scales(good_scores: Mapping[str, np.ndarray], false_alarms: float) -> dict[str, Scale]:
    """Lines of which a good part crosses any at about this rate. With too few parts, scores are taken to be normal."""
    count = len(good_scores["distance"])
    if count < max(needed(false_alarms), 4):
        return {name: _normal_scale(scores, false_alarms / len(good_scores)) for name, scores in good_scores.items()}
    if count >= needed(LEARNED_SHARE * false_alarms):  # With fewer, the lines cannot be set so finely.
        false_alarms *= 1 - LEARNED_SHARE
    return {
        name: Scale(_conformal_line(good_scores, name, false_alarms), _upper_spread(scores))
        for name, scores in good_scores.items()
    }


def _score(measures: Measures, by_name: Mapping[str, Scale]) -> float:
    return max((score(measures[name]) - line) / spread for name, (line, spread) in by_name.items() if name in measures)


@lru_cache(2)
def _learned(inspector: Inspector, defects: Defects) -> Learned:
    def worst_first(kept: PatchFeatures, measures: Measures) -> Tensor:
        rank = measures["distance"]
        if "isolated" in measures.keys() & inspector.good_scores:
            rank = rank * measures["isolated"]
        return kept.worst[rank.argsort(descending=True)]

    goods = zip(inspector.goods, inspector.left_out, inspector.owners, strict=False)
    return Learned.of(
        [(worst_first(kept, measures), owner) for kept, measures, owner in goods],
        [(worst_first(kept, inspector.measures(kept)), owner) for kept, owner in defects],
    )


@dataclass(frozen=True, eq=False)
class Detector:
    inspector: Inspector
    defects: Defects
    false_alarms: float

    def _measures(self, kept: PatchFeatures, good: int | None = None, defect: int | None = None) -> Measures:
        """A taught part is left out, if its number is given."""
        found = self.inspector.measures(kept, good)
        if len(self.defects) < 2:
            return found
        return found | {"learned": _learned(self.inspector, self.defects).likeness(kept.worst, good, defect)}

    @cached_property
    def _of_goods(self) -> list[Measures]:
        goods = zip(self.inspector.goods, self.inspector.owners, self.inspector.left_out, strict=False)
        return [self._measures(kept, good=owner) for kept, owner, _ in goods]

    @cached_property
    def _of_defects(self) -> list[Measures]:
        return [self._measures(kept, defect=owner) for kept, owner in self.defects]

    def _learned_scale(self, others: dict[str, Scale]) -> Scale | None:
        """None unless it shows its worth on left-out defects: it ranks them well, or catches one that would pass."""
        if "learned" not in self._of_goods[0]:
            return None
        good = np.array([score(measures["learned"]) for measures in self._of_goods])
        bad = np.array([score(measures["learned"]) for measures in self._of_defects])
        passing = np.array([_score(measures, others) <= 0 for measures in self._of_goods])
        escaping = np.array([_score(measures, others) <= 0 for measures in self._of_defects])
        rate = LEARNED_SHARE * self.false_alarms
        line = good.mean() + normal_line(len(good), rate) * _spread(good)
        line = max(line, np.quantile(np.where(passing, good, good.min()), 1 - rate, method="higher"))
        auroc = (bad[:, None] > good).mean()
        return Scale(line, _spread(good)) if auroc >= LEARNED_WELL or (bad[escaping] > line).any() else None

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """Of the measures that count."""
        found = scales(self.inspector.good_scores, self.false_alarms)
        learned = self._learned_scale(found)
        return found | {"learned": learned} if learned else found

    def score(self, kept: PatchFeatures, good: int | None = None) -> float:
        return _score(self._measures(kept, good), self.scales)

    @cached_property
    def good_scores(self) -> np.ndarray:
        return np.array([_score(measures, self.scales) for measures in self._of_goods])

    @cached_property
    def defect_scores(self) -> np.ndarray:
        return np.array([_score(measures, self.scales) for measures in self._of_defects])

    def suspects(self) -> dict[int, float]:
        """By their places, the good parts that are far more unusual than the rest, with their scores against those."""
        order = np.argsort(-self.good_scores)
        doubtful, rest = np.split(order, [len(order) // 5])  # Several would hide each other in the spread.
        rate = SUSPECT / len(order) / len(self.scales)
        others = [self._of_goods[place] for place in rest]
        by_name = {
            name: _normal_scale(np.array([score(own[name]) for own in others if name in own]), rate)
            for name in self.scales
        }
        found = {place: _score(self._of_goods[place], by_name) for place in doubtful.tolist()}
        return {place: excess for place, excess in found.items() if excess > 0}

    def heat(self, kept: PatchFeatures, threshold: float = 0, good: int | None = None) -> np.ndarray:
        """(rows, columns): the highest measure of each patch, as a multiple of what the `threshold` allows."""
        assert kept.context
        distances = kept.context.distances
        places = kept.context.places
        maps = []
        for name, values in self._measures(kept, good).items():
            if name not in self.scales:
                continue
            if values.ndim == 2:
                grid = interpolate(values[None, None], distances.shape, mode="bilinear")[0, 0]
            else:  # It is known for the worst patches, and the others follow their distances.
                grid = distances * (values / distances.flatten()[places]).min()
                grid.view(-1)[places] = values
            line, spread = self.scales[name]
            maps.append(grid / math.exp(line + threshold * spread))
        return torch.stack(maps).amax(0).numpy()
