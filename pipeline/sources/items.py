"""What every reader gives: a source, whose parts hold its images."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.errors import PcocError
from pipeline.images.clips import read_frames
from pipeline.images.decoding import Box, Content, Cut, UnreadableImage, Whole
from pipeline.locations import digest
from pipeline.sources.dates import DAY
from pipeline.sources.files import read_file
from pipeline.sources.names import class_name
from pipeline.sources.settings import SourceSettings

NamedFile = tuple[str, bytes | Cut | UnreadableImage]  # A name for messages, and the image file's content.

PART_IMAGES = 4096
NOTHING = "nothing"
PERSON = "person"
VEHICLE = "vehicle"
A_GUESS = "a model's guess"  # In place of who confirmed a label that was taught with --guesses.
_short = lru_cache(2**10)(digest)
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "images_background"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "images_evaluation"), "test"),
}


class Facts(NamedTuple):
    """What a source may tell of an image besides its class."""

    source: str | None = None  # Its file, where its name is more than that.
    content: str | None = None  # The hash of the original, where this is a copy.
    box: Box | None = None
    sample: str | None = None
    date: str | None = None
    volume: float | None = None  # Of its sample, or the effort that went into it.
    confirmed_by: str | None = None
    confirmed_at: str | None = None
    object_id: str | None = None  # EcoTaxa's. Such images are of one object each, and never a burst.
    media_id: str | None = None  # Camtrap DP's.
    reviewed: bool = False  # A person has judged it in the tool that it comes from.
    also: tuple[str, ...] = ()  # The labels that people gave besides its first.
    detected: str | None = None  # A detector's category, or NOTHING.
    time: str | None = None  # When it was taken, in ISO 8601. It has a zone only if its source gave one.
    frame: int | None = None  # Of a clip.
    burst: str | None = None  # A name that the frames of one burst share.
    camera: str | None = None  # Set only until its burst has been looked for.
    inherited: bool = False  # Its label is that of its whole clip or sequence.


def sequence_burst(camera: str | None, sequence: str | None) -> str | None:
    """Cameras may use the same ids for their sequences."""
    return f"{_short(camera)} {class_name(sequence)}" if sequence else None


@dataclass(frozen=True)
class Sample:
    """A haul, a day, or a camera's time in the field."""

    name: str
    date: str | None = None
    volume: float | None = None  # Or the effort, which for a camera is in days.
    start: str | None = None
    end: str | None = None
    latitude: float | None = None
    longitude: float | None = None

    @property
    def days_out(self) -> float:
        """From its start to its end, or 0."""
        if not (self.start and self.end):
            return 0
        start = datetime.fromisoformat(self.start)
        end = datetime.fromisoformat(self.end)
        if not (start.tzinfo and end.tzinfo):
            start = start.replace(tzinfo=None)
            end = end.replace(tzinfo=None)
        return (end - start) / timedelta(days=1)

    @property
    def effort(self) -> float | None:
        """Of a camera, in days."""
        return self.volume or self.days_out or None

    @property
    def first_moment(self) -> str | None:
        """Its start with a time of day, as the next is its end."""
        return f"{self.start}T00:00:00" if self.start and len(self.start) <= DAY else self.start

    @property
    def last_moment(self) -> str | None:
        return f"{self.end}T23:59:59" if self.end and len(self.end) <= DAY else self.end

    def updated(self, other: "Sample") -> "Sample":
        """With what the other tells."""
        return replace(self, **{name: value for name, value in vars(other).items() if value is not None})


class Region(NamedTuple):
    """A box as its source gives it."""

    left: float
    top: float
    width: float
    height: float
    relative: bool = False  # In shares of the picture, and not in pixels.
    within: tuple[float, float] | None = None  # The size of the picture that it was drawn on.

    @classmethod
    def parsed(cls, text: str, where: str) -> "Region":
        """As we write it: left, top, right and bottom."""
        if not re.fullmatch(r"\d{1,9}( \d{1,9}){3}", text):
            raise PcocError(f"{where}: the box {text!r} is not four whole numbers, as in `10 20 110 220`.")
        left, top, right, bottom = map(int, text.split())
        return cls(left, top, right - left, bottom - top)

    @classmethod
    def measured(cls, left: float, top: float, width: float, height: float) -> "Region":
        """In pixels or in shares, as its numbers show: no box is within a pixel or two of a corner."""
        return cls(left, top, width, height, relative=max(left + width, top + height) < 2)

    @classmethod
    def around(cls, outline: Sequence[float]) -> "Region":
        """`outline` has x and y in turn."""
        left = min(outline[::2])
        top = min(outline[1::2])
        return cls(left, top, max(outline[::2]) - left, max(outline[1::2]) - top)

    def box(self, size: tuple[int, int]) -> Box:
        """Detectors overshoot an edge a little. A box that lies mostly outside is taken for a mistake."""
        if self.within and tuple(map(round, self.within)) != size:
            drawn = " x ".join(f"{side:g}" for side in self.within)
            raise UnreadableImage(
                f"its boxes are for a picture of {drawn} pixels, and upright it has {size[0]} x {size[1]}"
            )
        corners = np.array([self.left, self.top, self.left + self.width, self.top + self.height]).clip(-1e9, 1e9)
        given = (corners * (size * 2 if self.relative else 1)).round().astype(int)
        box = given.clip(0, size * 2)
        if (box[2:] <= box[:2]).any() or (2 * (box[2:] - box[:2]) < given[2:] - given[:2]).any():
            raise UnreadableImage(f"the box {box_text(given)} is empty or outside its {size[0]} x {size[1]} pixels")
        return tuple(box.tolist())


