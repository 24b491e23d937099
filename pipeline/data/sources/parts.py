"""What every reader gives, and the listing of files that they share."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipeline.console import warn
from pipeline.data.images import UnreadableImage
from pipeline.data.settings import SourceSettings
from pipeline.storage import digest

Item = tuple[str, bytes | UnreadableImage]  # A name for messages, and the image file's content.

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
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "images_background"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "images_evaluation"), "test"),
}


@dataclass(frozen=True)
class Part:
    """A piece of a source that one task reads from end to end."""

    labels: Sequence[str | None]
    split: str | None
    read: Callable[[], Iterator[Item]]
    groups: Sequence[str | None] = ()  # Within each image's class, if the source has such.


class Entry(NamedTuple):
    path: Path
    label: str | None
    split: str | None
    group: str | None = None


@dataclass(frozen=True)
class Source:
    name: str
    files: Sequence[Path]  # Everything that the result depends on.
    parts: Callable[[], list[Part]]
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # How it was read, where there was a choice.

    def signature(self, settings: SourceSettings) -> str:
        """Changes when a file comes, goes or is rewritten, or when a setting does."""
        state = hashlib.sha256()
        for path in self.files:
            found = path.stat() if os.path.exists(path) else None
            state.update(repr((str(path), found and (found.st_size, found.st_mtime_ns, found.st_ctime_ns))).encode())
        unset = set() if settings.class_depth else {"class_depth"}  # Stores from before that flag stay up to date.
        return digest(self.name, state.hexdigest(), settings.model_dump(include={*SourceSettings.model_fields} - unset))


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file in order of name, through links, without hidden files or operating systems' clutter."""
    if folder.resolve() in above:
        return
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        return warn(f"Left out the folder {folder}: {error.strerror}.")
    for path in (folder / name for name in names if not is_clutter(name)):
        if os.path.isdir(path):
            yield from walk(path, above | {folder.resolve()})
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


def _read_files(paths: list[Path]) -> Iterator[Item]:
    for path in paths:
        yield str(path), read_file(path)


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
            paths, labels, _, groups = zip(*members[start : start + size], strict=True)
            parts.append(Part(labels, split, partial(_read_files, list(paths)), groups))
    return parts
