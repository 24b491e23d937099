"""All that follows from the good parts' patches: the ways in which a part is measured against them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from pipeline.inspection.bank import Bank
from pipeline.inspection.layout import Layouts
from pipeline.inspection.tiling import Tiling
from pipeline.knowledge.patch_features import PatchFeatures

LEFT_OUT = 300  # The most good parts that are scored for the threshold.
TOP = 2  # A score is the mean of this many patches or cells. More would dilute a small defect.
MOST = 0.9  # A measure counts if so many good parts have it. One stray picture of another shape has no layout.
SEVERAL = 10  # Fewer good parts do not show that one measure is steadier than another.
STEADIER = 0.6  # A doubtful measure counts if its spread among good parts is at most this share of the distance's.
# By name, a positive value for each of the worst patches, or for each cell of the layout:
#   distance  to the nearest good patch
#   isolated  that, and its distance to the rest of its own image
#   contrast  that, as a multiple of what is usual in its own image
#   layout    see `Layouts.mismatch`
Measures = dict[str, Tensor]


def score(values: Tensor) -> float:
    return values.flatten().topk(TOP).values.mean().log().item()


def tilings_of(parts: Iterable[PatchFeatures]) -> set[Tiling]:
    return {Tiling(*kept.context.tiling.tolist()) for kept in parts if kept.context}


@dataclass(frozen=True, eq=False)
class Inspector:
    goods: tuple[PatchFeatures, ...]
    owners: tuple[int, ...]

    @cached_property
    def bank(self) -> Bank:
        return Bank.of([torch.cat([kept.typical, kept.worst]) for kept in self.goods], self.owners)

    @cached_property
    def tilings(self) -> set[Tiling]:
        return tilings_of(self.goods)

    @cached_property
    def layouts(self) -> Layouts:
        known = [(kept.context, owner) for kept, owner in zip(self.goods, self.owners, strict=True) if kept.context]
        return Layouts([context.layout for context, _ in known], [owner for _, owner in known])

    def _measure(self, kept: PatchFeatures, without: int | None) -> Measures:
        distance = self.bank.nearest(kept.worst, without)[0]
        found = {"distance": distance}
        if kept.context:
            found["isolated"] = distance + kept.context.isolation
            found["contrast"] = distance / self.bank.nearest(kept.context.sample, without)[0].mean()
            mismatch = self.layouts.mismatch(kept.context.layout, without)
            if mismatch is not None:
                found["layout"] = mismatch
        return found

    @cached_property
    def _measured(self) -> WeakKeyDictionary[PatchFeatures, Measures]:
        return WeakKeyDictionary()

    def measures(self, kept: PatchFeatures, without: int | None = None) -> Measures:
        """A good part's are always `without` its own number."""
        if kept not in self._measured:
            self._measured[kept] = self._measure(kept, without)
        return self._measured[kept]

    @cached_property
    def left_out(self) -> list[Measures]:
        """Of the good parts, each against the others."""
        return [self.measures(*pair) for pair in zip(self.goods[:LEFT_OUT], self.owners, strict=False)]

    @cached_property
    def good_scores(self) -> dict[str, np.ndarray]:
        """By the measures that count.

        Contrast counts where good parts differ as wholes, as several fabrics do. Where the layout counts, good parts
        may have pieces that occur only once, and then isolation says nothing.
        """
        found = {}
        for name in dict.fromkeys(name for own in self.left_out for name in own):
            scores = np.array([score(own[name]) if name in own else np.nan for own in self.left_out])
            known = ~np.isnan(scores)
            if known.mean() >= MOST:
                found[name] = np.where(known, scores, scores[known].mean())
        if len(self.left_out) < SEVERAL:
            return {name: scores for name, scores in found.items() if name != "contrast"}
        doubtful = {"contrast", "isolated"} if "layout" in found else {"contrast"}
        steady = STEADIER * found["distance"].std()
        return {name: scores for name, scores in found.items() if name not in doubtful or scores.std() <= steady}

    @cached_property
    def _vectors(self) -> WeakKeyDictionary[PatchFeatures, np.ndarray]:
        return WeakKeyDictionary()

    def vector(self, kept: PatchFeatures) -> np.ndarray:
        """Of its defect."""
        if kept not in self._vectors:
            self._vectors[kept] = self.bank.defect(kept).numpy()
        return self._vectors[kept]


@lru_cache(2)
def inspector(goods: tuple[PatchFeatures, ...], owners: tuple[int, ...]) -> Inspector:
    """Most changes to a recogniser leave its good parts alone, and so keep their bank."""
    return Inspector(goods, owners)
