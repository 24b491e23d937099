"""The one way from anything that a user names to a source."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.locations import Location, user_path
from pipeline.sources.archives import is_archive, unpacked
from pipeline.sources.arrays import array_source
from pipeline.sources.boxes import box_source
from pipeline.sources.csv_list import csv_source, why_not_a_list
from pipeline.sources.files import files_under, is_image
from pipeline.sources.folders import Naming, folder_source
from pipeline.sources.glyphs import glyph_source
from pipeline.sources.items import Entry, Source, split_of
from pipeline.sources.omniglot import omniglot_source
from pipeline.sources.parquet import parquet_source
from pipeline.sources.settings import FindingSettings, ReadingSettings

_BUILT_IN = {"glyphs": glyph_source, "omniglot": omniglot_source}
_SUFFIXES = {
    "boxes": (".json",),
    "csv": (".csv", ".tsv"),
    "parquet": (".parquet", ".pq"),
    "arrays": (".pkl", ".pickle", ".npz"),
}
_FLAGS = {  # The kinds of source on which each has an effect.
    "image_column": {"csv", "parquet"},
    "label_column": {"csv", "parquet"},
    "images": {"csv", "boxes"},
    "min_confidence": {"boxes"},
    "class_depth": {"folders"},
}
_KINDS = (
    "class folders, CSV lists, an EcoTaxa export, a COCO or MegaDetector file, Parquet, "
    "or MiniImageNet or TieredImageNet caches (.pkl, .npz)"
)


class Choice(NamedTuple):
    """How a file or a folder is read."""

    kind: str
    files: list[Path]  # Of that kind.
    notes: list[str]


def _kind_of(file: Path) -> str:
    return next((kind for kind, suffixes in _SUFFIXES.items() if file.suffix.lower() in suffixes), "images")


def _is_ecotaxa(file: Path) -> bool:
    return file.name.lower().startswith("ecotaxa") and file.suffix.lower() == ".tsv"


def is_list(path: Path) -> bool:
    """Whether it names its images, so that they cannot be found by walking through a folder."""
    if path.is_dir():
        return any(map(_is_ecotaxa, path.iterdir()))
    return _kind_of(path) in ("boxes", "csv") or is_archive(path)


def _lists(root: Path, tables: list[Path], settings: ReadingSettings) -> tuple[list[Path], list[str]]:
    """Those of a folder's tables that are meant as lists of labels, and a note on each of the others."""
    lists = []
    notes = []
    for file in (file for file in tables if len(file.relative_to(root).parts) <= 2 or _is_ecotaxa(file)):
        # A table that is named after a split is meant as a list, so its faults are reported.
        if split_of(file, file.parent) or _is_ecotaxa(file) or (reason := why_not_a_list(file, settings)) is None:
            lists.append(file)
        else:
            notes.append(f"Not read as a list of labels: {reason}")
    return lists, notes


def _choose_labelled(folder: Path, files: list[Path], settings: ReadingSettings) -> Choice:
    found = {kind: [file for file in files if _kind_of(file) == kind] for kind in ("parquet", "arrays", "csv")}
    found["folders"] = [file for file in files if is_image(file) and file.parent != folder]
    notes: list[str] = []
    if settings.source_format in (None, "csv"):
        found["csv"], notes = _lists(folder, found["csv"], settings)
    wanted = [settings.source_format] if settings.source_format else list(found)
    kinds = [kind for kind in wanted if found[kind]]
    if "csv" in kinds and "folders" in kinds:
        kinds.remove("folders")
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({found[kind][0]})" for kind in kinds)
        raise PcocError(f"{folder} holds {examples}. Choose one with --source-format.")
    if not kinds and not any(map(is_image, files)):
        problem = "holds no images" if files else "is empty"
        raise PcocError(" ".join([f"{folder} {problem}. A source is {_KINDS}.", *notes]))
    kind = kinds[0] if kinds else "folders"
    return Choice(kind, files if kind == "folders" else found[kind], notes)


def _choose_unlabelled(files: list[Path]) -> Choice:
    if exports := [file for file in files if _is_ecotaxa(file)]:
        return Choice("csv", exports, [])
    tables = [file for file in files if _kind_of(file) == "parquet"]
    if tables and not any(map(is_image, files)):
        return Choice("parquet", tables, [])
    return Choice("images", files, [])


def _read(path: Path, choice: Choice, settings: FindingSettings, naming: Naming | None, strict: bool) -> Source:
    root = path if path.is_dir() else path.parent
    match choice.kind:
        case "boxes":
            return box_source(path, settings, labelled=bool(naming))
        case "csv":
            return csv_source(root, choice.files, settings, bool(naming), strict)
        case "parquet":
            return parquet_source(root, choice.files, settings, labelled=bool(naming))
        case "arrays":
            return array_source(root, choice.files)
        case "folders" if naming:
            return folder_source(root, choice.files, naming)
    if naming:
        raise PcocError(f"{path} holds no images with labels. A source is {_KINDS}.")
    entries = [Entry(file, None, None) for file in choice.files if file == path or is_image(file)]
    skipped = [str(file) for file in choice.files if not (file == path or is_image(file))]
    return replace(Source.of_files(path, [], entries, []), skipped=skipped)


def _of_ours(name: str) -> Source | None:
    """A store or a recogniser. Their readers are slow to import, and are built on this package."""
    from pipeline.store.as_source import store_source
    from pipeline.store.store import is_store

    if (user_path(name) / "recognizer.json").is_file():
        from pipeline.recognizer.as_source import recognizer_source

        return recognizer_source(user_path(name))
    return store_source(Location.of(name)) if is_store(Location.of(name)) else None


def open_source(
    name: str, settings: FindingSettings, naming: Naming | None = None, strict: bool = False, quietly: bool = False
) -> Source:
    """With a `naming`, its images must have labels, and `settings` are `ReadingSettings`.

    `strict` is as for `list_entries`. With `quietly`, nothing is said of the files that are passed over.
    """
    path = user_path(name)
    if not path.is_file() and (ours := _of_ours(name)):
        return ours
    if name in _BUILT_IN and not path.exists():
        return _BUILT_IN[name]()
    path = unpacked(Path(os.path.realpath(path)) if naming else path)
    if naming and not path.exists():
        raise PcocError(f"There is no file or folder {path}.")
    files = files_under(path, settings, quietly) if path.is_dir() else []
    if not path.is_dir():
        choice = Choice(_kind_of(path) if path.is_file() else "images", [path], [])
    elif naming and isinstance(settings, ReadingSettings):
        choice = _choose_labelled(path, files, settings)
        if settings.class_depth is not None:
            naming = replace(naming, depth=settings.class_depth or None)
    else:
        choice = _choose_unlabelled(files)
    try:
        source = _read(path, choice, settings, naming, strict)
    except PcocError as error:
        raise PcocError(" ".join([str(error), *choice.notes])) from None
    notes = source.notes + choice.notes
    if choice.kind == "csv" and (unlisted := set(filter(is_image, files)) - set(source.files)):
        notes.append(f"Left out {len(unlisted):,} images that {some([f.name for f in choice.files])} does not list.")
    return replace(source, kind=choice.kind, notes=notes)


def warn_of_unused_flags(sources: Sequence[Source], settings: FindingSettings) -> None:
    kinds = {source.kind for source in sources}
    unused = [flag for flag, uses in _FLAGS.items() if not kinds & uses]
    settings.warn_idle(f"on a source of {' and '.join(sorted(kinds))}", *unused)
