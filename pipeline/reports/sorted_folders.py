"""Sorts images into one folder a class and one a group. It never moves or replaces a file."""

import os
import shutil
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, count
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.images.decoding import Box, cut_out, decode
from pipeline.locations import new_folder
from pipeline.reports.rows import ResultRow
from pipeline.sources.folders import ALONE, folder_name, group_folder

MAX_NAME_BYTES = 255


def claim_new_folder(given: str, sources: Sequence[Path], flag: str) -> Path:
    """An earlier sorting numbered its groups differently, so the folder must be new or empty."""
    folder = output_path(given, flag)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PcocError(f"{folder} is there already. {flag} needs a new or empty folder.")
    if any(source.is_dir() and folder.resolve().is_relative_to(source.resolve()) for source in sources):
        raise PcocError(
            f"{folder} is inside the inbox, so its images would be found twice next time. Put it elsewhere."
        )
    return folder


def _place(source: Path, target: Path, copy: bool) -> None:
    if not copy:
        try:
            return os.link(source.resolve(), target)
        except FileExistsError:
            raise
        except OSError:  # Another disk, or one without links.
            pass
    with source.open("rb") as original, target.open("xb") as file:
        shutil.copyfileobj(original, file)


def free_name(folder: Path, name: str) -> Path:
    """A name that is taken gets a number, for which a long one makes room."""
    stem, ending = os.path.splitext(name)
    short = os.fsencode(stem)[: MAX_NAME_BYTES - 12 - len(os.fsencode(ending))].decode(errors="ignore")
    names = chain([name], (f"{short}-{n}{ending}" for n in count(2)))
    return next(folder / name for name in names if not (folder / name).exists())


def named_with(path: Path, box: Box | None, ending: str) -> str:
    return "_".join([os.fsencode(path.stem)[:180].decode(errors="ignore"), *map(str, box or ())]) + ending


def sort_into(folder: Path, rows: Sequence[ResultRow], copy: bool) -> None:
    """All of them or none. Hard links take no room, and stay whole if the inbox is cleared. A box is cut out."""
    picture = lru_cache(1)(decode)
    try:
        with new_folder(folder) as draft:
            for path, found, box in ((Path(row.path), row.found, row.box) for row in rows):
                group = getattr(found, "group", None)
                new = group_folder(group) if group else ALONE
                place = draft / (folder_name(found.label) if found.label else new)
                place.mkdir(exist_ok=True)
                if box:
                    cut_out(picture(path), box).save(free_name(place, named_with(path, box, ".png")))
                else:
                    _place(path, free_name(place, path.name), copy)
    except OSError as error:
        raise PcocError(f"Cannot sort into {folder}: {error.strerror}. Nothing was written, so run it again.") from None
