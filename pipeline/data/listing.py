"""Lists the images of a source or a store one by one, for the commands that use them without ingesting them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.console import some, warn
from pipeline.data.images import UnreadableImage
from pipeline.data.settings import SPLITS, ReadingSettings
from pipeline.data.sources.detect import find_source
from pipeline.data.sources.folders import Naming
from pipeline.data.sources.parts import Item, Part, is_image, read_file, walk
from pipeline.data.splits import near_twins
from pipeline.data.store import Store, is_store
from pipeline.errors import PcocError
from pipeline.storage import Location, user_path

_STORE_ROWS = 256


@dataclass(frozen=True)
class Listed:
    name: str  # A path, or a row of a table.
    content: bytes | Image.Image | UnreadableImage
    label: str
    group: str | None


@dataclass(frozen=True)
class Listing:
    """Its length is known at once. Iterating reads the files."""

    parts: list[Part]

    def __len__(self) -> int:
        return sum(label is not None for part in self.parts for label in part.labels)

    def __iter__(self) -> Iterator[Listed]:
        for part in self.parts:
            groups = part.groups or [None] * len(part.labels)
            for (name, content), label, group in zip(part.read(), part.labels, groups, strict=True):
                if label is not None:
                    yield Listed(name, content, label, group)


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
    source = find_source(name, settings, naming)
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


def image_files(given: Sequence[str]) -> list[Path]:
    """The files named, and the images under the folders named."""
    found = []
    for path in map(user_path, given):
        files = list(walk(path)) if path.is_dir() else []
        images, others = [file for file in files if is_image(file)], [str(f) for f in files if not is_image(f)]
        if path.is_dir() and not images:
            raise PcocError(f"{path} holds no images.")
        if others:
            warn(f"Ignored {len(others):,} files that are not named as images: {some(others, 2)}.")
        found += images or [path]
    return found


def read_files(paths: Sequence[Path]) -> Iterator[Listed]:
    return (Listed(str(path), read_file(path), "", None) for path in paths)
