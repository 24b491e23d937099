"""Brings images of more than 8 bits down to 8. Cameras and microscopes seldom fill the range of their files."""

import io
import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from PIL import Image, ImageFile

from pipeline.schema import Levels

SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
ROOM = 0.25  # Of the range of the first images, at each end, for later ones that go beyond it.
_NO_DATA = (-9999, -99999, -32767, -32768)  # As maps and elevation models mark it, besides a float's extremes.
_NO_DATA_TAG = 42113  # GDAL's.
_SIXTEEN = re.compile(r"(RGB[AX]?);16([BLN])")


def measured(image: Image.Image) -> np.ndarray:
    """The values of a grey image of more than 8 bits, with NaN where it has no data."""
    values = np.array(image, np.float32)
    marks = list(map(float, _NO_DATA))
    with suppress(ValueError):
        marks.append(float(getattr(image, "tag_v2", {}).get(_NO_DATA_TAG, "")))
    values[np.isin(values, marks) | (np.abs(values) > 1e30)] = np.nan
    return values


def spread(values: np.ndarray) -> Levels | None:
    """The lowest and the highest, leaving aside the outermost 0.1% at each end."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return None
    low = float(np.quantile(finite, 0.001, method="higher"))
    high = float(np.quantile(finite, 0.999, method="lower"))
    if low >= high:  # All that there is to see lies in those outermost values.
        return float(finite.min()), float(finite.max())
    return low, high


def _levels(low: float, high: float, room: float) -> Levels:
    """White is the smallest of `SCALES` that holds the values.

    If they span less than a quarter of that scale, or fit none, they are stretched from black to white instead.
    """
    white = next((scale for scale in SCALES if -0.05 * scale <= low and high <= 1.05 * scale), None)
    if white and (high - low >= white / 4 or high == low):
        return 0, white
    return low - room * (high - low), high + room * (high - low)


def common_levels(spreads: Iterable[Levels]) -> Levels:
    """One scale for all of these images, so that a warmer or brighter one stays so."""
    lows, highs = zip(*spreads, strict=True)
    return _levels(min(lows), max(highs), ROOM)


def to_eight_bits(values: np.ndarray, levels: Levels | None) -> np.ndarray:
    """Without `levels`, on a scale of their own."""
    if not levels:
        low, high = spread(values) or (0, 0)
        levels = _levels(low, high, room=0)
    black, white = levels
    scaled = (values.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Of an image that is opened and not yet loaded."""
    return bool(image.tile) and all(_SIXTEEN.fullmatch(_raw_mode(tile)) for tile in image.tile)


def colour_values(image: ImageFile.ImageFile, content: bytes) -> np.ndarray:
    """Pillow keeps only the high bytes of 16-bit colour. Reading it again in the other byte order gives the low."""

    def swapped(tile: ImageFile._Tile) -> ImageFile._Tile:
        mode = _raw_mode(tile)
        mode = mode[:-1] + ("L" if mode.endswith("B") else "B")
        return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)

    with Image.open(io.BytesIO(content), formats=[str(image.format)]) as again:
        again.tile = [swapped(tile) for tile in again.tile]
        return np.asarray(image)[..., :3].astype(np.uint16) << 8 | np.asarray(again)[..., :3]


def deep_colour(image: ImageFile.ImageFile, content: bytes, levels: Levels | None) -> Image.Image:
    colours = to_eight_bits(colour_values(image, content), levels)
    pixels = np.array(image)
    pixels[..., :3] = colours
    return Image.fromarray(pixels)
