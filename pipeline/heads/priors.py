"""Priors over labels: the Chinese restaurant process (Eq. 6, 7) and the Dirichlet (Eq. 3)."""

import torch
from torch import Tensor


def crp_log_prior(counts: Tensor, alpha: Tensor, beta: Tensor, exponent: Tensor) -> tuple[Tensor, Tensor]:
    """Counts (..., K) to log priors of the known classes (..., K) and of a novel one (..., 1).

    An `exponent` below 1 evens out the known classes and leaves the novel share as Eq. 6 has it.
    """
    seen = counts > 0
    classes = seen.sum(-1, keepdim=True)
    points = counts.sum(-1, keepdim=True)
    # With no class yet P(novel) = 1 for any β. The stand-in ones keep gradients finite.
    started = classes > 0
    total = torch.where(started, points + beta, 1.0)
    novel = torch.where(started, beta + alpha * classes, 1.0) / total  # Eq. 6
    known = torch.where(started, points - alpha * classes, 1.0) / total  # Eq. 7, summed over classes
    weights = torch.where(seen, counts - alpha, 1.0) ** exponent
    share = weights / torch.where(started, (weights * seen).sum(-1, keepdim=True), 1.0)
    return (known * share).log().masked_fill(~seen, -torch.inf), novel.log()


def dirichlet_log_prior(counts: Tensor, concentration: float) -> Tensor:
    """Eq. 3 after the update in Eq. 5, over the classes seen so far: (..., K) to (..., K)."""
    weights = torch.where(counts > 0, counts + concentration, 0.0)
    return (weights / weights.sum(-1, keepdim=True).clamp(min=1)).log()
