"""Stands in for a backbone until torch has to run it, since importing its library takes seconds."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from pipeline.errors import PcocError


class Deferred(nn.Module):
    """It is saved and hashed as the backbone would be."""

    def __init__(self, blank: Callable[[], nn.Module], weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.blank = blank
        self.weights = weights

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: value for name, value in self.weights.items()})

    def built(self) -> nn.Module:
        backbone = self.blank()
        try:
            backbone.load_state_dict(self.weights)
        except RuntimeError:
            raise PcocError("The saved weights do not fit the backbone as its installed library builds it.") from None
        return backbone.eval().requires_grad_(False)
