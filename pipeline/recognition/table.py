"""Named classes' statistics, which one more example updates in constant time."""

import torch
from torch import Tensor

from pipeline.heads.statistics import Classes, Evidence


class ClassTable:
    def __init__(self, dim: int) -> None:
        self.numbers: dict[str, int] = {}
        self._counts, self._sum_sq = torch.zeros(2, 16, dtype=torch.float64)
        self._sums = torch.zeros(16, dim, dtype=torch.float64)

    def __len__(self) -> int:
        return len(self.numbers)

    def add(self, name: str, total: Tensor, count: float = 1) -> None:
        k = self.numbers.setdefault(name, len(self.numbers))
        if k == len(self._counts):  # Doubling keeps the cost of a new class constant on average.
            self._counts, self._sum_sq, self._sums = (
                torch.cat([array, torch.zeros_like(array)]) for array in (self._counts, self._sum_sq, self._sums)
            )
        self._counts[k] += count
        self._sums[k] += total
        self._sum_sq[k] = self._sums[k].square().sum()

    def classes(self) -> Classes:
        return Classes(self._counts[: len(self)], self._sums[: len(self)])

    def evidence(self, z: Tensor) -> Evidence:
        """As `Classes.frozen`, without recomputing every ‖S‖²."""
        classes, z = self.classes(), z.double()
        sum_sq = self._sum_sq[None, : len(self)]
        return Evidence(classes.counts[None], sum_sq, z @ classes.sums.T, z.square().sum(-1, keepdim=True), z.shape[-1])
