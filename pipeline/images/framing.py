"""Turns a picture of any shape into the square that an encoder takes."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from pipeline.schema import Framing, FramingMode


def frame(image: Image.Image, framing: Framing) -> np.ndarray:
    """An RGB picture to (size, size, 3) in uint8."""
    size = framing.size
    resampling = Image.Resampling[framing.interpolation.upper()]
    if framing.mode == "whole":
        width, height = (max(1, round(size * side / max(image.size))) for side in image.size)
        return _padded(np.asarray(image.resize((width, height), resampling)), size)
    kept = [framing.crop_fraction * (side if framing.mode == "squash" else min(image.size)) for side in image.size]
    left = (image.width - kept[0]) / 2
    top = (image.height - kept[1]) / 2
    box = (left, top, min(left + kept[0], image.width), min(top + kept[1], image.height))
    return np.asarray(image.resize((size, size), resampling, box))


def _padded(pixels: np.ndarray, size: int) -> np.ndarray:
    """Centres the pixels on the median colour of their outermost rows and columns."""
    square = np.full((size, size, 3), np.median(_edge(pixels), axis=0).round(), np.uint8)
    height, width = pixels.shape[:2]
    top = (size - height) // 2
    left = (size - width) // 2
    square[top : top + height, left : left + width] = pixels
    return square


def _edge(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _is_cut_out(image: Image.Image) -> bool:
    edge = _edge(np.asarray(image))
    plain = (np.abs(edge - np.median(edge, axis=0)).max(1) <= 6).mean() >= 0.8
    return bool(plain) or max(image.size) > 2 * min(image.size)


def suitable_mode(sample: Iterable[Image.Image]) -> FramingMode | None:
    """whole if most pictures have a plain edge or are very long: such an object fills its picture to the ends.

    The subject of an ordinary photo is central, and a crop shows it larger. None if there are no pictures.
    """
    cut_out = list(map(_is_cut_out, sample))
    return None if not cut_out else "whole" if np.mean(cut_out) > 0.5 else "crop"
