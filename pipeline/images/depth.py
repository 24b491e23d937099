"""Brings images of more than 8 bits down to 8. Cameras and microscopes seldom fill the range of their files."""

import io
import re

import numpy as np
from PIL import Image, ImageFile

SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_SIXTEEN = re.compile(r"(RGB[AX]?);16([BLN])")


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """White is the smallest of `SCALES` that holds the values, leaving aside the outermost 0.1% at each end.

    If they span less than a quarter of that scale, or fit none, they are stretched from black to white instead.
    """
    finite = values[np.isfinite(values)]
    if not finite.size:
        return np.zeros(values.shape, np.uint8)
    low = float(np.quantile(finite, 0.001, method="higher"))
    high = float(np.quantile(finite, 0.999, method="lower"))
    if low >= high:  # All that there is to see lies in those outermost values.
        low = float(finite.min())
        high = float(finite.max())
    white = next((scale for scale in SCALES if -0.05 * scale <= low and high <= 1.05 * scale), None)
    if white and (high - low >= white / 4 or high == low):
        low = 0
        high = white
    scaled = (values.astype(np.float32) - low) * (255 / ((high - low) or 1))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


def _raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Of an image that is opened and not yet loaded."""
    return bool(image.tile) and all(_SIXTEEN.fullmatch(_raw_mode(tile)) for tile in image.tile)


def deep_colour(image: ImageFile.ImageFile, content: bytes) -> Image.Image:
    """Pillow keeps only the high bytes of 16-bit colour. Reading it again in the other byte order gives the low."""

    def swapped(tile: ImageFile._Tile) -> ImageFile._Tile:
        mode = _raw_mode(tile)
        mode = mode[:-1] + ("L" if mode.endswith("B") else "B")
        return tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)

    with Image.open(io.BytesIO(content), formats=[str(image.format)]) as again:
        again.tile = [swapped(tile) for tile in again.tile]
        pixels = np.array(image)
        low = np.asarray(again)
    pixels[..., :3] = to_eight_bits(pixels[..., :3].astype(np.uint16) << 8 | low[..., :3])
    return Image.fromarray(pixels)
