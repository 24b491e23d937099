"""Muon (Jordan et al., 2024) for convolutions. torch's own takes only matrices, and computes in bf16 on any CPU."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.9
SMALLEST = 0.1  # Norm of a kernel, so that one which starts at zero moves too.


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """Moves each kernel by `lr` of its norm, equally in all of its gradient's directions, and keeps that norm.

    It suits convolutions that are followed by normalisation, for which the norm does not matter.
    """

    def __init__(self, kernels: Iterable[nn.Parameter], lr: float) -> None:
        super().__init__(kernels, {"lr": lr, "peak": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
            average = self.state[kernel].setdefault("exp_avg", torch.zeros_like(kernel))
            average.lerp_(kernel.grad, 1 - MOMENTUM)
            direction = orthogonalised(kernel.grad.lerp(average, MOMENTUM).flatten(1)).view_as(kernel)
            norm = kernel.norm().clamp(min=SMALLEST)
            kernel.sub_(direction * (group["lr"] * norm / direction.norm().clamp(min=1e-12)))
            kernel.mul_(norm / kernel.norm().clamp(min=1e-12))
