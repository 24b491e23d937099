"""Finds a backbone's repeated blocks, so that only the last few need train."""

from collections.abc import Iterator

from torch import nn

from pipeline.errors import PcocError


def blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost modules that stand in a list and hold layers: a ResNet-18's 8, or a ViT-S's 12."""
    for child in module.children():
        if isinstance(module, nn.Sequential | nn.ModuleList) and any(True for _ in child.children()):
            yield child
        else:
            yield from blocks(child)


def freeze_before(backbone: nn.Module, last: int) -> None:
    """Leaves only the `last` blocks, and whatever follows them, to be trained."""
    found = [parameters for block in blocks(backbone) if (parameters := list(block.parameters()))]
    if last > len(found):
        raise PcocError(f"--train-blocks {last} is more than the {len(found)} blocks of this backbone.")
    for parameter in backbone.parameters():
        if parameter is found[-last][0]:
            return
        parameter.requires_grad_(False)
