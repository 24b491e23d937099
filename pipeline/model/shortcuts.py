"""Faster and closer ways for a CPU to run a frozen backbone in bf16, whichever library it comes from."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pipeline.model.compute import cpu_has


class Shortcuts(TorchFunctionMode):
    """Use it inside autocast, and only while the weights do not change."""

    def __init__(self) -> None:
        super().__init__()
        self._weights: dict[Tensor, Tensor] = {}
        self._swaps: dict[Callable[..., Any], Callable[..., Any]] = {
            functional.linear: self._linear,
            functional.conv2d: _conv,
        }
        if not cpu_has("amx_tile"):  # With AMX, torch's own attention has a fast bf16 kernel.
            self._swaps[functional.scaled_dot_product_attention] = _attention

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._swaps.get(func, func)(*args, **(kwargs or {}))

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Autocast would convert the weights again for every batch."""
        if isinstance(weight, nn.Parameter) and weight not in self._weights:
            self._weights[weight] = weight.bfloat16()
        return functional.linear(input, self._weights.get(weight, weight), bias)


def _conv(input: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The layer that reads the pixels stays in float32. It is cheap, and gave a third of the rounding error."""
    with torch.autocast("cpu", enabled=weight.shape[1] != 3 or input.dtype != torch.float32):
        return functional.conv2d(input, weight, *args, **kwargs)


def _attention(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Two matrix products take under half the time of torch's fused kernel, which does not use the bf16 units."""
    special = (kwargs.get(name) for name in ("attn_mask", "dropout_p", "is_causal", "enable_gqa"))
    if args or any(isinstance(option, Tensor) or option for option in special):
        return functional.scaled_dot_product_attention(query, key, value, *args, **kwargs)
    # Centring the keys changes no softmax, and keeps the logits small enough for bf16.
    key = (key - key.mean(-2, keepdim=True)).contiguous()
    query = (query * (kwargs.get("scale") or query.shape[-1] ** -0.5)).contiguous()
    return (query @ key.transpose(-2, -1)).softmax(-1) @ value.contiguous()
