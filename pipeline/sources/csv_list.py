"""Lists of images as CSV or TSV: ours, hand-made ones, EcoTaxa's and Timelapse's."""

import os
from collections import Counter
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.locations import user_path
from pipeline.sources.files import IMAGE_SUFFIXES
from pipeline.sources.finder import Finder, check_found
from pipeline.sources.items import Entry, Facts, Region, Source, split_named, split_of
from pipeline.sources.names import class_name
from pipeline.sources.settings import FindingSettings, ReadingSettings
from pipeline.sources.tables import Columns, NoHeader, NotUtf8, Sheet, as_amount, as_date, date_in, unguarded

IMAGE_COLUMNS = ("filename", "imagename", "image", "file", "path", "filepath", "imagepath", "imgfilename")
LABEL_COLUMNS = ("label", "classname", "class", "objectannotationcategory")
SAMPLE_COLUMNS: Columns = {
    "sample": ("sample", "sampleid", "samplename"),
    "date": ("date", "objectdate", "sampledate", "datetime"),
    "volume": ("volume", "effort"),
}
_PREDICTED = "pnovel"  # The column by which our own output is known.
_CONFIRMED = ("confirmed", "checked", "validated")
_OTHERS: Columns = {
    "split": ("split", "set"),
    "folder": ("relativepath", "folder", "subfolder", "directory"),
    "by": ("confirmedby", "objectannotationpersonname"),
    "object": ("objectid",),
}


def _needed(settings: FindingSettings, labelled: bool) -> Columns:
    image = settings.image_column
    label = getattr(settings, "label_column", None)
    return {"image": [image] if image else IMAGE_COLUMNS} | (
        {"label": [label] if label else LABEL_COLUMNS} if labelled else {}
    )


def _sheet(file: Path, settings: FindingSettings, labelled: bool = True) -> Sheet:
    remedy = (
        "`filename,label` or `class_name,image_name`. "
        "Add one, or name its columns with --image-column and --label-column."
    )
    return Sheet.of(
        file, _needed(settings, labelled), remedy if labelled else "`path`. Add one, or use --image-column."
    )


def why_not_a_list(file: Path, settings: ReadingSettings) -> str | None:
    """For a table that lies in a source's folder. One that names images, but cannot be read as asked, is refused."""
    try:
        sheet = _sheet(file, settings)
        if _PREDICTED in sheet.header:
            return f"{file} holds predictions. To teach from it, name the file itself."
        return None if next(sheet.rows(_needed(settings, True)), None) else f"{file} has no rows."
    except NoHeader as error:
        text = file.read_bytes()[: 2**16].replace(b"\0", b"").lower()
        names_images = any(suffix.encode() in text for suffix in IMAGE_SUFFIXES)
        signs = (names_images, isinstance(error, NotUtf8), bool(settings.label_column or settings.image_column))
        if sum(signs) > 1:
            raise PcocError(f"{error} To go by the folders instead, pass --source-format folders.") from None
        return str(error)


def _rows(sheet: Sheet, settings: FindingSettings, labelled: bool) -> list[tuple[str, dict[str, str]]]:
    ours = _PREDICTED in sheet.header
    box = ["box"] if ours or not labelled else []
    status = ["objectannotationstatus", "status"] if ours else ["objectannotationstatus"]
    rows = list(sheet.rows({**_needed(settings, True), **SAMPLE_COLUMNS, **_OTHERS, "box": box, "status": status}))
    for where, cells in rows:
        if not cells["image"]:
            raise PcocError(f"{where}: a label without a file name.")
        if labelled and cells["split"] and not split_named(cells["split"]):
            raise PcocError(f"{where}: the split {cells['split']!r} is none of train, val and test.")
    return [(where, {name: unguarded(cell) for name, cell in cells.items()}) for where, cells in rows] if ours else rows


def _facts(where: str, cells: dict[str, str], strict: bool, delimiter: str) -> Facts:
    """Only a count depends on dates and volumes, so only a `strict` reading refuses those that it cannot read."""
    day = as_date(cells["date"], where) if strict else date_in(cells["date"])
    volume = as_amount(cells["volume"], where, delimiter) if strict else None
    texts = {"sample": cells["sample"], "confirmed_by": cells["by"], "object_id": cells["object"]}
    return Facts(date=day, volume=volume, **{name: text or None for name, text in texts.items()})  # type: ignore[arg-type]


def list_entries(file: Path, settings: FindingSettings, labelled: bool, strict: bool) -> tuple[list[Entry], list[str]]:
    """With notes. Where a list tells labels that a person gave from others, only the first count. Unless it is read as
    `labelled`, only they do."""
    sheet = _sheet(file, settings, labelled)
    rows = _rows(sheet, settings, labelled)
    top = user_path(settings.images).absolute() if settings.images else file.parent
    folders = [top, top / "images", top / file.stem]
    if _PREDICTED in sheet.header and not settings.images:  # Our own lists have the paths as they were typed.
        folders.insert(0, Path.cwd())
    joined = [f"{cells['folder']}/{cells['image']}" if cells["folder"] else cells["image"] for _, cells in rows]
    find = Finder(file, folders, joined, bool(settings.images))
    in_folders = [name for (_, cells), name in zip(rows, joined, strict=True) if cells["folder"]]
    if in_folders and not any(os.path.isfile(find(name)) for name in in_folders):
        joined = [cells["image"] for _, cells in rows]  # That column means something else.
        find = Finder(file, folders, joined, bool(settings.images))
    with_status = "objectannotationstatus" in sheet.header or {_PREDICTED, "status"} <= set(sheet.header)
    entries = []
    unconfirmed = Counter[str]()
    objects: set[str] = set()
    for (where, cells), name in zip(rows, joined, strict=True):
        if "imgrank" in sheet.header and cells["object"] in objects:
            continue
        objects.update(filter(None, [cells["object"]]))
        label = class_name(cells["label"]) or None
        if label and (cells["status"].lower() not in _CONFIRMED if with_status else not labelled):
            unconfirmed[cells["status"].lower() or "with no status"] += 1
            label = None
        region = Region.parsed(cells["box"], where) if cells["box"] else None
        entries.append(
            Entry(
                find(name, cells["label"]),
                label,
                split_named(cells["split"]),
                None,
                _facts(where, cells, strict, sheet.delimiter),
                region,
            )
        )
    check_found(file, [entry.path for entry in entries])
    notes = []
    if labelled and unconfirmed:
        kinds = ", ".join(f"{count:,} {status}" for status, count in unconfirmed.items())
        notes.append(f"Only labels that a person confirmed are used, and not these of {file.name}: {kinds}.")
    if further := len(rows) - len(entries):
        notes.append(f"Left out {further:,} further images of objects that {file.name} lists twice.")
    return entries, notes


def csv_source(root: Path, files: list[Path], settings: FindingSettings, labelled: bool, strict: bool) -> Source:
    listed: dict[Entry, None] = {}  # A repeated row counts once.
    notes = []
    for file in files:
        entries, said = list_entries(file, settings, labelled, strict)
        listed.update(dict.fromkeys(entry._replace(split=entry.split or split_of(file, root)) for entry in entries))
        notes += said
    kept = [entry for entry in listed if not settings.excludes(entry.path, root)]
    name = str(files[0] if len(files) == 1 else root)
    return Source.of_files(name, files, kept, notes)
