"""Recognises what kind of source a name or a path is."""

from pathlib import Path

from pipeline.console import say
from pipeline.data.settings import SourceSettings
from pipeline.data.sources.arrays import array_source
from pipeline.data.sources.csv_list import csv_source, is_list
from pipeline.data.sources.folders import folder_source
from pipeline.data.sources.glyphs import glyph_source
from pipeline.data.sources.parquet import parquet_source
from pipeline.data.sources.parts import Source, is_image, split_of, walk
from pipeline.errors import PcocError
from pipeline.storage import home

_SUFFIXES = {"parquet": (".parquet",), "arrays": (".pkl", ".pickle", ".npz"), "csv": (".csv", ".tsv")}
_KINDS = "class folders, CSV lists, Parquet, or MiniImageNet or TieredImageNet caches (.pkl, .npz)"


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


def find_source(name: str, settings: SourceSettings) -> Source:
    path = Path(name).expanduser().resolve()
    if not path.exists():
        if name == "glyphs":
            return glyph_source()
        if name == "omniglot":
            return folder_source(folder := _omniglot(), [file for file in walk(folder) if is_image(file)])
        raise PcocError(f"There is no file or folder {path}.")
    root, files = (path, list(walk(path))) if path.is_dir() else (path.parent, [path])
    found = {kind: [f for f in files if f.suffix.lower() in suffixes] for kind, suffixes in _SUFFIXES.items()}
    found["folders"] = [file for file in files if is_image(file) and file.parent != root]
    if path.is_dir():
        # A table that is named after a split is meant as a list, so its faults are reported.
        tables = [file for file in found["csv"] if len(file.relative_to(root).parts) <= 2]
        found["csv"] = [file for file in tables if split_of(file, file.parent) or is_list(file, settings)]
    kinds = [kind for kind in found if found[kind] and not (kind == "folders" and found["csv"])]
    if settings.source_format:
        kinds = [settings.source_format] if found[settings.source_format] else []
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({found[kind][0]})" for kind in kinds)
        raise PcocError(f"{path} holds {examples}. Choose one with --source-format.")
    if kinds == ["parquet"]:
        return parquet_source(root, found["parquet"], settings)
    if kinds == ["arrays"]:
        return array_source(root, found["arrays"])
    if kinds == ["csv"]:
        return csv_source(root, found["csv"], settings)
    if kinds or (path.is_dir() and any(map(is_image, files))):
        return folder_source(root, files)
    raise PcocError(f"{path} {'holds no images' if files else 'is empty'}. A source is {_KINDS}.")
