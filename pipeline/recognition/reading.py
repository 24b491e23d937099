"""Embeds listed images for a recogniser, as the commands and the service do: an unreadable one stops no other."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from PIL import Image

from pipeline.console import progress, warn
from pipeline.data.images import UnreadableImage, decode, thumbnail
from pipeline.data.listing import Listed
from pipeline.errors import PcocError
from pipeline.model.embedder import Embedded
from pipeline.recognition.examples import Example

THUMBNAIL = 128
FRAMING_SAMPLE = 32


def sample(contents: Iterable[bytes | Image.Image | UnreadableImage]) -> Iterator[Image.Image]:
    """The readable ones among the first few, to choose a framing by."""
    for content in islice(contents, FRAMING_SAMPLE):
        if not isinstance(content, UnreadableImage):
            with suppress(UnreadableImage):
                yield decode(content, THUMBNAIL)


def source_of(image: Listed) -> str | None:
    return os.path.abspath(image.name) if os.path.isfile(image.name) else image.name or None


def as_example(image: Listed, found: Embedded, source: str | None, thumbnails: bool) -> Example:
    assert not isinstance(image.content, UnreadableImage)
    small = thumbnail(image.content, THUMBNAIL) if thumbnails else None
    return Example(image.label, found.hash, found.features, image.group, source, small)


def readable(
    results: Iterable[tuple[Listed, Embedded | UnreadableImage]], total: int
) -> Iterator[tuple[Listed, Embedded]]:
    """Shows progress, and names each unreadable file. It fails only if there is no other."""
    failed = 0
    for image, found in progress(results, total, "Embedded"):
        if isinstance(found, UnreadableImage):
            warn(f"Cannot read {image.name}: {found}.")
            failed += 1
        else:
            yield image, found
    if failed == total:
        raise PcocError("None of the images can be read.")
    if failed:
        warn(f"Left out {failed:,} of {total:,} files.")
