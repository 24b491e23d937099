"""The further pictures that some inbox protocols need: recompressed twins, another lamp, and strays."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from pipeline.errors import PcocError
from pipeline.evaluation.benchmark.images import Images
from pipeline.evaluation.inbox_protocols import STRAYS
from pipeline.images.decoding import decode
from pipeline.store.store import Store

NEED_PICTURES = ("twins", "shifted", "strays")


def _saved(picture: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, quality=85)
    return file.getvalue()


def _shifted(picture: Image.Image) -> Image.Image:
    """Under a dimmer and warmer lamp, with a scale bar burnt in."""
    lit = Image.fromarray((np.asarray(picture) * (0.9, 0.8, 0.65)).astype(np.uint8))
    width, height = picture.size
    ImageDraw.Draw(lit).rectangle((0.6 * width, 0.84 * height, 0.85 * width, 0.87 * height), "red")
    return lit


def _rubbish(number: int) -> Image.Image:
    """A blank frame, or coloured noise of some grain."""
    rng = np.random.default_rng(number)
    return Image.fromarray(rng.integers(256, size=(2 ** (number % 8),) * 2 + (3,), dtype=np.uint8)).resize((128, 128))


def pictures(oddity: str, images: Images, strays: Store | None) -> Iterator[bytes]:
    """In the order of the rows that follow the images' own."""
    if oddity != "strays":
        everything = images.classes.rows()
        for rows in np.array_split(everything, -(-len(everything) // 256)):
            for _, file in sorted(images.store.read(images.split, rows)):
                yield _saved(decode(file), "JPEG") if oddity == "twins" else _saved(_shifted(decode(file)), "PNG")
    elif strays:
        split = max(strays.manifest.splits, key=lambda name: strays.classes(name).counts.sum())
        count = strays.classes(split).counts.sum()
        if count < STRAYS:
            raise PcocError(f"--strays needs {STRAYS} images in one split, and has {count}.")
        yield from (file for _, file in strays.read(split, np.arange(STRAYS) * count // STRAYS))
    else:
        yield from (_saved(_rubbish(number), "PNG") for number in range(STRAYS))
