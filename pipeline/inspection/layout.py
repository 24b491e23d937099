"""Finds missing and misplaced pieces, by matching a part's layout both ways with those of the nearest good parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

CELLS = 576  # The most of a layout. A cell has at least two patches each way.
NEIGHBOURS = 5  # The good parts that a part is matched with.
TOP = 3  # A match is as bad as the mean of this many cells.
REACHES = (1, 2, 4, CELLS)  # How far from its place a cell may find its match, in cells.
NEARLY = 1.25  # The shortest reach is taken with which good parts match nearly as well as with any.
ALIKE = 0.5  # Good parts must differ from each other by less than this share of what a missing piece would.
NEGLIGIBLE = 0.2  # A share of the same.
SAME = 0.02  # Cells with no more mismatch look the same, even on a part that has no distinct piece.
TRIED = 20  # The good parts by which all that is decided.


def _pooled(grid: Tensor, shape: tuple[int, int]) -> Tensor:
    return normalize(adaptive_avg_pool2d(grid.float().permute(2, 0, 1), shape), dim=0).permute(1, 2, 0)


def layout_of(patches: Tensor) -> Tensor:
    """(rows, columns, depths, D) to (h, w, D)."""
    rows, columns = patches.shape[:2]
    step = max(2, math.sqrt(rows * columns / CELLS))
    shape = max(1, int(rows / step)), max(1, int(columns / step))
    return _pooled(normalize(patches.float().sum(2), dim=-1), shape).half().contiguous()


@lru_cache(8)
def _out_of_reach(shape: tuple[int, int], reach: int) -> Tensor:
    """(cells, cells): more than any distance where two cells are too far apart, and else 0."""
    places = torch.cartesian_prod(*map(torch.arange, shape))
    return 4.0 * ((places[:, None] - places).abs().amax(2) > reach)


def _badness(mismatch: Tensor) -> Tensor:
    return mismatch.topk(min(TOP, mismatch.shape[-1])).values.mean(-1)


@dataclass(frozen=True)
class Layouts:
    """Only those of one shape are compared, since another shape is another view or another product."""

    goods: Sequence[Tensor]
    owners: Sequence[int]

    @cached_property
    def _outlines(self) -> Tensor:
        return torch.stack([_pooled(good, (4, 4)).flatten() for good in self.goods])

    def _mismatch(self, layout: Tensor, reach: int, without: int | None) -> Tensor | None:
        """(cells,): what the part has there and its best match lacks, plus what that has there and the part lacks."""
        order = (self._outlines @ _pooled(layout, (4, 4)).flatten()).argsort(descending=True).tolist()
        nearest = [self.goods[k] for k in order if self.owners[k] != without and self.goods[k].shape == layout.shape]
        if not nearest:
            return None
        goods = torch.stack(nearest[:NEIGHBOURS]).flatten(1, 2).float()
        distances = 1 - goods @ layout.flatten(0, 1).float().T + _out_of_reach(layout.shape[:2], reach)
        mismatches = (distances.amin(1) + distances.amin(2)).clamp(min=1e-6)
        return mismatches[_badness(mismatches).argmin()]

    def _usual(self, reach: int) -> float:
        """The mismatch of a left-out good part. It is no median, since those that match worst set the line."""
        pairs = zip(self.goods[:TRIED], self.owners, strict=False)
        mismatches = (self._mismatch(good, reach, owner) for good, owner in pairs)
        found = [_badness(mismatch).item() for mismatch in mismatches if mismatch is not None]
        return float(np.quantile(found, 0.75)) if found else math.inf

    @cached_property
    def _if_missing(self) -> float:
        """The mismatch of a good part whose most distinct piece has given way to its background."""
        found = []
        for good in self.goods[:TRIED]:
            cells = good.flatten(0, 1).float()
            background = cells[(cells @ cells.mean(0)).argmax()]
            found.append(_badness(1 - cells @ background).item())
        return float(np.median(found))

    @cached_property
    def reach(self) -> int | None:
        """None if the good parts differ so much that a layout says nothing, as with cloth or cuts of a board."""
        anywhere = self._usual(REACHES[-1])
        if anywhere == math.inf or anywhere > ALIKE * self._if_missing:
            return None
        return next(reach for reach in REACHES if self._usual(reach) <= NEARLY * anywhere)

    @property
    def negligible(self) -> float:
        """A mismatch that is no defect, however closely the good parts happen to agree."""
        return max(NEGLIGIBLE * self._if_missing, SAME)

    def mismatch(self, layout: Tensor, without: int | None = None) -> Tensor | None:
        """(h, w). A missing piece shows where the good part has it."""
        found = self._mismatch(layout, self.reach, without) if self.reach else None
        return None if found is None else found.view(layout.shape[:2])
