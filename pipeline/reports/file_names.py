"""Names for the files that results are written to."""

import os
from itertools import chain, count
from pathlib import Path

from pipeline.images.decoding import Box

MAX_NAME_BYTES = 255


def free_name(folder: Path, name: str) -> Path:
    """A name that is taken gets a number. A long one makes room for that."""
    stem, ending = os.path.splitext(name)
    short = os.fsencode(stem)[: MAX_NAME_BYTES - 12 - len(os.fsencode(ending))].decode(errors="ignore")
    first = name if len(os.fsencode(name)) <= MAX_NAME_BYTES else short + ending
    names = chain([first], (f"{short}-{n}{ending}" for n in count(2)))
    return next(folder / name for name in names if not (folder / name).exists())


def named_with(name: str, frame: int | None, box: Box | None, ending: str) -> str:
    """For a part of the file of that name."""
    stem = os.fsencode(os.path.splitext(name)[0])[:180].decode(errors="ignore")
    return "_".join([stem, *([] if frame is None else [f"frame{frame}"]), *map(str, box or ())]) + ending
