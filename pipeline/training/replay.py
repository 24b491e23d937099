"""Gradient caching: chunks are embedded without a graph, and replayed one at a time in the backward pass.

`torch.utils.checkpoint` would keep every chunk's graph. Its small nodes split the freed heap, so that a CPU worker's
memory grows with the number of chunks. Its reentrant form keeps none, but DistributedDataParallel refuses that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

Chunk = Callable[[], Tensor]
BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm


def batch_norms(module: nn.Module) -> list[BatchNorm]:
    return [m for m in module.modules() if isinstance(m, BatchNorm)]


def replayed(chunks: Sequence[Chunk], backbone: nn.Module, device: torch.device) -> Tensor:
    """The chunks' outputs, joined, and differentiable in the backbone's parameters."""
    return _Replay.apply(chunks, backbone, device, *(p for p in backbone.parameters() if p.requires_grad))


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, chunks: Sequence[Chunk], backbone: nn.Module, device: torch.device, *free: Tensor) -> Tensor:
        ctx.chunks = chunks
        ctx.backbone = backbone
        ctx.free = free
        ctx.cpu_state = torch.get_rng_state()
        ctx.gpu_states = {device: torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
        outputs = [chunk() for chunk in chunks]
        ctx.sizes = [len(output) for output in outputs]
        return torch.cat(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        totals = [torch.zeros_like(parameter) for parameter in ctx.free]
        with torch.enable_grad(), _uncounted(ctx.backbone), torch.random.fork_rng(list(ctx.gpu_states)):
            torch.set_rng_state(ctx.cpu_state)  # Dropout draws what it drew in the first pass.
            for device, state in ctx.gpu_states.items():
                torch.cuda.set_rng_state(state, device)
            for chunk, gradient in zip(ctx.chunks, gradients[0].split(ctx.sizes), strict=True):
                parts = torch.autograd.grad(chunk(), ctx.free, gradient, materialize_grads=True)
                for total, part in zip(totals, parts, strict=True):
                    total.add_(part)
        return None, None, None, *totals


@contextmanager
def _uncounted(backbone: nn.Module) -> Iterator[None]:
    """The first pass has already counted these images in BatchNorm's running statistics."""
    norms = [(m, m.momentum, m.num_batches_tracked) for m in batch_norms(backbone)]
    for norm, _, _ in norms:
        norm.momentum = 0.0
        norm.num_batches_tracked = None
    try:
        yield
    finally:
        for norm, momentum, count in norms:
            norm.momentum = momentum
            norm.num_batches_tracked = count
