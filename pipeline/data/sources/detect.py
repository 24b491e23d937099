"""Recognises what kind of source a name or a path is."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline.console import say, some, warn
from pipeline.data.settings import FindingSettings, ReadingSettings
from pipeline.data.sources.archives import unpacked
from pipeline.data.sources.arrays import array_source
from pipeline.data.sources.boxes import box_entries
from pipeline.data.sources.csv_list import csv_source, why_not_a_list
from pipeline.data.sources.folders import Naming, folder_source
from pipeline.data.sources.glyphs import glyph_source
from pipeline.data.sources.parquet import parquet_source
from pipeline.data.sources.parts import Source, file_parts, is_image, split_of, walk
from pipeline.errors import PcocError
from pipeline.storage import home, user_path

_SUFFIXES = {"parquet": (".parquet",), "arrays": (".pkl", ".pickle", ".npz"), "csv": (".csv", ".tsv")}
_FLAGS = {  # The kinds of source on which each has an effect.
    "image_column": ("csv", "parquet"),
    "label_column": ("csv", "parquet"),
    "images": ("csv",),
    "min_confidence": (),
    "class_depth": ("folders",),
}
_KINDS = (
    "class folders, CSV lists, an EcoTaxa export, a COCO or MegaDetector file, Parquet, "
    "or MiniImageNet or TieredImageNet caches (.pkl, .npz)"
)


def _omniglot() -> Path:
    downloads = home() / "downloads"
    folder = downloads / "omniglot-py"
    for part in ("images_background", "images_evaluation"):
        if not (folder / part).is_dir():
            from torchvision.datasets import Omniglot

            say(f"Downloading Omniglot's {part} to {folder}.")
            try:
                Omniglot(str(downloads), background=part == "images_background", download=True)
            except (OSError, RuntimeError) as error:
                raise PcocError(f"Cannot download Omniglot ({error}). Unpack its two archives in {folder}.") from None
    return folder


def is_boxes(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def is_ecotaxa(file: Path) -> bool:
    return file.name.lower().startswith("ecotaxa") and file.suffix.lower() == ".tsv"


def files_under(folder: Path, settings: FindingSettings, quietly: bool = False) -> list[Path]:
    every = list(walk(folder, quietly=quietly))
    kept = [file for file in every if not settings.excludes(file, folder)]
    if settings.exclude and not quietly:
        warn(f"--exclude leaves out {len(every) - len(kept):,} of {len(every):,} files.")
    return kept


def _lists(root: Path, tables: list[Path], settings: ReadingSettings) -> tuple[list[Path], list[str]]:
    """Those of a folder's tables that are meant as lists of labels, and a note on each of the others."""
    lists, notes = [], []
    for file in (file for file in tables if len(file.relative_to(root).parts) <= 2 or is_ecotaxa(file)):
        # A table that is named after a split is meant as a list, so its faults are reported.
        if split_of(file, file.parent) or is_ecotaxa(file) or (reason := why_not_a_list(file, settings)) is None:
            lists.append(file)
        else:
            notes.append(f"Not read as a list of labels: {reason}")
    return lists, notes


def find_source(name: str, settings: ReadingSettings, naming: Naming | None = None) -> Source:
    naming = naming or Naming()
    if settings.class_depth is not None:
        naming = replace(naming, depth=settings.class_depth or None)
    path = unpacked(Path(os.path.realpath(user_path(name))))
    if not os.path.exists(path):
        if name == "glyphs":
            return glyph_source()
        if name == "omniglot":
            return folder_source(folder := _omniglot(), [file for file in walk(folder) if is_image(file)], Naming())
        raise PcocError(f"There is no file or folder {path}.")
    if is_boxes(path):
        entries, said = box_entries(path, settings)
        return Source(
            str(path), [path, *{entry.path: None for entry in entries}], partial(file_parts, entries), notes=said
        )
    root, files = (path, files_under(path, settings)) if path.is_dir() else (path.parent, [path])
    found = {kind: [f for f in files if f.suffix.lower() in suffixes] for kind, suffixes in _SUFFIXES.items()}
    found["folders"] = [file for file in files if is_image(file) and file.parent != root]
    notes: list[str] = []
    if path.is_dir() and settings.source_format in (None, "csv"):
        found["csv"], notes = _lists(root, found["csv"], settings)
    kinds = [kind for kind in found if found[kind] and not (kind == "folders" and found["csv"])]
    if settings.source_format:
        kinds = [settings.source_format] if found[settings.source_format] else []
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({found[kind][0]})" for kind in kinds)
        raise PcocError(f"{path} holds {examples}. Choose one with --source-format.")
    if not kinds and not (path.is_dir() and any(map(is_image, files))):
        raise PcocError(
            " ".join([f"{path} {'holds no images' if files else 'is empty'}. A source is {_KINDS}.", *notes])
        )
    kind = kinds[0] if kinds else "folders"
    settings.warn_idle(f"on a source of {kind}", *(flag for flag, uses in _FLAGS.items() if kind not in uses))
    if kind == "parquet":
        return parquet_source(root, found[kind], settings)
    if kind == "arrays":
        return array_source(root, found[kind])
    try:
        source = csv_source(root, found[kind], settings) if kind == "csv" else folder_source(root, files, naming)
    except PcocError as error:
        raise PcocError(" ".join([str(error), *notes])) from None
    if kind == "csv" and path.is_dir():
        listed = set(source.files)
        unlisted = sum(is_image(file) and file not in listed for file in files)
        notes += [f"Left out {unlisted:,} images that {some([f.name for f in found[kind]])} does not list."] * (
            unlisted > 0
        )
    return replace(source, notes=source.notes + notes)
