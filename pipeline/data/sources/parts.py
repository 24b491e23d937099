"""What every reader gives, and the listing of files that they share."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.console import warn
from pipeline.data.images import Box, Cut, UnreadableImage, Whole
from pipeline.data.settings import SourceSettings
from pipeline.errors import PcocError
from pipeline.storage import digest

Item = tuple[str, bytes | Cut | UnreadableImage]  # A name for messages, and the image file's content.

PART_IMAGES = 4096
MAX_FILE_BYTES = 2**30
IMAGE_SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".webp",
        ".tif",
        ".tiff",
        ".bmp",
        ".gif",
        ".heic",
        ".heif",
        ".avif",
        ".ppm",
        ".pgm",
        ".pbm",
        ".jp2",
    ]
)
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__")
_BINS = {  # Of NAS boxes and operating systems.
    *("#recycle", "@recycle", "$recycle.bin", "recycler", "network trash folder", "lost+found"),
    *("#snapshot", "@recently-snapshot", "~snapshot", "@__thumb", "system volume information"),
}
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
    object_id: str | None = None  # EcoTaxa's.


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
    read: Callable[[], Iterator[Item]]
    groups: Sequence[str | None] = ()  # Within each image's class, if the source has such.
    facts: Sequence[Facts] = ()


class Entry(NamedTuple):
    path: Path
    label: str | None
    split: str | None
    group: str | None = None
    facts: Facts = Facts()
    region: Region | None = None


@dataclass(frozen=True)
class Source:
    name: str
    files: Sequence[Path]  # Everything that the result depends on.
    parts: Callable[[], list[Part]]
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # How it was read, where there was a choice.
    content: str = ""  # Tells it from others of its name, if its `files` do not.

    def signature(self, settings: SourceSettings) -> str:
        """Changes when a file comes, goes or is rewritten, or when a setting does."""
        state = hashlib.sha256(self.content.encode())
        for path in self.files:
            found = path.stat() if os.path.exists(path) else None
            state.update(repr((str(path), found and (found.st_size, found.st_mtime_ns, found.st_ctime_ns))).encode())
        # Stores from before these flags stay up to date.
        unset = {name for name in ("class_depth", "exclude", "min_confidence") if not getattr(settings, name)}
        return digest(self.name, state.hexdigest(), settings.model_dump(include={*SourceSettings.model_fields} - unset))


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER or name.lower() in _BINS


def walk(folder: Path, above: frozenset[Path] = frozenset(), quietly: bool = False) -> Iterator[Path]:
    """Every file in order of name, through links, without hidden files or operating systems' clutter."""
    if folder.resolve() in above:
        return
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        return warn(f"Left out the folder {folder}: {error.strerror}.")
    for name in (name for name in names if name.lower() in _BINS and not quietly):
        warn(f"Left out {folder / name}, which holds deleted or old files.")
    for path in (folder / name for name in names if not is_clutter(name)):
        if os.path.isdir(path):
            yield from walk(path, above | {folder.resolve()}, quietly)
        else:
            yield path


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def class_name(text: str) -> str:
    """One spelling for a name: macOS decomposes the accents in file names."""
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())


def split_named(word: str) -> str | None:
    return _SPLIT_WORDS.get(word.strip().lower())


def split_of(file: Path, root: Path) -> str | None:
    """The split that a word in the file's name gives, or else a folder above it."""
    words = [*reversed(re.split("[^A-Za-z]+", file.stem)), *reversed(file.relative_to(root).parts[:-1])]
    return next(filter(None, map(split_named, words)), None)


def read_entries(entries: Iterable[Entry]) -> Iterator[Item]:
    """Boxes that follow each other in one image share one reading of it, and one decoding."""
    for path, run in groupby(entries, lambda entry: entry.path):
        file = read_file(path)
        whole = Whole(file) if isinstance(file, bytes) else None
        for entry in run:
            try:
                yield str(path), Cut(whole, entry.region.box(whole.size)) if whole and entry.region else file
            except UnreadableImage as error:
                yield str(path), error


def read_file(path: Path) -> bytes | UnreadableImage:
    try:
        if not path.is_file():
            return UnreadableImage("a link that leads to no file" if path.is_symlink() else "no such file")
        if path.stat().st_size > MAX_FILE_BYTES:
            return UnreadableImage("more than the limit of 1 GiB a file")
        return path.read_bytes()
    except OSError as error:
        return UnreadableImage(error.strerror)


def file_parts(listed: list[Entry]) -> list[Part]:
    parts = []
    size = min(PART_IMAGES, max(64, len(listed) // 32))
    for split in dict.fromkeys(entry.split for entry in listed):
        members = [entry for entry in listed if entry.split == split]
        for start in range(0, len(members), size):
            _, labels, _, groups, facts, _ = zip(*(some := members[start : start + size]), strict=True)
            parts.append(Part(labels, split, partial(read_entries, some), groups, facts))
    return parts
