"""From pictures to the features of their patches. All of a picture is seen, and a large one in tiles."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, normalize, pad

from pipeline.errors import PcocError
from pipeline.inspection.tiling import Tiling
from pipeline.model.network import Model
from pipeline.model.runner import Runner

DEPTHS = (0.25, 0.5, 0.75)  # Shares of the backbone's. Early blocks see edges, and late ones structure.
CLOSE_DEPTHS = (0.75, 1)
SIDE = 336  # A tile, as the backbone sees it.
CELL = 14  # A patch, in those pixels.
CLOSE = 5  # The side of a close-up, in patches.
AT_ONCE = 8  # Tiles.
_sides = WeakKeyDictionary[Model, int]()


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


def _tiles(picture: Image.Image, tiling: Tiling, side: int) -> np.ndarray:
    pixels = np.asarray(picture.resize((tiling.across * side, tiling.down * side), Image.Resampling.BICUBIC))
    return pixels.reshape(tiling.down, side, tiling.across, side, 3).swapaxes(1, 2).reshape(-1, side, side, 3)


def _of_tiles(runner: Runner, tiles: np.ndarray, width: int) -> Tensor:
    """(N, cells, cells, depths, D)."""
    cells = max(tiles.shape[1] // CELL, 4)
    maps = runner.maps(tiles, DEPTHS)
    width = max(width, *(layer.shape[-1] for layer in maps))
    layers = []
    for layer in maps:
        if layer.shape[1] != cells:
            mode = "area" if layer.shape[1] > cells else "bilinear"
            layer = interpolate(layer.permute(0, 3, 1, 2), (cells, cells), mode=mode).permute(0, 2, 3, 1)
        layers.append(pad(normalize(layer, dim=-1), (0, width - layer.shape[-1])))
    return torch.stack(layers, 3)


def patches(runner: Runner, pictures: Sequence[tuple[Image.Image, Tiling]], width: int) -> Iterator[Tensor]:
    """For each picture, (rows, columns, depths, D): unit vectors, which zeros fill up to at least `width`."""
    tiles = np.concatenate([_tiles(*pair, _side(runner)) for pair in pictures])
    found = torch.cat([_of_tiles(runner, tiles[at : at + AT_ONCE], width) for at in range(0, len(tiles), AT_ONCE)])
    tilings = [tiling for _, tiling in pictures]
    for own, tiling in zip(found.split([tiling.tiles for tiling in tilings]), tilings, strict=True):
        yield own.unflatten(0, (tiling.down, tiling.across)).transpose(1, 2).flatten(2, 3).flatten(0, 1)


def close_square(runner: Runner, picture: Image.Image, peak: np.ndarray, columns: int) -> np.ndarray:
    """What lies around a place, enlarged."""
    side = min(CLOSE * picture.width / columns, *picture.size)
    pixels = 6 * CELL if _side(runner) == SIDE else _side(runner)
    left, top = np.clip(peak * picture.size - side / 2, 0, np.subtract(picture.size, side))
    box = left, top, min(left + side, picture.width), min(top + side, picture.height)
    return np.asarray(picture.resize((pixels, pixels), Image.Resampling.BICUBIC, box))


def close_looks(runner: Runner, squares: Sequence[np.ndarray]) -> list[Tensor]:
    """A vector of each. It is the mean over four turns, since a defect has no upright."""
    if not squares:
        return []
    turned = np.stack([np.rot90(square, turns) for square in squares for turns in range(4)])
    found = []
    for layer in runner.maps(turned, CLOSE_DEPTHS):
        size = layer.shape[1]
        middle = slice(size // 6, size - size // 6)
        means = normalize(layer[:, middle, middle], dim=-1).unflatten(0, (-1, 4)).mean((1, 2, 3))
        found.append(normalize(means))
    return [vector.clone() for vector in normalize(torch.cat(found, 1))]
