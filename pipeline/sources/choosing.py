"""Decides what a file or a folder is. A folder is taken for classes only if nothing in it says otherwise."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.sources.camtrap import is_package
from pipeline.sources.csv_list import BY_THE_FOLDERS, why_not_a_list
from pipeline.sources.files import PARQUET_SUFFIXES, is_media, names_images, start_of
from pipeline.sources.items import split_named, split_of
from pipeline.sources.json_labels import is_label_json
from pipeline.sources.settings import ReadingSettings
from pipeline.sources.tables import key
from pipeline.sources.yolo import label_files

KINDS = (
    "class folders, CSV lists, an export of EcoTaxa, COCO, YOLO or Label Studio, metadata.jsonl, a detector's file, "
    "Camtrap DP, Parquet, or MiniImageNet or TieredImageNet caches (.pkl, .npz)"
)
_SUFFIXES = {
    "json": (".json", ".jsonl"),
    "csv": (".csv", ".tsv"),
    "yolo": (".yaml", ".yml"),
    "parquet": PARQUET_SUFFIXES,
    "arrays": (".pkl", ".pickle", ".npz"),
}
_LABEL_FILES = ("csv", "json", "yolo")  # The kinds whose images may lie in folders of any name.
# Of Pascal VOC, CVAT, LabelMe, Create ML, Supervisely and VGG's annotator.
_OTHER_LABELS = re.compile(rb'<bndbox|<box |<polygon |"(shapes|classTitle|shape_attributes)"|"coordinates"\W+x')
_NO_CLASSES = ("images", "image", "imgs", "img", "jpegimages", "objtraindata")


class Choice(NamedTuple):
    """How a file or a folder is read."""

    kind: str
    files: list[Path]  # Of that kind.
    notes: list[str]
    noted: Collection[Path] = ()  # The files that the notes are about.


def is_ecotaxa(file: Path) -> bool:
    return file.name.lower().startswith("ecotaxa") and file.suffix.lower() in (".tsv", ".txt")


def kind_of(file: Path) -> str:
    if is_package(file):
        return "camtrap"
    if is_ecotaxa(file):
        return "csv"
    return next((kind for kind, suffixes in _SUFFIXES.items() if file.suffix.lower() in suffixes), "images")


def _lists(root: Path, tables: list[Path], settings: ReadingSettings) -> tuple[list[Path], dict[Path, str]]:
    """Those of a folder's tables that are meant as lists of labels, and a note on each of the others near its top."""
    lists = []
    notes = {}
    for file in tables:
        near = len(file.relative_to(root).parts) <= 2
        # A table that is named after a split is meant as a list, so its faults are reported.
        if is_ecotaxa(file) or (near and split_of(file, file.parent)):
            lists.append(file)
        elif not (near or names_images(file)):
            continue
        elif reason := why_not_a_list(file, settings):
            notes[file] = f"Not read as a list of labels: {reason}"
        else:
            lists.append(file)
    return lists, notes


def _refuse_other_labels(others: Sequence[Path]) -> None:
    texts = [file for file in others if file.suffix.lower() in (".xml", ".json")]
    some_of_them = texts[:: 1 + len(texts) // 100]
    if found := next((file for file in some_of_them if _OTHER_LABELS.search(start_of(file))), None):
        raise PcocError(
            f"{found} holds labels in a form that pcoc does not read. Export them as COCO or YOLO. {BY_THE_FOLDERS}"
        )


def choose_labelled(folder: Path, files: list[Path], settings: ReadingSettings) -> Choice:
    asked = settings.source_format
    others = [file for file in files if not is_media(file)]
    if not asked and (packages := list(filter(is_package, others))):
        return Choice("camtrap", packages, [])
    its_kind = {file: kind_of(file) for file in others}
    found = {kind: [file for file in others if its_kind[file] == kind] for kind in ("parquet", "arrays", "csv", "json")}
    found["json"] = list(filter(is_label_json, found["json"]))
    found["yolo"] = list(label_files(files).values())
    found["folders"] = [file for file in files if is_media(file) and file.parent != folder]
    notes: dict[Path, str] = {}
    if asked in (None, "csv"):
        found["csv"], notes = _lists(folder, found["csv"], settings)
    kinds = [kind for kind in ([asked] if asked else found) if found[kind]]
    if "folders" in kinds and set(kinds) & set(_LABEL_FILES):
        kinds.remove("folders")
    if len(kinds) > 1:
        examples = " and ".join(f"{kind} ({found[kind][0]})" for kind in kinds)
        raise PcocError(f"{folder} holds {examples}. Choose one with --source-format.")
    if not kinds and not any(map(is_media, files)):
        problem = "holds no images" if files else "is empty"
        raise PcocError(" ".join([f"{folder} {problem}. A source is {KINDS}.", *notes.values()]))
    if not kinds and asked not in (None, "folders"):
        raise PcocError(" ".join([f"{folder} holds nothing of --source-format {asked}.", *notes.values()]))
    kind = kinds[0] if kinds else "folders"
    if kind == "folders" and not asked:
        _refuse_other_labels(others)
    return Choice(kind, files if kind in ("folders", "yolo") else found[kind], list(notes.values()), notes)


def choose_unlabelled(files: list[Path]) -> Choice:
    """Boxes are used only if their file is named, since a folder may hold several detectors' results."""
    others = [file for file in files if not is_media(file)]
    for kind, is_one in (("camtrap", is_package), ("csv", is_ecotaxa)):
        if exports := list(filter(is_one, others)):
            return Choice(kind, exports, [])
    tables = [file for file in others if kind_of(file) == "parquet"]
    if tables and len(others) == len(files):
        return Choice("parquet", tables, [])
    lists = [file for file in others[:1000] if kind_of(file) == "json" and is_label_json(file)]
    note = f"Whole images are judged. For the boxes or times in {some(list(map(str, lists)), 2)}, name that file."
    return Choice("images", files, [note] if lists else [], lists)


def check_are_classes(root: Path, labels: Collection[str], known: Collection[str], unread: Sequence[Path]) -> None:
    """Of the classes that were made from folders' names. One called `train` may be of trains."""
    plain = [label for label in labels if key(label.rpartition("/")[2]) in _NO_CLASSES or split_named(label)]
    if len(plain) < len(labels) or set(labels) <= set(known):
        return
    if len(labels) > 1 or unread or not split_named(plain[0]):
        elsewhere = f"Its labels may be in {some(list(map(str, unread)), 3)}. " if unread else ""
        raise PcocError(
            f"The folders of {root} name no classes, only {some(sorted(labels))}. {elsewhere}{BY_THE_FOLDERS}"
        )
