"""Lists the images of a source or a store one by one, for the commands that use them without ingesting them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline.console import some, warn
from pipeline.data.images import Box, Content, Cut, UnreadableImage
from pipeline.data.names import near_twins
from pipeline.data.settings import SPLITS, FindingSettings, ReadingSettings
from pipeline.data.sources.archives import unpacked
from pipeline.data.sources.boxes import box_entries
from pipeline.data.sources.csv_list import list_entries
from pipeline.data.sources.detect import files_under, find_source, is_boxes, is_ecotaxa
from pipeline.data.sources.folders import Naming
from pipeline.data.sources.parts import Entry, Facts, Item, Part, Source, is_image, read_entries
from pipeline.data.store import Store, is_store
from pipeline.errors import PcocError
from pipeline.storage import Location, user_path

_STORE_ROWS = 256


@dataclass(frozen=True)
class Listed:
    name: str  # A path, or a row of a table.
    content: Content | UnreadableImage
    label: str
    group: str | None
    facts: Facts = Facts()

    @property
    def box(self) -> Box | None:
        return self.content.box if isinstance(self.content, Cut) else self.facts.box


@dataclass(frozen=True)
class Listing:
    """Its length is known at once. Iterating reads the files."""

    parts: list[Part]

    def __len__(self) -> int:
        return sum(label is not None for part in self.parts for label in part.labels)

    def __iter__(self) -> Iterator[Listed]:
        for part in self.parts:
            columns = (part.groups or [None] * len(part.labels), part.facts or [Facts()] * len(part.labels))
            for (name, content), label, group, facts in zip(part.read(), part.labels, *columns, strict=True):
                if label is not None:
                    yield Listed(name, content, label, group, facts)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for part in self.parts for label in part.labels if label is not None))

    def respelled(self, names: Mapping[str, str]) -> "Listing":
        return Listing(
            [replace(p, labels=[label and names.get(label, label) for label in p.labels]) for p in self.parts]
        )


def _store_part(store: Store, split: str) -> Part:
    classes = store.classes(split)

    def read() -> Iterator[Item]:
        for start in range(0, classes.counts.sum(), _STORE_ROWS):
            rows = np.arange(start, min(start + _STORE_ROWS, classes.counts.sum()))
            names, images = dict(store.read(split, rows, "source")), dict(store.read(split, rows))
            yield from ((str(names[i]), images[i]) for i in range(len(rows)))

    return Part([classes.names[k] for k in classes.labels()], split, read)


def labelled_images(name: str, settings: ReadingSettings, naming: Naming) -> Listing:
    """Any source that ingest reads, or a store. What is left out, and how a layout was read, is said."""
    if is_store(Location.of(name)):
        store = Store.open(Location.of(name))
        return Listing([_store_part(store, split) for split in SPLITS])
    return listing_of(find_source(name, settings, naming))


def listing_of(source: Source) -> Listing:
    listing = Listing(source.parts())
    labels = [label for part in listing.parts for label in part.labels]
    if not len(listing):
        raise PcocError(f"{source.name} holds no labelled images.")
    for note in [*source.notes, *near_twins(set(filter(None, labels)))]:
        warn(note)
    if source.skipped:
        warn(f"Ignored {len(source.skipped):,} files that are not named as images: {some(source.skipped, 2)}.")
    if len(listing) < len(labels):
        warn(f"Left out {len(labels) - len(listing):,} images that have no label.")
    return listing


def _found(path: Path, settings: FindingSettings, strict: bool, quietly: bool) -> tuple[list[Entry], list[str]]:
    if is_boxes(path):
        entries, notes = box_entries(path, settings)
        return [entry._replace(label=None) for entry in entries], notes  # A detector's categories are not ours.
    if not path.is_dir():
        is_list = path.suffix.lower() in (".csv", ".tsv")
        return list_entries(path, settings, False, strict) if is_list else ([Entry(path, None, None)], [])
    files = files_under(path, settings, quietly)
    images, others = [file for file in files if is_image(file)], [str(f) for f in files if not is_image(f)]
    if exports := [list_entries(file, settings, False, strict) for file in files if is_ecotaxa(file)]:
        entries = [entry for found, _ in exports for entry in found if not settings.excludes(entry.path, path)]
        unlisted = len(set(images) - {entry.path for entry in entries})
        notes = [f"Left out {unlisted:,} images that are no object's first in EcoTaxa's tables."] * (unlisted > 0)
        return entries, notes
    notes = [f"Ignored {len(others):,} files that are not named as images: {some(others, 2)}."] * bool(others)
    return [Entry(image, None, None) for image in images], notes


def find_images(
    given: Sequence[str], settings: FindingSettings | None = None, strict: bool = False, quietly: bool = False
) -> list[Entry]:
    """The files named, the images under the folders named, and those in lists, zip files and files of boxes.

    `strict` is as for `list_entries`. With `quietly`, nothing is said and an empty folder is no fault.
    """
    found = []
    for path in map(user_path, given):
        entries, notes = _found(unpacked(path), settings or FindingSettings(), strict, quietly)
        for note in () if quietly else notes:
            warn(note)
        if not (entries or quietly):
            raise PcocError(f"{path} holds no images.")
        found += entries
    return found


def root_of(source: Path, entries: Sequence[Entry]) -> str:
    """The folder that holds all the images of a source."""
    if (place := unpacked(source)).is_dir():
        return os.path.abspath(place)
    return os.path.commonpath([os.path.abspath(folder) for folder in {entry.path.parent for entry in entries}])


def read_images(entries: Sequence[Entry]) -> Iterator[Listed]:
    for entry, (name, content) in zip(entries, read_entries(entries), strict=True):
        yield Listed(name, content, entry.label or "", None, entry.facts)
