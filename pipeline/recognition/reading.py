"""Embeds listed images for a recogniser, as the commands and the service do: an unreadable one stops no other."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

from PIL import Image

from pipeline.console import progress, warn
from pipeline.data.images import Content, UnreadableImage, decode, thumbnail
from pipeline.data.listing import Listed
from pipeline.data.sources.parts import box_text
from pipeline.errors import PcocError
from pipeline.model.embedder import Embedded, Embedder
from pipeline.recognition.copies import Spooled, copy_of
from pipeline.recognition.examples import Example
from pipeline.recognition.knowledge import Knowledge

THUMBNAIL = 128
FRAMING_SAMPLE = 32
Results = Iterator[tuple[Listed, Embedded | UnreadableImage]]


def sample(contents: Iterable[Content | UnreadableImage]) -> Iterator[Image.Image]:
    """The readable ones among the first few, to choose a framing by."""
    for content in islice(contents, FRAMING_SAMPLE):
        if not isinstance(content, UnreadableImage):
            with suppress(UnreadableImage):
                yield decode(content, THUMBNAIL)


def embed(embedder: Embedder, images: Iterable[Listed], knowledge: Knowledge, quick: bool = False) -> Results:
    """Taught images are not embedded again. A copy from another recogniser stands for its original."""
    waiting, taught = deque[Listed](), knowledge.examples.by_pixels

    def contents() -> Iterator[Content | UnreadableImage]:
        for image in images:
            waiting.append(image)
            yield image.content

    for found in embedder.pictures(contents(), lambda name: taught[name].features if name in taught else None, quick):
        image = waiting.popleft()
        copied = image.facts.content and isinstance(found, Embedded)
        yield image, replace(found, content=image.facts.content) if copied else found  # type: ignore[type-var]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def source_of(image: Listed) -> str | None:
    name = image.facts.source or image.name
    return os.path.abspath(name) if os.path.isfile(name) else name or None


def as_example(image: Listed, found: Embedded, knowledge: Knowledge, pictures: bool = True) -> Example:
    """Without `pictures` it has neither a thumbnail nor a copy."""
    assert not isinstance(image.content, UnreadableImage)
    facts, held = image.facts, knowledge.examples.by_id.get(knowledge.examples.id_of(found))
    wanted = pictures and knowledge.settings.copies is not False and not (held and held[0].has_copy)
    copy = copy_of(image.content, knowledge.model.config.intake, knowledge.inspects) if wanted else None
    return Example(
        label=image.label,
        id=found.id,
        features=found.features,
        group=image.group,
        source=source_of(image),
        thumbnail=thumbnail(copy or image.content, THUMBNAIL) if pictures else None,
        box=image.box,
        sample=facts.sample,
        date=facts.date,
        confirmed_by=facts.confirmed_by,
        confirmed_at=facts.confirmed_at or now(),
        content=found.content,
        pixels=found.hash,
        has_copy=bool(copy),
        copy=Spooled(copy) if copy else None,
    )


def relabelled(example: Example, label: str, by: str | None = None) -> Example:
    return replace(example, label=label, group=None, confirmed_by=by, confirmed_at=now())


def readable(results: Results, total: int) -> Iterator[tuple[Listed, Embedded]]:
    """Shows progress, and names each unreadable file. It fails only if there is no other."""
    failed = 0
    for image, found in progress(results, total, "Embedded"):
        if isinstance(found, UnreadableImage):
            warn(f"Cannot read {image.name}{f' [{box_text(image.box)}]' if image.box else ''}: {found}.")
            failed += 1
        else:
            yield image, found
    if failed == total:
        raise PcocError("None of the images can be read.")
    if failed:
        warn(f"Left out {failed:,} of {total:,} files.")
