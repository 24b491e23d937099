"""What the taught defects have in common: a direction in which their worst patches differ from those of good parts."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

FOLDS = 5
RIDGE = 0.001  # As a share of the patches' total variance.
OF_A_DEFECT = 3  # Patches. With no mask, the worst few are taken to be on the defect.
DEFECTS, GOOD_PATCHES = 200, 2000  # The most that are learned from.
Part = tuple[Tensor, int]  # Its patches (W, ·), the worst first, and the number that it shares with its burst.


@dataclass(frozen=True)
class Learned:
    """Ridge regressions, which give about 1 for a defect's patch and -1 for a good one."""

    centre: Tensor
    without_goods: Tensor  # (FOLDS, ·): each has not seen one fold of the good parts.
    without_defects: Tensor  # The same for the defects. It is zero where no other defect is left.

    @classmethod
    def of(cls, goods: Sequence[Part], defects: Sequence[Part]) -> "Learned":
        parts = [(patches[: GOOD_PATCHES // len(goods)], owner) for patches, owner in goods]
        parts += [(patches[:OF_A_DEFECT], owner) for patches, owner in defects[:DEFECTS]]
        sizes = torch.tensor([len(patches) for patches, _ in parts])
        fold = torch.tensor([owner % FOLDS for _, owner in parts]).repeat_interleave(sizes)
        defective = (torch.arange(len(parts)) >= len(goods)).repeat_interleave(sizes)
        x = torch.cat([patches.flatten(1) for patches, _ in parts]).float()
        centre = (x[defective].mean(0) + x[~defective].mean(0)) / 2
        x = x - centre
        kernel = x @ x.T
        ridge = 2 * RIDGE * kernel.diagonal().mean().clamp(min=1e-6)

        def fit(left_out: Tensor) -> Tensor:
            """The two sides weigh the same."""
            rows = (~left_out).nonzero()[:, 0]
            sides = defective[rows].long()
            counts = sides.bincount(minlength=2)
            if not counts.all():
                return torch.zeros_like(centre)
            dual = torch.linalg.solve(kernel[rows][:, rows] + torch.diag(ridge * counts[sides]), 2.0 * sides - 1)
            return dual @ x[rows]

        without_goods = [fit(~defective & (fold == k)) for k in range(FOLDS)]
        without_defects = [fit(defective & (fold == k)) for k in range(FOLDS)]
        return cls(centre, torch.stack(without_goods), torch.stack(without_defects))

    def likeness(self, patches: Tensor, good: int | None = None, defect: int | None = None) -> Tensor:
        """(W,), above 0. A taught part is judged without itself, if its number is given."""
        if good is not None:
            direction = self.without_goods[good % FOLDS]
        elif defect is not None:
            direction = self.without_defects[defect % FOLDS]
        else:
            direction = self.without_goods.mean(0)
        if not direction.any():
            return torch.full([len(patches)], 1e-6)
        return ((patches.flatten(1).float() - self.centre) @ direction).exp()
