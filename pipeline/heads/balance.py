"""Weighs the parts of a joined embedding, so that each varies as much as the others in a dimension."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.heads.constants import USUAL_VARIANCE


def balance(z: Tensor, widths: Sequence[int]) -> Tensor:
    """(D,) with a mean square of 1, from taught images (S, D). The usual variance counts as one more of them."""
    squares = (z - z.sum(0) / max(len(z), 1)).square().sum(0)
    weights = [(part.mean() + USUAL_VARIANCE).rsqrt().expand(len(part)) for part in squares.split(list(widths))]
    return torch.nn.functional.normalize(torch.cat(weights), dim=0) * z.shape[1] ** 0.5
