"""Sorts images into one folder a class and one a group. It never moves or replaces a file."""

import os
import shutil
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.images.decoding import cut_out
from pipeline.locations import new_folder
from pipeline.reports.file_names import free_name, named_with
from pipeline.reports.pictures import picture_of
from pipeline.reports.rows import ResultRow
from pipeline.schema import Intake
from pipeline.sources.files import common_folder
from pipeline.sources.folders import ALONE, folder_name, group_folder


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


def sort_into(folder: Path, rows: Sequence[ResultRow], intake: Intake | None, copy: bool) -> None:
    """All of them or none. Hard links take no room, and stay whole if the inbox is cleared. A box is cut out, and a
    clip goes whole to its verdict. A name starts with the folders that tell its file from the others, such as its site.
    """
    picture = lru_cache(1)(lambda path, frame: picture_of(path, frame, None, intake and Intake(levels=intake.levels)))
    root = common_folder([row.path for row in rows] or [os.sep])
    try:
        with new_folder(folder) as draft:
            for row in (row for row in rows if row.box or row.facts.frame is None or row.decides):
                path = Path(row.path)
                name = os.path.relpath(path, root).replace(os.sep, "_")
                group = getattr(row.found, "group", None)
                new = group_folder(group) if group else ALONE
                place = draft / (folder_name(row.found.label) if row.found.label else new)
                place.mkdir(exist_ok=True)
                if row.box:
                    file = free_name(place, named_with(name, row.facts.frame, row.box, ".png"))
                    cut_out(picture(path, row.facts.frame), row.box).save(file)
                else:
                    _place(path, free_name(place, name), copy)
    except OSError as error:
        raise PcocError(f"Cannot sort into {folder}: {error.strerror}. Nothing was written, so run it again.") from None
