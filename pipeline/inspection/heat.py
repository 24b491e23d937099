"""Where a defect is: the heat map, the box around its worst region, and pictures of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageDraw

from pipeline.images.decoding import Box

FINER = 3  # Cells of a heat map a patch, each way.


@dataclass(frozen=True, eq=False)
class Heat:
    values: np.ndarray  # (rows, columns) of patches.
    size: tuple[int, int]  # Of the whole upright image.
    seen: Box  # The part of it that the patches cover, which is less if it is trimmed.

    @cached_property
    def _smooth(self) -> np.ndarray:
        """A transformer uses single patches of the background as scratch space. A defect raises its neighbours too."""
        from scipy import ndimage

        return ndimage.gaussian_filter(self.values, 1, mode="nearest", radius=1)

    def _fine(self) -> np.ndarray:
        rows, columns = FINER * np.array(self.values.shape)
        return np.asarray(Image.fromarray(self._smooth).resize((columns, rows), Image.Resampling.BICUBIC)).clip(0)

    def peak(self) -> np.ndarray:
        """Across and down, as shares of what the patches cover."""
        fine = self._fine()
        return ((np.array(np.unravel_index(fine.argmax(), fine.shape)) + 0.5) / fine.shape)[::-1]

    def map(self) -> np.ndarray:
        fine = self._fine()
        left, top, right, bottom = self.seen
        rows, columns = fine.shape
        down = np.array([top, self.size[1] - bottom]) * rows / (bottom - top)
        across = np.array([left, self.size[0] - right]) * columns / (right - left)
        return np.pad(fine, np.rint([down, across]).astype(int))

    def box(self) -> Box:
        """Of the patches that join the worst one, and are at least 60% as far above the usual heat."""
        from scipy import ndimage

        heat = self._smooth
        left, top, right, bottom = self.seen
        regions = ndimage.label(heat >= 0.4 * np.median(heat) + 0.6 * heat.max() - 1e-7, np.ones((3, 3)))[0]
        down, across = ndimage.find_objects(regions)[regions.flat[heat.argmax()] - 1]
        x = (right - left) / heat.shape[1]
        y = (bottom - top) / heat.shape[0]
        corners = left + x * across.start, top + y * down.start, left + x * across.stop, top + y * down.stop
        return (*map(int, np.floor(corners[:2])), *map(int, np.ceil(np.round(corners[2:], 6))))  # type: ignore[return-value]


def overlay(picture: Image.Image, heat_map: np.ndarray, box: Box) -> Image.Image:
    """Tinted red from halfway between the usual heat and its peak. The defect itself stays visible."""
    usual = float(np.median(heat_map))
    peak = float(heat_map.max())
    strength = (2 * (heat_map - usual) / max(peak - usual, 1e-6) - 1).clip(0, 1)
    mask = Image.fromarray((115 * strength).astype(np.uint8)).resize(picture.size, Image.Resampling.BILINEAR)
    shown = Image.composite(Image.new("RGB", picture.size, (255, 40, 0)), picture, mask)
    width = max(1, round(max(min(picture.size) / 150, max(picture.size) / 700)))
    ImageDraw.Draw(shown).rectangle(
        np.add(box, [-width, -width, width, width]).tolist(), outline="#ffd400", width=width
    )
    return shown


def close_up(picture: Image.Image, box: Box) -> Image.Image:
    """A square around the box, with enough beside it to tell what the part should look like."""
    left, top, right, bottom = box
    side = round(min(max(1.6 * (right - left), 1.6 * (bottom - top), min(*picture.size, 512) / 3), *picture.size))
    x, y = np.clip(
        [(left + right - side) // 2, (top + bottom - side) // 2], 0, np.subtract(picture.size, side)
    ).tolist()
    return picture.crop((x, y, x + side, y + side))
