"""How a picture is cut into tiles. That sets the scale at which it is seen, which must be that of the good parts."""

import math
from collections.abc import Collection
from typing import NamedTuple

TILE = 512  # The usual side of a tile in the picture's own pixels, so that ten of them are half a patch.
MAX_TILES = 64
ALIKE = 1.5  # A good part that is more times as large or as small as all others is another product.
Size = tuple[int, int]


class Tiling(NamedTuple):
    width: int
    height: int
    across: int
    down: int

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def tiles(self) -> int:
        return self.across * self.down


def _covering(size: Size, tile: tuple[float, float], slack: float) -> Tiling:
    """Tiles of about this size, which cover the picture exactly. Up to `slack` of a tile is shared among the others."""
    counts = (max(1, math.ceil(length / side - slack)) for length, side in zip(size, tile, strict=True))
    found = Tiling(*size, *counts)
    return found if found.tiles <= MAX_TILES else _covering(size, (1.1 * tile[0], 1.1 * tile[1]), slack)


def own_tiling(size: Size) -> Tiling:
    side = min(*size, TILE)
    return _covering(size, (side, side), 0.25)


def _times_apart(size: Size, other: Size) -> float:
    return max(max(mine / theirs, theirs / mine) for mine, theirs in zip(size, other, strict=True))


def _nearest(size: Size, taught: Collection[Tiling]) -> Tiling:
    return min(sorted(taught), key=lambda tiling: _times_apart(size, tiling.size))


def tilings_like(size: Size, taught: Collection[Tiling]) -> list[Tiling]:
    """A picture of another size shows the same view in other pixels, or else another view in the same pixels.

    The list has a tiling for each case, or one for both.
    """
    if not taught:
        return [own_tiling(size)]
    like = _nearest(size, taught)
    zooms = (min(size) / min(like.size), 1)
    tiles = ((zoom * like.width / like.across, zoom * like.height / like.down) for zoom in zooms)
    return list(dict.fromkeys(_covering(size, tile, 0.5) for tile in tiles))


def tiling_of_good(size: Size, taught: Collection[Tiling]) -> Tiling:
    alike = [tiling for tiling in taught if _times_apart(size, tiling.size) <= ALIKE]
    return tilings_like(size, alike)[0]
