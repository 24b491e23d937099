"""The images of one source or several as one list, for the commands that use them without ingesting them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.console import some, warn
from pipeline.errors import PcocError
from pipeline.locations import user_path
from pipeline.sources.archives import unpacked
from pipeline.sources.bursts import bursts_of
from pipeline.sources.dispatch import open_source, warn_of_unused_flags
from pipeline.sources.files import common_folder
from pipeline.sources.folders import Naming
from pipeline.sources.items import Entry, Facts, Item, Part, Sample, Source, entry_part
from pipeline.sources.recordings import with_own_time, with_times
from pipeline.sources.settings import FindingSettings, ReadingSettings


@dataclass(frozen=True)
class Listing:
    """Its length is known at once. Iterating reads the files, and leaves out the images whose label is None."""

    parts: list[Part]
    entries: Sequence[Entry] = ()  # Those of its images that are files.
    apart: Sequence[Entry] = ()  # This and the next are as in `Source`.
    samples: Sequence[Sample] = ()

    def __len__(self) -> int:
        return sum(label is not None for part in self.parts for label in part.labels)

    def __iter__(self) -> Iterator[Item]:
        for part in self.parts:
            groups = part.groups or [None] * len(part.labels)
            facts = part.facts or [Facts()] * len(part.labels)
            for (name, content), label, group, told in zip(part.read(), part.labels, groups, facts, strict=True):
                if label is not None:
                    yield Item(name, content, label, group, told)

    def facts(self) -> Iterator[Facts]:
        return (facts for part in self.parts for facts in part.facts)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for part in self.parts for label in part.labels if label))


def timed(entries: Sequence[Entry], settings: FindingSettings) -> list[Entry]:
    """With their times and their bursts. Animated images become their frames."""
    found = list(with_times(entries))
    bursts = bursts_of([str(entry.path) for entry in found], [entry.facts for entry in found])
    for place, (entry, burst) in enumerate(zip(found, bursts, strict=True)):
        if entry.facts.camera:
            found[place] = entry._replace(
                facts=entry.facts._replace(burst=burst if settings.bursts else None, camera=None)
            )
    return found


def _say_how_they_were_read(sources: Sequence[Source], settings: FindingSettings) -> None:
    warn_of_unused_flags(sources, settings)
    for source in sources:
        for note in source.notes:
            warn(note)
        if source.skipped:
            warn(f"Ignored {len(source.skipped):,} files that are not named as images: {some(source.skipped, 2)}.")


def list_labelled(name: str, settings: ReadingSettings, naming: Naming) -> Listing:
    source = open_source(name, settings, naming)
    entries = timed(source.entries, settings)
    listing = Listing([entry_part(entries)] if entries else source.parts(), entries)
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
    entries = []
    for name, source in zip(names, sources, strict=True):
        files = timed(source.entries, settings)
        own = [entry_part(files)] if files else source.parts()
        if not (source.apart or any(part.labels for part in own)):
            raise PcocError(f"{user_path(name)} holds no images.")
        parts += [replace(part, labels=[label or "" for label in part.labels]) for part in own]
        entries += files
    apart = [with_own_time(entry) for source in sources for entry in source.apart]
    return Listing(parts, entries, apart, [sample for source in sources for sample in source.samples])


def list_files(name: str, settings: FindingSettings) -> Listing:
    """For work that comes back to each image by its path."""
    listing = list_images([name], settings)
    if not (listing.entries or listing.apart):
        raise PcocError(f"The images of {name} are not files. Name a folder, a list or a file of boxes.")
    return listing


def root_of(source: Path, *entries: Sequence[Entry]) -> str:
    """The folder that holds all the images of a source, those that are kept apart included."""
    place = unpacked(source)
    if place.is_dir():
        return os.path.abspath(place)
    return common_folder([entry.path for own in entries for entry in own] or [source])
