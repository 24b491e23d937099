"""What the served head's networks are made of."""

from torch import nn


def mlp(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, outputs))


def silent(layer: nn.Module) -> nn.Module:
    """A correction starts at zero, so an untrained head is the paper's."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def inbox_weight(images: int) -> float:
    """An inbox of one says nothing, and each image adds a little."""
    return (images - 1) / (images + 7)
