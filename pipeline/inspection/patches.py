"""From a picture to the features of its patches. All of it is seen, and a large one in tiles."""

import math
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, normalize, pad

from pipeline.errors import PcocError
from pipeline.model.network import Model
from pipeline.model.runner import Runner

DEPTHS = (0.25, 0.5, 0.75, 1)  # Shares of the backbone's. Early blocks see edges, and late ones structure.
SIDE = 336  # A tile, as the backbone sees it.
CELL = 14  # A patch, in those pixels.
TILE = 512  # The usual side of a tile in the picture's own pixels, so that ten of them are half a patch.
MAX_TILES = 64
CLOSE = 5  # The side of a close-up, in patches.
_sides = WeakKeyDictionary[Model, int]()


def tiles(size: tuple[int, int]) -> tuple[int, int]:
    """Across and down. They are nearly square, and cover the picture exactly."""
    side = float(min(*size, TILE))
    while math.prod(counts := [max(1, math.ceil(length / side - 0.25)) for length in size]) > MAX_TILES:
        side *= 1.1
    return counts[0], counts[1]


def _side(runner: Runner) -> int:
    """Some backbones take only the size that they were made for."""
    model = runner.model
    if model not in _sides:
        try:
            runner.maps(np.zeros((1, SIDE, SIDE, 3), np.uint8), DEPTHS)
            _sides[model] = SIDE
        except PcocError:
            raise
        except (AssertionError, RuntimeError, ValueError):
            _sides[model] = model.config.framing.size
    return _sides[model]


def patches(runner: Runner, picture: Image.Image) -> Tensor:
    """(rows, columns, depths, D): unit vectors. Those of a narrower block end in zeros."""
    across, down = tiles(picture.size)
    side = _side(runner)
    pixels = np.asarray(picture.resize((across * side, down * side), Image.Resampling.BICUBIC))
    batch = pixels.reshape(down, side, across, side, 3).transpose(0, 2, 1, 3, 4).reshape(-1, side, side, 3).copy()
    found = []
    cells = max(side // CELL, 4)
    for start in range(0, len(batch), 4):
        maps = (m.permute(0, 3, 1, 2) for m in runner.maps(batch[start : start + 4], DEPTHS))
        layers = [interpolate(m, (cells, cells), mode="area" if m.shape[2] >= cells else "bilinear") for m in maps]
        width = max(layer.shape[1] for layer in layers)
        found.append(torch.stack([pad(normalize(m), (0, 0, 0, 0, 0, width - m.shape[1])) for m in layers], 1))
    grid = torch.cat(found).unflatten(0, (down, across)).permute(0, 4, 1, 5, 2, 3)
    return grid.reshape(down * cells, across * cells, -1, width)


def close_look(runner: Runner, picture: Image.Image, peak: np.ndarray, columns: int) -> Tensor:
    """(D,): what lies around a place, enlarged. It is the mean over four turns, since a defect has no upright."""
    side = min(CLOSE * picture.width / columns, *picture.size)
    pixels = 6 * CELL if _side(runner) == SIDE else _side(runner)
    left, top = np.clip(peak * picture.size - side / 2, 0, np.subtract(picture.size, side))
    box = left, top, min(left + side, picture.width), min(top + side, picture.height)
    square = np.asarray(picture.resize((pixels, pixels), Image.Resampling.BICUBIC, box))
    found = []
    for layer in runner.maps(np.stack([np.rot90(square, turns) for turns in range(4)]), DEPTHS[-2:]):
        edge = layer.shape[1] // 6
        size = layer.shape[1]
        found.append(
            normalize(normalize(layer, dim=-1)[:, edge : size - edge, edge : size - edge].mean((0, 1, 2)), dim=0)
        )
    return normalize(torch.cat(found), dim=0)
