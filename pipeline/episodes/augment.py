"""Draws each image's augmentation as numbers. `warp` applies them on the training device."""

import numpy as np

from pipeline.episodes.settings import Augmentation

TURNS = 8  # Four quarter turns, each mirrored or not.
_LUMA = np.array([0.299, 0.587, 0.114])


def _rotations(angles: np.ndarray) -> np.ndarray:
    cos = np.cos(angles)
    sin = np.sin(angles)
    return np.stack([cos, -sin, sin, cos], -1).reshape(-1, 2, 2)


def draw_augmentation(
    rng: np.random.Generator, kind: Augmentation, count: int, turns: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """`geometry` (N, 2, 3) maps output to input coordinates in [-1, 1]; `colour` (N, 4, 3) maps (r, g, b, 1)."""
    if kind == "none" and turns is None:
        return {}
    drawn = {}
    linear = np.tile(np.eye(2), (count, 1, 1))
    shift = np.zeros((count, 2))
    if kind == "photos":
        area = rng.uniform(0.45, 1, (count, 1))
        aspect = np.exp(rng.uniform(-0.15, 0.15, (count, 1)) * [1, -1])
        sides = np.minimum(np.sqrt(area) * aspect, 1)
        shift = (1 - sides) * rng.uniform(-1, 1, (count, 2))
        if turns is None:
            sides[:, 0] *= rng.choice([-1, 1], count)
        linear = linear * sides[:, None]
        brightness, contrast, saturation = rng.uniform(0.7, 1.3, (3, count, 1, 1))
        mix = brightness * contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA[:, None])
        offset = np.broadcast_to(brightness * (1 - contrast) * 115, (count, 1, 3))
        drawn["colour"] = np.concatenate([mix, offset], 1).astype(np.float32)
    elif kind == "glyphs":
        linear = _rotations(rng.uniform(-0.15, 0.15, count)) @ (linear + rng.uniform(-0.12, 0.12, (count, 2, 2)))
        shift = rng.uniform(-0.12, 0.12, (count, 2))
    elif kind == "rotations":
        linear = _rotations(rng.uniform(-np.pi, np.pi, count)) * np.exp(rng.uniform(-0.1, 0.1, (count, 1, 1)))
        linear[:, :, 0] *= rng.choice([-1, 1], (count, 1))
        shift = rng.uniform(-0.06, 0.06, (count, 2))
    if turns is not None:
        linear = linear @ _rotations(turns % 4 * np.pi / 2).round()
        linear[turns >= 4, :, 0] *= -1
    drawn["geometry"] = np.concatenate([linear, shift[..., None]], -1).astype(np.float32)
    return drawn
