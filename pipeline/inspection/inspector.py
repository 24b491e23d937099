"""All that follows from the taught parts' patches: the bank, and their scores against it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch

from pipeline.inspection.bank import Bank
from pipeline.knowledge.patch_features import PatchFeatures

LEFT_OUT = 300  # The most good parts that are scored for the threshold.


@dataclass(frozen=True)
class Inspector:
    goods: tuple[PatchFeatures, ...]
    owners: tuple[int, ...]

    @cached_property
    def bank(self) -> Bank:
        return Bank.of([torch.cat([kept.typical, kept.worst]) for kept in self.goods], self.owners)

    @cached_property
    def left_out(self) -> np.ndarray:
        return np.log([self.bank.score(*pair) for pair in zip(self.goods[:LEFT_OUT], self.owners, strict=False)])

    @cached_property
    def _judged(self) -> WeakKeyDictionary[PatchFeatures, tuple[float, np.ndarray]]:
        return WeakKeyDictionary()

    def judge(self, kept: PatchFeatures) -> tuple[float, np.ndarray]:
        """An image's score, and its defect's vector."""
        if kept not in self._judged:
            self._judged[kept] = float(np.log(self.bank.score(kept))), self.bank.defect(kept).numpy()
        return self._judged[kept]


@lru_cache(2)
def inspector(goods: tuple[PatchFeatures, ...], owners: tuple[int, ...]) -> Inspector:
    """Most changes to a recogniser leave its good parts alone, and so keep their bank."""
    return Inspector(goods, owners)
