"""The outputs of a backbone's inner blocks, as maps of patches, whichever library it comes from."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from torch import Tensor, nn

from pipeline.errors import PcocError
from pipeline.model.blocks import blocks


def _as_map(output: Any) -> Tensor:
    """(N, H, W, C), of a square input. A transformer's class and register tokens come first, and are dropped."""
    found = output[0] if isinstance(output, tuple | list) else output
    if found.ndim == 3:
        side = math.isqrt(found.shape[1])
        return found[:, -side * side :].unflatten(1, (side, side))
    return found.permute(0, 2, 3, 1) if found.shape[2] == found.shape[3] else found


class _Enough(Exception):
    """Ends a forward pass."""


@contextmanager
def tapped(backbone: nn.Module, depths: Sequence[float], finish: bool = True) -> Iterator[list[Tensor]]:
    """Collects what this thread's forward pass gives at these shares of the backbone's depth.

    Unless it is to `finish`, the pass ends at the last of them.
    """
    every = list(blocks(backbone))
    if not every:
        raise PcocError("This backbone has no list of blocks whose inner features could be read.")
    places = {max(0, round(depth * len(every)) - 1) for depth in depths}
    maps: list[Tensor] = []
    thread = threading.get_ident()

    def keep(module: nn.Module, inputs: Any, output: Any) -> None:
        if threading.get_ident() == thread:
            maps.append(_as_map(output).float())
            if len(maps) == len(places) and not finish:
                raise _Enough

    with ExitStack() as hooks, suppress(_Enough):
        for place in places:
            hooks.enter_context(every[place].register_forward_hook(keep))
        yield maps
