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
from pipeline.images.decoding import Content, UnreadableImage, decode, deep_spreads, uncut
from pipeline.knowledge.examples import NO_FEATURES, Examples
from pipeline.model.embedder import Embedded, Embedder
from pipeline.schema import Levels
from pipeline.sources.items import Item, box_text

FRAMING_SAMPLE = 32
READ_AHEAD = 2**29  # Bytes.
Results = Iterator[tuple[Item, Embedded | UnreadableImage]]


def framing_sample(contents: Iterable[Content | UnreadableImage]) -> Iterator[Image.Image]:
    """The readable ones among the first few, to choose a framing by."""
    for content in islice(contents, FRAMING_SAMPLE):
        if not isinstance(content, UnreadableImage):
            with suppress(UnreadableImage):
                yield decode(content, THUMBNAIL)


def first_spreads(items: Iterator[Item], pages: tuple[int, ...]) -> tuple[list[Item], list[Levels]]:
    """The items that it has read, and the ranges of those of more than 8 bits. If there are such, it reads on, since
    the first few are all of one class."""
    first = []
    spreads: list[Levels] = []
    held = 0
    for item in items:
        first.append(item)
        if not isinstance(item.content, UnreadableImage):
            content = uncut(item.content)
            spreads += deep_spreads(content, pages)
            held += len(content) if isinstance(content, bytes) else 4 * content.width * content.height
        if held > READ_AHEAD or (len(first) >= FRAMING_SAMPLE and not spreads):
            break
    return first, spreads


def embed_items(
    embedder: Embedder, items: Iterable[Item], taught: Examples, quick: bool = False, features: bool = True
) -> Results:
    """Taught images are not embedded again. A copy from another recogniser stands for its original.

    `quick` is for images that will not be taught: see `Embedder.pictures`. Without `features`, they get only ids.
    """
    waiting = deque[Item]()
    by_pixels = taught.by_pixels

    def contents() -> Iterator[Content | UnreadableImage]:
        for item in items:
            waiting.append(item)
            yield item.content

    def known(pixels: str) -> np.ndarray | None:
        if not features:
            return NO_FEATURES
        return by_pixels[pixels].features if pixels in by_pixels else None

    for found in embedder.pictures(contents(), known, quick):
        item = waiting.popleft()
        if item.facts.content and isinstance(found, Embedded):
            found = replace(found, content=item.facts.content)
        yield item, found


def reported(results: Results, total: int) -> Results:
    """Shows progress, and names each unreadable image. A damaged clip is named once, and not for each of its frames."""
    last = ""
    for item, found in progress(results, total, "Embedded"):
        if isinstance(found, UnreadableImage):
            box = f" [{box_text(item.box)}]" if item.box else ""
            message = f"Cannot read {item.name}{box}: {found}."
            if message != last:
                warn(message)
            last = message
        yield item, found


def readable(results: Results, total: int) -> Iterator[tuple[Item, Embedded]]:
    """As `reported`, without the unreadable ones. It fails only if there is no other."""
    failed = 0
    for item, found in reported(results, total):
        if isinstance(found, UnreadableImage):
            failed += 1
        else:
            yield item, found
    if failed == total > 0:
        raise PcocError("None of the images can be read.")
    if failed:
        warn(f"Left out {failed:,} of {total:,} images.")


def all_readable(results: Results) -> Iterator[tuple[Item, Embedded]]:
    for item, found in results:
        if isinstance(found, UnreadableImage):
            raise PcocError(f"Cannot read {item.name or 'an image'}: {found}.")
        yield item, found
