"""SOAP (Vyas et al., 2024) for the served head's small matrices. torch has none of its own.

The head's cues are strongly correlated, and what tells images apart lies in their small differences. Adam is slow to
find those, and this is not.
"""

from collections.abc import Iterable

import torch
from torch import nn

MOMENTUM, SQUARES, COVARIANCES = 0.9, 0.98, 0.99  # How much of each running mean a step keeps.
REFRESH = 20  # Steps between eigendecompositions, after the first ten.


class Soap(torch.optim.Optimizer):
    """AdamW along the principal axes of each matrix's gradients, those of its rows and those of its columns."""

    def __init__(self, matrices: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "peak": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix, g in ((matrix, matrix.grad) for matrix in group["params"] if matrix.grad is not None):
            state = self.state[matrix]
            step = int(state.setdefault("step", torch.tensor(0)).add_(1))
            for side, product in (("left", g @ g.T), ("right", g.T @ g)):
                covariance = state.setdefault(side, torch.zeros_like(product)).lerp_(product, 1 - COVARIANCES)
                if step <= 10 or step % REFRESH == 1:  # The loop reports a gradient that is not finite.
                    axes = torch.linalg.eigh(covariance.double().nan_to_num(0, 0, 0))[1]
                    state[f"{side}_axes"] = axes.to(g).contiguous()
            left = state["left_axes"]
            right = state["right_axes"]
            mean = state.setdefault("exp_avg", torch.zeros_like(g)).lerp_(g, 1 - MOMENTUM)
            squares = state.setdefault("exp_avg_sq", torch.zeros_like(g)).lerp_((left.T @ g @ right) ** 2, 1 - SQUARES)
            move = left.T @ mean @ right / (1 - MOMENTUM**step) / ((squares / (1 - SQUARES**step)).sqrt() + 1e-7)
            matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(left @ move @ right.T, alpha=group["lr"])
