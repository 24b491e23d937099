"""Finds and reads image files on a disk."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.console import warn
from pipeline.images.clips import VIDEO_SUFFIXES, is_video
from pipeline.images.decoding import UnreadableImage
from pipeline.sources.settings import FindingSettings

MAX_FILE_BYTES = 2**30
TOO_LARGE = "more than the limit of 1 GiB a file"
PARQUET_SUFFIXES = (".parquet", ".pq")
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__")
_BINS = {  # Of NAS boxes and operating systems.
    *("#recycle", "@recycle", "$recycle.bin", "recycler", "network trash folder", "lost+found"),
    *("#snapshot", "@recently-snapshot", "~snapshot", "@__thumb", "system volume information"),
}
IMAGE_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif")
    + (".heic", ".heif", ".avif", ".ppm", ".pgm", ".pbm", ".jp2")
)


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


def is_media(path: Path) -> bool:
    """An image or a video."""
    return is_image(path) or is_video(path)


def common_folder(files: Iterable[str | Path]) -> str:
    """The deepest one that holds all of them, as an absolute path."""
    folders = {os.path.dirname(file) for file in files}
    return os.path.commonpath([os.path.abspath(folder) for folder in folders])


def start_of(path: Path) -> bytes:
    """Enough of a text file to tell what it is. Its plain letters are the same in UTF-16."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(2**16).replace(b"\0", b"")
    return b""


def names_images(path: Path) -> bool:
    start = start_of(path).lower()
    return any(suffix.encode() in start for suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES)


def read_file(path: Path) -> bytes | UnreadableImage:
    try:
        if not path.is_file():
            return UnreadableImage("a link that leads to no file" if path.is_symlink() else "no such file")
        if path.stat().st_size > MAX_FILE_BYTES:
            return UnreadableImage(TOO_LARGE)
        return path.read_bytes()
    except OSError as error:
        return UnreadableImage(error.strerror)


def files_under(folder: Path, settings: FindingSettings, quietly: bool = False) -> list[Path]:
    every = list(walk(folder, quietly=quietly))
    kept = [file for file in every if not settings.excludes(file, folder)]
    if settings.exclude and not quietly:
        warn(f"--exclude leaves out {len(every) - len(kept):,} of {len(every):,} files.")
    return kept
