"""Backbones that train from scratch. Each maps images (N, 3, H, W) to features (N, ...)."""

import torch
from torch import Tensor, nn

from pipeline.plugins import own_instance


def _conv(inputs: int, outputs: int, kernel: int = 3) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False), nn.BatchNorm2d(outputs)]


class Conv4(nn.Module):
    """Four blocks of 64 channels, averaged over the whole map and, where it has one, over its centre."""

    def __init__(self, size: int = 84) -> None:
        """`size` is that of the model's input. Smaller training crops then give as many features."""
        super().__init__()
        self.with_centre = size // 16 > 2
        # Pooling before the ReLU is the same function on a quarter of the values.
        self.blocks = nn.Sequential(
            *(nn.Sequential(*_conv(width, 64), nn.MaxPool2d(2), nn.ReLU()) for width in (3, 64, 64, 64))
        )

    def forward(self, images: Tensor) -> Tensor:
        maps = self.blocks(images).float()
        regions = [maps, maps[:, :, 1:-1, 1:-1] if maps.shape[-1] > 2 else maps][: 1 + self.with_centre]
        # The root makes rectified activations closer to Gaussian.
        return (torch.cat([region.mean((2, 3)) for region in regions], 1) + 0.01).sqrt()


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_conv(inputs, outputs),
            nn.LeakyReLU(0.1, inplace=True),
            *_conv(outputs, outputs),
            nn.LeakyReLU(0.1, inplace=True),
            *_conv(outputs, outputs),
        )
        self.shortcut = nn.Sequential(*_conv(inputs, outputs, 1))

    def forward(self, images: Tensor) -> Tensor:
        return nn.functional.leaky_relu(torch.max_pool2d(self.body(images) + self.shortcut(images), 2), 0.1)


class ResNet12(nn.Module):
    """Four residual blocks of 64, 160, 320 and 640 channels."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(_Residual(3, 64), _Residual(64, 160), _Residual(160, 320), _Residual(320, 640))

    def forward(self, images: Tensor) -> Tensor:
        return self.blocks(images).float().mean((2, 3))


def build(name: str, size: int) -> nn.Module:
    if name == "conv4":
        return Conv4(size)
    if name == "resnet12":
        return ResNet12()
    if name == "resnet18":
        from torchvision.models import resnet18  # Takes a second or two to import.

        network = resnet18()
        network.fc = nn.Identity()
        return network
    return own_instance(name, "backbone", nn.Module)
