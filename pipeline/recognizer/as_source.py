"""A recogniser's labelled images as files, for exports and for training."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from pipeline.images.copies import copy_of
from pipeline.images.decoding import Copy, UnreadableImage, decode, encode
from pipeline.images.positions import without_position
from pipeline.knowledge.examples import Example
from pipeline.recognizer.storage.folder import STATE, table_files
from pipeline.recognizer.storage.pictures import PictureStore, facts_of
from pipeline.recognizer.storage.saving import read_folder
from pipeline.recognizer.storage.table import TAUGHT, HeldTable
from pipeline.schema import Intake
from pipeline.sources.items import Item, NamedFile, Part, Source

_PART = 1024


def as_file(item: Item, intake: Intake | None) -> NamedFile:
    """With its box cut out, its edges trimmed, and no word of where it was taken."""
    content = item.content
    try:
        if isinstance(content, UnreadableImage):
            raise content
        if not isinstance(content, bytes):
            return item.name, Copy(encode(decode(content, levels=intake.levels if intake else None)))
        if isinstance(content, Copy):
            return item.name, Copy(without_position(content))
        return item.name, Copy(copy_of(content, intake)) if intake else without_position(content)
    except UnreadableImage as error:
        return item.name, error


def taught_files(folder: Path, examples: Sequence[Example], intake: Intake | None) -> Iterator[NamedFile]:
    """It opens the folder itself, so any process can run it."""
    pictures = PictureStore(HeldTable(table_files(folder).pictures))
    return (as_file(item, intake) for item in pictures.items(examples))


def recognizer_source(folder: Path) -> Source:
    saved = read_folder(folder)
    examples = list(saved.knowledge.examples)
    parts = []
    for start in range(0, len(examples), _PART):
        own = examples[start : start + _PART]
        read = partial(taught_files, saved.folder, own, saved.config.intake)
        parts.append(Part([e.label for e in own], None, read, [e.group for e in own], list(map(facts_of, own))))
    return Source(str(saved.folder), [saved.folder / TAUGHT, saved.folder / STATE], lambda: parts)
