"""The images of one source or several as one list, for the commands that use them without ingesting them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.console import some, warn
from pipeline.errors import PcocError
from pipeline.locations import user_path
from pipeline.sources.archives import unpacked
from pipeline.sources.dispatch import open_source, warn_of_unused_flags
from pipeline.sources.folders import Naming
from pipeline.sources.items import Entry, Facts, Item, Part, Source, entry_part
from pipeline.sources.settings import FindingSettings, ReadingSettings


@dataclass(frozen=True)
class Listing:
    """Its length is known at once. Iterating reads the files, and leaves out the images whose label is None."""

    parts: list[Part]
    entries: Sequence[Entry] = ()  # Those of its images that are files.

    def __len__(self) -> int:
        return sum(label is not None for part in self.parts for label in part.labels)

    def __iter__(self) -> Iterator[Item]:
        for part in self.parts:
            groups = part.groups or [None] * len(part.labels)
            facts = part.facts or [Facts()] * len(part.labels)
            for (name, content), label, group, told in zip(part.read(), part.labels, groups, facts, strict=True):
                if label is not None:
                    yield Item(name, content, label, group, told)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for part in self.parts for label in part.labels if label))


def _say_how_they_were_read(sources: Sequence[Source], settings: FindingSettings) -> None:
    warn_of_unused_flags(sources, settings)
    for source in sources:
        for note in source.notes:
            warn(note)
        if source.skipped:
            warn(f"Ignored {len(source.skipped):,} files that are not named as images: {some(source.skipped, 2)}.")


def list_labelled(name: str, settings: ReadingSettings, naming: Naming) -> Listing:
    source = open_source(name, settings, naming)
    listing = Listing(source.parts(), source.entries)
    if not len(listing):
        raise PcocError(f"{source.name} holds no labelled images.")
    _say_how_they_were_read([source], settings)
    if unlabelled := sum(label is None for part in listing.parts for label in part.labels):
        warn(f"Left out {unlabelled:,} images that have no label.")
    return listing


def list_images(names: Sequence[str], settings: FindingSettings | None = None, strict: bool = False) -> Listing:
    """All of their images, in order. One has a label only if a person confirmed it."""
    settings = settings or FindingSettings()
    sources = [open_source(name, settings, strict=strict) for name in names]
    _say_how_they_were_read(sources, settings)
    parts = []
    for name, source in zip(names, sources, strict=True):
        own = [entry_part(source.entries)] if source.entries else source.parts()
        if not any(part.labels for part in own):
            raise PcocError(f"{user_path(name)} holds no images.")
        parts += [replace(part, labels=[label or "" for label in part.labels]) for part in own]
    return Listing(parts, [entry for source in sources for entry in source.entries])


def find_files(name: str, settings: FindingSettings) -> Sequence[Entry]:
    """For work that comes back to each image by its path."""
    entries = list_images([name], settings).entries
    if not entries:
        raise PcocError(f"The images of {name} are not files. Name a folder, a list or a file of boxes.")
    return entries


def root_of(source: Path, entries: Sequence[Entry]) -> str:
    """The folder that holds all the images of a source."""
    place = unpacked(source)
    if place.is_dir():
        return os.path.abspath(place)
    folders = {entry.path.parent for entry in entries} or {source.parent}
    return os.path.commonpath([os.path.abspath(folder) for folder in folders])
