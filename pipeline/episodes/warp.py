"""Applies drawn augmentations to a batch, on whichever device holds it."""

import torch
from torch import Tensor


def warp(images: Tensor, geometry: Tensor | None, colour: Tensor | None, size: int) -> Tensor:
    """(N, H, W, 3) in uint8 to (N, size, size, 3), still 0 to 255. It draws nothing, so a replay repeats it."""
    if geometry is None:
        if size == images.shape[1]:
            return images
        geometry = torch.eye(2, 3, device=images.device).expand(len(images), 2, 3)
    count = len(images)
    planes = images.permute(0, 3, 1, 2).float()
    ticks = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    along_x, along_y, origin = geometry[:, None, None].unbind(-1)
    grid = (along_x * ticks[:, None] + origin) + along_y * ticks[:, None, None]
    moved = torch.nn.functional.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    if colour is not None:
        mixed = torch.baddbmm(colour[:, 3:].mT, colour[:, :3].mT, moved.flatten(2))
        moved = mixed.clamp_(0, 255).view(count, 3, size, size)
    return moved.permute(0, 2, 3, 1)
