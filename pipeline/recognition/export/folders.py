"""Sorts images into one folder a class and one a group. It never moves or replaces a file."""

import os
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from pipeline.data.sources.folders import ALONE, folder_name, group_folder
from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.recognition.answers import Discovered


def check_target(given: str, sources: Sequence[Path]) -> Path:
    """An earlier sorting numbered its groups differently, so the folder must be new or empty."""
    folder = output_path(given, "--sort-into")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PcocError(f"{folder} is there already. --sort-into needs a new or empty folder.")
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


def sort_into(folder: Path, paths: Sequence[str], results: Sequence[Discovered], copy: bool) -> None:
    """Hard links take no room, and stay whole if the inbox is cleared."""
    for path, found in zip(map(Path, paths), results, strict=True):
        name = folder_name(found.label) if found.label else ALONE if found.group is None else group_folder(found.group)
        (folder / name).mkdir(parents=True, exist_ok=True)
        others = (folder / name / f"{path.stem}-{n}{path.suffix}" for n in count(2))
        target = folder / name / path.name
        _place(path, next(t for t in others if not t.exists()) if target.exists() else target, copy)
