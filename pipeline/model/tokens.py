"""Cuts a transformer in two, whichever library it comes from: frozen blocks that make tokens, and the top blocks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.model.blocks import blocks
from pipeline.model.compute import Compute
from pipeline.model.network import Model


class _Reached(Exception):
    """Ends a forward pass, with the tokens that it had come to."""


def images_at_once(tokens: int, compute: Compute) -> int:
    """Of images with so many tokens, as many as keep a GPU busy or fit a CPU's cache."""
    return max(4, (2**16 if compute.device.type == "cuda" else 2**11) // tokens)


def lower_tokens(model: Model, images: Tensor, top: int, compute: Compute) -> Tensor:
    """Images (N, H, W, 3) to the tokens (N, T, C) that enter the last `top` blocks."""

    def stop(block: nn.Module, inputs: tuple[Any, ...]) -> None:
        raise _Reached(inputs[0])

    with list(blocks(model.built(compute)))[-top].register_forward_pre_hook(stop):
        try:
            model.features(images, compute)
        except _Reached as reached:
            return reached.args[0]
    raise ValueError("The backbone does not run its blocks.")


@contextmanager
def _only_top(backbone: nn.Module, top: int) -> Iterator[nn.Module]:
    """Takes the frozen blocks out of the backbone's list for a while. Yields the first of those that are left."""
    first = list(blocks(backbone))[-top]
    name, stack = next((name, module) for name, module in backbone.named_modules() if first in module.children())
    backbone.set_submodule(name, stack[-top:])
    try:
        yield first
    finally:
        backbone.set_submodule(name, stack)


def top_features(model: Model, tokens: Tensor, top: int, compute: Compute) -> Tensor:
    """Tokens (N, T, C) to backbone features (N, width).

    The backbone runs on one blank image, whose tokens are swapped for these. So its own code gives the blocks their
    other arguments, and pools their output.
    """
    size = model.config.framing.size
    blank = torch.zeros(1, size, size, 3, device=tokens.device)

    def swap(block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return tokens.float(), *inputs[1:]

    with _only_top(model.built(compute), top) as first, first.register_forward_pre_hook(swap):
        return model.features(blank, compute)


@torch.no_grad()
def token_shape(model: Model, top: int) -> tuple[int, int] | None:
    """(T, C) of an image, if the two parts give what the whole does. Those of a ResNet or a Swin do not."""
    size = model.config.framing.size
    images = 255 * torch.rand(2, size, size, 3, generator=torch.Generator().manual_seed(0))
    exact = Compute(images.device)
    with suppress(Exception):  # A backbone that is built otherwise fails in its own way.
        tokens = lower_tokens(model.eval(), images, top, exact)
        in_parts = top_features(model, tokens, top, exact)
        if tokens.ndim == 3 and torch.allclose(in_parts, model.features(images, exact), rtol=1e-3, atol=1e-4):
            return tokens.shape[1], tokens.shape[2]
    return None
