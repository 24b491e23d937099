"""Joins a part's measures into one score: how far it lies beyond the good parts, in their standard deviations.

The good parts alone draw the line, at a score of 0. What is learned from taught defects can only raise a score.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pipeline.inspection.inspector import Inspector, Measures, score
from pipeline.inspection.learned import Learned
from pipeline.inspection.lines import LEARNED_SHARE, Scale, normal_line, normal_scale, scales, spread_of
from pipeline.knowledge.patch_features import PatchFeatures

LEARNED_WELL = 0.9  # An AUROC of left-out parts.
SUSPECT = 0.001  # The chance of a suspect among good parts whose scores are normal.
Defects = tuple[tuple[PatchFeatures, int], ...]  # Each with the number that it shares with its burst.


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

    @cached_property
    def _regressions(self) -> Learned | None:
        return _learned(self.inspector, self.defects) if len(self.defects) > 1 else None

    def _measures(self, kept: PatchFeatures, good: int | None = None, defect: int | None = None) -> Measures:
        """A taught part is left out, if its number is given."""
        found = self.inspector.measures(kept, good)
        if not self._regressions:
            return found
        return found | {"learned": self._regressions.likeness(kept.worst, good, defect)}

    @cached_property
    def _of_goods(self) -> list[Measures]:
        goods = zip(self.inspector.goods, self.inspector.owners, self.inspector.left_out, strict=False)
        return [self._measures(kept, good=owner) for kept, owner, _ in goods]

    @cached_property
    def _of_defects(self) -> list[Measures]:
        return [self._measures(kept, defect=owner) for kept, owner in self.defects]

    def _learned_scale(self, others: dict[str, Scale]) -> Scale | None:
        """None unless it shows its worth on left-out defects: it ranks them well, or catches one that would pass."""
        if not self._regressions:
            return None
        good = np.array([score(measures["learned"]) for measures in self._of_goods])
        bad = np.array([score(measures["learned"]) for measures in self._of_defects])
        passing = np.array([_score(measures, others) <= 0 for measures in self._of_goods])
        escaping = np.array([_score(measures, others) <= 0 for measures in self._of_defects])
        rate = LEARNED_SHARE * self.false_alarms
        line = good.mean() + normal_line(len(good), rate) * spread_of(good)
        line = max(line, np.quantile(np.where(passing, good, good.min()), 1 - rate, method="higher"))
        auroc = (bad[:, None] > good).mean()
        return Scale(line, spread_of(good)) if auroc >= LEARNED_WELL or (bad[escaping] > line).any() else None

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """Of the measures that count."""
        found = scales(self.inspector.good_scores, self.false_alarms)
        if layout := found.get("layout"):
            found["layout"] = layout._replace(line=max(layout.line, math.log(self.inspector.layouts.negligible)))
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
        goods = zip(self.inspector.goods, self.inspector.owners, strict=True)
        measures = [self._measures(kept, good=owner) for kept, owner in goods]
        order = np.argsort([-_score(own, self.scales) for own in measures])
        doubtful, rest = np.split(order, [len(order) // 5])  # Several would hide each other in the spread.
        rate = SUSPECT / len(order) / len(self.scales)
        others = [measures[place] for place in rest]
        by_name = {
            name: normal_scale(np.array([score(own[name]) for own in others if name in own]), rate)
            for name in self.scales
        }
        found = {place: _score(measures[place], by_name) for place in doubtful.tolist()}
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