def box_text(box: Iterable[int] | None) -> str:
    return "" if box is None else " ".join(map(str, box))


@dataclass(frozen=True)
class Part:
    """A piece of a source that one task reads from end to end."""

    labels: Sequence[str | None]
    split: str | None
    read: Callable[[], Iterator[NamedFile]]
    groups: Sequence[str | None] = ()  # Within each image's class, if the source has such.
    facts: Sequence[Facts] = ()


class Entry(NamedTuple):
    """An image file, a frame of a clip or a box in either, that has not been read yet."""

    path: Path
    label: str | None
    split: str | None
    group: str | None = None
    facts: Facts = Facts()
    region: Region | None = None
    problem: str | None = None  # Why it cannot be judged, if its source says so.


@dataclass(frozen=True)
class Source:
    name: str
    files: Sequence[Path]  # Everything that the result depends on.
    parts: Callable[[], list[Part]]
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # How it was read, where there was a choice.
    content: str = ""  # Tells it from others of its name, if its `files` do not.
    kind: str = "images"
    entries: Sequence[Entry] = ()  # Its images, if they are files.
    apart: Sequence[Entry] = ()  # Listed, but not to be judged: people, vehicles, frames with no box, absent media.
    samples: Sequence[Sample] = ()  # If it describes them.

    @classmethod
    def of_files(cls, name: object, lists: Sequence[Path], entries: list[Entry], notes: list[str]) -> "Source":
        """`lists` are the files that name the entries."""
        files = [*lists, *{str(entry.path): entry.path for entry in entries}.values()]
        return cls(str(name), files, partial(_file_parts, entries), notes=notes, entries=entries)

    def signature(self, settings: SourceSettings) -> str:
        """Changes when a file comes, goes or is rewritten, or when a setting does."""
        state = hashlib.sha256(self.content.encode())
        for path in self.files:
            found = path.stat() if os.path.exists(path) else None
            state.update(repr((str(path), found and (found.st_size, found.st_mtime_ns, found.st_ctime_ns))).encode())
        optional = ("class_depth", "exclude", "min_confidence", "encoding", "detected", "guesses")
        unset = {name for name in optional if getattr(settings, name) in (None, [])} | {"bursts"}
        return digest(self.name, state.hexdigest(), settings.model_dump(include={*SourceSettings.model_fields} - unset))


def split_named(word: str) -> str | None:
    return _SPLIT_WORDS.get(word.strip().lower())


def split_of(file: Path, root: Path) -> str | None:
    """The split that a word in the file's name gives, or else a folder above it."""
    words = [*reversed(re.split("[^A-Za-z]+", file.stem)), *reversed(file.relative_to(root).parts[:-1])]
    return next(filter(None, map(split_named, words)), None)


def read_picture(path: Path, frame: int | None) -> bytes | UnreadableImage:
    """An image file, or one frame of a clip as such."""
    return read_file(path) if frame is None else next(read_frames(path, [frame]))


def _pictures(path: Path, entries: Iterable[Entry]) -> Iterator[tuple[bytes | UnreadableImage, list[Entry]]]:
    """Of one file, each with the entries that are in it. A clip is opened once."""
    runs = [(frame, list(run)) for frame, run in groupby(entries, lambda entry: entry.facts.frame)]
    frames = read_frames(path, [frame for frame, _ in runs if frame is not None])
    return ((read_file(path) if frame is None else next(frames), run) for frame, run in runs)


def read_entries(entries: Iterable[Entry]) -> Iterator[NamedFile]:
    """Boxes that follow each other in one image share one reading of it, and one decoding."""
    for path, in_file in groupby(entries, lambda entry: entry.path):
        for file, run in _pictures(path, in_file):
            whole = Whole(file) if isinstance(file, bytes) else None
            for entry in run:
                try:
                    yield str(path), Cut(whole, entry.region.box(whole.size)) if whole and entry.region else file
                except UnreadableImage as error:
                    yield str(path), error


def entry_part(entries: Sequence[Entry], split: str | None = None) -> Part:
    labels = [entry.label for entry in entries]
    groups = [entry.group for entry in entries]
    facts = [entry.facts for entry in entries]
    return Part(labels, split, partial(read_entries, entries), groups, facts)


def _file_parts(entries: list[Entry]) -> list[Part]:
    parts = []
    size = min(PART_IMAGES, max(64, len(entries) // 32))
    for split in dict.fromkeys(entry.split for entry in entries):
        members = [entry for entry in entries if entry.split == split]
        parts += [entry_part(members[start : start + size], split) for start in range(0, len(members), size)]
    return parts


@dataclass(frozen=True)
class Item:
    """An image that has been read, with what its source tells of it."""

    name: str  # A path, or a row of a table.
    content: Content | UnreadableImage
    label: str = ""
    group: str | None = None
    facts: Facts = Facts()

    @property
    def box(self) -> Box | None:
        return self.content.box if isinstance(self.content, Cut) else self.facts.box


def read_images(entries: Sequence[Entry]) -> Iterator[Item]:
    for entry, (name, content) in zip(entries, read_entries(entries), strict=True):
        yield Item(name, content, entry.label or "", entry.group, entry.facts)
