"""Finds the pictures of taught images again, and offers a recogniser's labelled set as a source."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from pipeline.data.images import Content, Copy, Cut, UnreadableImage, Whole, content_hash, decode, encode
from pipeline.data.listing import Listed
from pipeline.data.sources.parts import Facts, Item, Part, Source, read_file
from pipeline.recognition import files
from pipeline.recognition.copies import copy_of
from pipeline.recognition.examples import Example
from pipeline.recognition.folder import STATE
from pipeline.recognition.table import TAUGHT
from pipeline.schema import Intake

_AT_ONCE = 64
GONE = "its file is gone or has changed, and no copy was kept"


def _original(example: Example) -> Content | None:
    """An image that was taught before format 3 has no hash of its file, which is then taken on trust."""
    if not example.source or isinstance(file := read_file(Path(example.source)), UnreadableImage):
        return None
    found = Cut(Whole(file), example.box) if example.box else file
    return found if example.content in (None, content_hash(found)) else None


def facts_of(example: Example) -> Facts:
    return Facts(**{name: getattr(example, name) for name in Facts._fields if hasattr(example, name)})


def listed(folder: Path | None, examples: Sequence[Example]) -> Iterator[Listed]:
    """From its own file if that is unchanged, and otherwise from the copy in the recogniser `folder`."""
    for start in range(0, len(examples), _AT_ONCE):
        some = examples[start : start + _AT_ONCE]
        with files.pictures(folder) as kept:
            copies = [kept("copy", example) for example in some]
        for example, copy in zip(some, copies, strict=True):
            content = _original(example) or (Copy(copy) if copy else UnreadableImage(GONE))
            yield Listed(example.source or example.id, content, example.label, example.group, facts_of(example))


def items(folder: Path, examples: Sequence[Example], intake: Intake | None) -> Iterator[Item]:
    """As image files, with their boxes cut out and their edges trimmed."""
    for image in listed(folder, examples):
        found = image.content
        if isinstance(found, Cut) or (intake and not isinstance(found, Copy | UnreadableImage)):
            found = Copy(encode(decode(found)) if isinstance(found, Cut) else copy_of(found, intake))
        yield image.name, found  # type: ignore[misc]


def as_source(folder: Path) -> Source:
    knowledge = files.read(folder).knowledge
    examples, folder = list(knowledge.examples), Path(os.path.realpath(folder))
    parts = [
        Part(
            [e.label for e in some],
            None,
            partial(items, folder, some, knowledge.model.config.intake),
            [e.group for e in some],
            list(map(facts_of, some)),
        )
        for some in (examples[start : start + 1024] for start in range(0, len(examples), 1024))
    ]
    return Source(str(folder), [folder / TAUGHT, folder / STATE], lambda: parts)
