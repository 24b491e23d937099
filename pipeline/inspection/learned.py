"""What the taught defects have in common: a direction in which their worst patches differ from those of good parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

FOLDS = 5
RIDGE = 0.001  # As a share of the patches' total variance.
OF_A_DEFECT = 2  # Patches. With no mask, the worst few are taken to be on the defect.
DEFECTS, GOOD_PATCHES = 200, 1500  # The most that are learned from.
Part = tuple[Tensor, int]  # Its patches (W, ·), the worst first, and the number that it shares with its burst.


class Regression(NamedTuple):
    weights: Tensor
    bias: Tensor


@dataclass(frozen=True)
class Learned:
    """Ridge regressions, which give about 1 for a defect's patch and -1 for a good one."""

    without_goods: list[Regression | None]  # Each has not seen one fold of the good parts.
    without_defects: list[Regression | None]  # The same for the defects. None if that leaves none.

    @classmethod
    def of(cls, goods: Sequence[Part], defects: Sequence[Part]) -> "Learned":
        parts = [(patches[: GOOD_PATCHES // len(goods)], owner) for patches, owner in goods]
        parts += [(patches[:OF_A_DEFECT], owner) for patches, owner in defects[:DEFECTS]]
        sizes = torch.tensor([len(patches) for patches, _ in parts])
        fold = torch.tensor([owner % FOLDS for _, owner in parts]).repeat_interleave(sizes)
        defective = (torch.arange(len(parts)) >= len(goods)).repeat_interleave(sizes)
        x = torch.cat([patches.flatten(1) for patches, _ in parts]).float()
        ridge = 2 * RIDGE * x.var(0).sum().clamp(min=1e-6)

        def fit(left_out: Tensor) -> Regression | None:
            """The two sides weigh the same."""
            sides = defective[~left_out].long()
            counts = sides.bincount(minlength=2)
            if not counts.all():
                return None
            centre = (0.5 / counts[sides]) @ x[~left_out]
            rows = x[~left_out] - centre
            dual = torch.linalg.solve(rows @ rows.T + torch.diag(ridge * counts[sides]), 2.0 * sides - 1)
            weights = dual @ rows
            return Regression(weights, -centre @ weights)

        without_goods = [fit(~defective & (fold == k)) for k in range(FOLDS)]
        without_defects = [fit(defective & (fold == k)) for k in range(FOLDS)]
        return cls(without_goods, without_defects)

    def likeness(self, patches: Tensor, good: int | None = None, defect: int | None = None) -> Tensor:
        """(W,), above 0. A taught part is judged without itself, if its number is given."""
        if good is not None:
            regressions = [self.without_goods[good % FOLDS]]
        elif defect is not None:
            regressions = [self.without_defects[defect % FOLDS]]
        else:
            regressions = self.without_goods
        x = patches.flatten(1).float()
        outputs = [x @ one.weights + one.bias if one else torch.full([len(x)], -1.0) for one in regressions]
        return torch.stack(outputs).mean(0).exp()
