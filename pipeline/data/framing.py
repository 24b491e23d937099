"""Turns a picture of any shape into the square that an encoder takes."""

import numpy as np
from PIL import Image

from pipeline.schema import Framing


def frame(image: Image.Image, framing: Framing) -> np.ndarray:
    """An RGB picture to (size, size, 3) in uint8."""
    size, resampling = framing.size, Image.Resampling[framing.interpolation.upper()]
    if framing.mode == "squash":
        return np.asarray(image.resize((size, size), resampling))
    if framing.mode == "whole":
        width, height = (max(1, round(size * side / max(image.size))) for side in image.size)
        return _padded(np.asarray(image.resize((width, height), resampling)), size)
    side = min(image.size) * framing.crop_fraction
    left, top = (image.width - side) / 2, (image.height - side) / 2
    box = (left, top, min(left + side, image.width), min(top + side, image.height))
    return np.asarray(image.resize((size, size), resampling, box))


def _padded(pixels: np.ndarray, size: int) -> np.ndarray:
    """Centres the pixels on the median colour of their outermost rows and columns."""
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = np.full((size, size, 3), np.median(edge, axis=0).round(), np.uint8)
    height, width = pixels.shape[:2]
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = pixels
    return square
