"""The samples that a source's folders stand for."""

import os
import re
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.sources.dates import date_in
from pipeline.sources.files import is_clutter, is_media, walk
from pipeline.sources.names import class_name
from pipeline.sources.settings import FindingSettings

_DAY = re.compile(r"\d{4}/\d\d?/\d\d?")
_TEXT = (".txt", ".log", ".csv", ".tsv", ".json", ".xml", ".md", ".ini")  # What cameras and people leave in a folder.


@lru_cache(2**12)
def _sample_at(folder: str, root: str) -> str:
    top = Path(os.path.normpath(root))
    below = Path(os.path.relpath(folder, top)).parts
    parts = (*top.parts, *below)
    for year in range(max(len(top.parts) - 2, 0), len(top.parts) + 1):
        if _DAY.fullmatch(text := "/".join(parts[year : year + 3])) and (day := date_in(text)):
            return day
    return class_name(below[0] if below else top.name)


def sample_of(path: str, root: str) -> str:
    """The first folder below `root`, or the day if that is part of one such as 2024/05/01. Images that lie in `root`
    itself are one sample, with its name."""
    here = os.getcwd()
    return _sample_at(os.path.join(here, os.path.dirname(path)), os.path.join(here, root))


def folders_of(paths: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Each ends in its separator, or is empty."""
    return pc.replace_substring_regex(paths, r"[^/\\]*$", "")


def sample_names(paths: pa.ChunkedArray, given: pa.ChunkedArray) -> pa.Array:
    """Where none is `given`, a file's sample is its first folder below the one that holds all the files."""
    if not given.null_count:
        return given.combine_chunks()
    folders = folders_of(paths).combine_chunks().dictionary_encode()
    whole = [os.path.abspath(folder) for folder in folders.dictionary.to_pylist()]
    root = os.path.commonpath(whole)
    names = pa.array([sample_of(os.path.join(folder, "image"), root) for folder in whole])
    return pc.coalesce(given.combine_chunks(), names.take(folders.indices))


def _is_day(folder: Path, root: str) -> bool:
    end = "/".join(folder.absolute().parts[-3:])
    return bool(_DAY.fullmatch(end)) and date_in(end) == sample_of(str(folder / "image"), root)


def without_images(root: str, settings: FindingSettings) -> dict[str, int]:
    """The samples below `root` that hold no image, each with its number of other files that may be pictures."""
    found = {}
    for folder in sorted(Path(root).iterdir()) if os.path.isdir(root) else ():
        if not folder.is_dir() or is_clutter(folder.name) or settings.excludes(folder / "image", Path(root)):
            continue
        days = [day for day in (*folder.glob("[0-9]*/"), *folder.glob("[0-9]*/[0-9]*/")) if _is_day(day, root)]
        for place in days or [folder]:
            if not any(map(is_media, walk(place, quietly=True))):
                others = sum(file.suffix.lower() not in _TEXT for file in walk(place, quietly=True))
                found[sample_of(str(place / "image"), root)] = others
    return found
