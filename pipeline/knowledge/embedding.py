"""Embeds a source's images for a recogniser. An unreadable one stops no other."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np
from PIL import Image

from pipeline.console import progress, warn
from pipeline.errors import PcocError
from pipeline.images.copies import THUMBNAIL
from pipeline.images.decoding import Content, UnreadableImage, decode
from pipeline.knowledge.examples import Examples
from pipeline.model.embedder import Embedded, Embedder
from pipeline.sources.items import Item, box_text

FRAMING_SAMPLE = 32
Results = Iterator[tuple[Item, Embedded | UnreadableImage]]


def framing_sample(contents: Iterable[Content | UnreadableImage]) -> Iterator[Image.Image]:
    """The readable ones among the first few, to choose a framing by."""
    for content in islice(contents, FRAMING_SAMPLE):
        if not isinstance(content, UnreadableImage):
            with suppress(UnreadableImage):
                yield decode(content, THUMBNAIL)


def embed_items(embedder: Embedder, items: Iterable[Item], taught: Examples, quick: bool = False) -> Results:
    """Taught images are not embedded again. A copy from another recogniser stands for its original.

    `quick` is for images that will not be taught: see `Embedder.pictures`.
    """
    waiting = deque[Item]()
    by_pixels = taught.by_pixels

    def contents() -> Iterator[Content | UnreadableImage]:
        for item in items:
            waiting.append(item)
            yield item.content

    def known(pixels: str) -> np.ndarray | None:
        return by_pixels[pixels].features if pixels in by_pixels else None

    for found in embedder.pictures(contents(), known, quick):
        item = waiting.popleft()
        if item.facts.content and isinstance(found, Embedded):
            found = replace(found, content=item.facts.content)
        yield item, found


def readable(results: Results, total: int) -> Iterator[tuple[Item, Embedded]]:
    """Shows progress, and names each unreadable file. It fails only if there is no other."""
    failed = 0
    for item, found in progress(results, total, "Embedded"):
        if isinstance(found, UnreadableImage):
            box = f" [{box_text(item.box)}]" if item.box else ""
            warn(f"Cannot read {item.name}{box}: {found}.")
            failed += 1
        else:
            yield item, found
    if failed == total:
        raise PcocError("None of the images can be read.")
    if failed:
        warn(f"Left out {failed:,} of {total:,} files.")


def all_readable(results: Results) -> Iterator[tuple[Item, Embedded]]:
    for item, found in results:
        if isinstance(found, UnreadableImage):
            raise PcocError(f"Cannot read {item.name or 'an image'}: {found}.")
        yield item, found
