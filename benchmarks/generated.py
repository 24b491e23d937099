"""Stand-ins for images and features, for the benchmarks in which only their number and size matter."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn

from pipeline import Recognizer
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded
from pipeline.model.network import create_model
from pipeline.model.settings import EncoderSettings, InferenceSettings

DINO = "hf:facebook/dinov2-small"
WIDTH = 384
CLASSES = 100
TAUGHT = np.repeat(np.arange(0, CLASSES, 2), 5)  # Five images of every other class.


class Projection(nn.Sequential):
    """A backbone that costs next to nothing, and is as wide as DINOv2-small."""

    def __init__(self) -> None:
        super().__init__(nn.Flatten(), nn.Linear(3 * 16 * 16, WIDTH))


def cheap_recognizer() -> Recognizer:
    model = create_model(EncoderSettings(backbone=f"{__name__}:Projection", image_size=16, framing="crop"))
    return Recognizer.knowing(Knowledge.blank(model), InferenceSettings())


def long_tail(count: int) -> np.ndarray:
    """Labels by Zipf's law."""
    share = 1 / np.arange(1, CLASSES + 1)
    return np.random.default_rng(0).choice(CLASSES, count, p=share / share.sum())


def vectors(labels: np.ndarray, seed: int) -> np.ndarray:
    """Classes that each spread along a few directions of their own, as real ones do."""
    shapes = np.random.default_rng(0)
    rng = np.random.default_rng(seed)
    rows = 0.5 * rng.standard_normal((len(labels), WIDTH), np.float32)
    for k in range(CLASSES):
        mean = shapes.normal(size=WIDTH)
        axes = 0.3 * shapes.normal(size=(12, WIDTH))
        rows[labels == k] += mean + rng.normal(size=((labels == k).sum(), 12)) @ axes
    return rows


def features(labels: np.ndarray, seed: int) -> list[Embedded]:
    return [Embedded(f"{seed:016x}{i:016x}", row) for i, row in enumerate(vectors(labels, seed))]


def tiles(labels: Iterable[int], seed: int) -> list[Image.Image]:
    """A pattern of 16 px for each class, under noise."""
    patterns = np.random.default_rng(0).uniform(60, 200, (CLASSES, 16, 16, 3))
    rng = np.random.default_rng(seed)
    return [
        Image.fromarray((patterns[k] + rng.normal(0, 40, (16, 16, 3))).clip(0, 255).astype("uint8")) for k in labels
    ]


def write_photos(folder: Path, count: int, size: tuple[int, int] = (500, 375)) -> list[Path]:
    """Distinct JPEG files with grain, so that they are about as large as a camera's."""
    rng = np.random.default_rng(0)
    width, height = size
    grain = rng.integers(24, size=(height, width, 1), dtype=np.uint8)
    folder.mkdir(parents=True)
    for i in range(count):
        scene = Image.fromarray(rng.integers(232, size=(9, 12, 3), dtype=np.uint8)).resize(size)
        Image.fromarray(np.asarray(scene).clip(max=231) + grain).save(folder / f"{i:06}.jpg", quality=90)
    return sorted(folder.iterdir())


def taught_on_photos(recognizer: Recognizer, photos: list[Path]) -> Recognizer:
    """The first 50 are dealt to ten classes."""
    recognizer.teach(photos[:50], [f"class {i % 10}" for i in range(50)])
    recognizer.calibrate()
    return recognizer


def taught_on_tiles() -> Recognizer:
    recognizer = cheap_recognizer()
    recognizer.teach(tiles(TAUGHT, 1), list(map(str, TAUGHT)))
    recognizer.calibrate()
    return recognizer
