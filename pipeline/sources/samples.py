"""The samples that a source's folders stand for."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.sources.files import is_clutter, is_image, walk
from pipeline.sources.names import class_name
from pipeline.sources.settings import FindingSettings

_TEXT = (".txt", ".log", ".csv", ".tsv", ".json", ".xml", ".md", ".ini")  # What cameras and people leave in a folder.


def sample_of(path: str, root: str) -> str:
    """The first folder below `root`. Images that lie in `root` itself are one sample, with its name."""
    first, below, _ = os.path.relpath(path, root).partition(os.sep)
    return class_name(first if below else os.path.basename(os.path.abspath(root)))


def sample_names(paths: pa.ChunkedArray, given: pa.ChunkedArray) -> pa.Array:
    """Where none is `given`, a file's sample is its first folder below the one that holds all the files."""
    if not given.null_count:
        return given.combine_chunks()
    folders = pc.replace_substring_regex(paths, r"[^/\\]*$", "").combine_chunks().dictionary_encode()
    whole = [os.path.abspath(folder) for folder in folders.dictionary.to_pylist()]
    root = os.path.commonpath(whole)
    names = pa.array([sample_of(os.path.join(folder, "image"), root) for folder in whole])
    return pc.coalesce(given.combine_chunks(), names.take(folders.indices))


def without_images(root: str, settings: FindingSettings) -> dict[str, int]:
    """The samples below `root` that hold no image, each with its number of other files that may be pictures."""
    found = {}
    for folder in sorted(Path(root).iterdir()) if os.path.isdir(root) else ():
        if not folder.is_dir() or is_clutter(folder.name) or settings.excludes(folder / "image", Path(root)):
            continue
        if not any(map(is_image, walk(folder, quietly=True))):
            found[class_name(folder.name)] = sum(f.suffix.lower() not in _TEXT for f in walk(folder, quietly=True))
    return found
