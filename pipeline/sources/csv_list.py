"""Lists of images as CSV or TSV: ours, hand-made ones, EcoTaxa's and Timelapse's."""

import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.images.clips import is_video
from pipeline.sources.box_columns import BoxColumns
from pipeline.sources.dates import DAY, Dates
from pipeline.sources.files import names_images
from pipeline.sources.finder import Finder, check_found
from pipeline.sources.items import Entry, Facts, sequence_burst, split_named
from pipeline.sources.names import class_name
from pipeline.sources.sample_lists import SAMPLE_COLUMNS
from pipeline.sources.settings import FindingSettings, ReadingSettings
from pipeline.sources.tables import Columns, NoHeader, NotUtf8, Sheet, as_amount, unguarded

IMAGE_COLUMNS = ("filename", "imagename", "image", "file", "path", "filepath", "imagepath", "imgfilename")
LABEL_COLUMNS = ("label", "classname", "class", "objectannotationcategory")
BY_THE_FOLDERS = "To go by the folders instead, pass --source-format folders."
_PREDICTED = "pnovel"  # The column by which our own output is known.
_ECOTAXA_STATUS = "objectannotationstatus"
_CONFIRMED = ("confirmed", "checked", "validated")
_REVIEWED = ("validated", "dubious")  # The statuses that only a person gives in EcoTaxa.
_LOOKED_AT = 2000  # Rows, to see where a list's files are. If none of those is there, all rows are looked at.
_OTHERS: Columns = {
    "split": ("split", "set"),
    "folder": ("relativepath", "folder", "subfolder", "directory"),
    "by": ("confirmedby", "objectannotationpersonname"),
    "object": ("objectid",),
    "time": ("datetimeoriginal", "datetime", "timestamp", "capturetime", "time", "objecttime"),
    "sequence": ("seqid", "sequenceid", "sequence", "burstid", "burst"),
    "frame": ("frame", "framenumber"),
}
Cells = dict[str, str]


def _needed(settings: FindingSettings, labelled: bool) -> Columns:
    image = settings.image_column
    label = getattr(settings, "label_column", None)
    return {"image": [image] if image else IMAGE_COLUMNS} | (
        {"label": [label] if label else LABEL_COLUMNS} if labelled else {}
    )


def _sheet(file: Path, settings: FindingSettings, labelled: bool = True) -> Sheet:
    remedy = "`path`. Add one, or use --image-column."
    if labelled:
        remedy = (
            "`filename,label` or `class_name,image_name`. "
            "Add one, or name its columns with --image-column and --label-column."
        )
    return Sheet.of(file, _needed(settings, labelled), remedy, settings.encoding)


def why_not_a_list(file: Path, settings: ReadingSettings) -> str | None:
    """For a table that lies in a source's folder. One that names images, but cannot be read as asked, is refused."""
    try:
        sheet = _sheet(file, settings)
        if _PREDICTED in sheet.header:
            return f"{file} holds predictions. To teach from it, name the file itself."
        return None if next(sheet.rows(_needed(settings, True)), None) else f"{file} has no rows."
    except NoHeader as error:
        signs = (names_images(file), isinstance(error, NotUtf8), bool(settings.label_column or settings.image_column))
        if sum(signs) > 1:
            raise type(error)(f"{error} {BY_THE_FOLDERS}") from None
        return str(error)


@dataclass
class _List:
    """Only a count depends on dates and volumes, so only a `strict` reading refuses those that it cannot read."""

    sheet: Sheet
    settings: FindingSettings
    labelled: bool
    strict: bool
    known: Collection[str]
    unconfirmed: Counter[str] = field(default_factory=Counter)  # By status.
    unread_times: list[str] = field(default_factory=list)
    further_images: int = 0

    @cached_property
    def ours(self) -> bool:
        return _PREDICTED in self.sheet.header

    @cached_property
    def boxes(self) -> BoxColumns:
        return BoxColumns.of(self.sheet, self.ours)

    @cached_property
    def _dates(self) -> Dates:
        return self.sheet.dates(SAMPLE_COLUMNS["date"], _OTHERS["time"])

    def _rows(self) -> Iterator[tuple[str, Cells]]:
        columns = {**_needed(self.settings, True), **SAMPLE_COLUMNS, **_OTHERS, **self.boxes.columns}
        columns["status"] = [_ECOTAXA_STATUS, "status"] if self.ours else [_ECOTAXA_STATUS]
        columns["detected"] = ["detected"] if self.ours else []
        for where, cells in self.sheet.records(columns, self.known):
            if not cells["image"]:
                raise PcocError(f"{where}: a label without a file name.")
            if self.labelled and cells["split"] and not split_named(cells["split"]):
                raise PcocError(f"{where}: the split {cells['split']!r} is none of train, val and test.")
            if self.ours:
                cells.update({name: unguarded(cell) for name, cell in cells.items()})
            yield where, cells

    def _finder(self) -> tuple[Finder, bool]:
        """And whether the column of folders holds such."""
        file = self.sheet.file
        moved = bool(self.settings.images)
        top = self.settings.images_folder(file.parent)
        folders = [top, top / "images", top / file.stem]
        if self.ours and not moved:  # Our own lists have the paths as they were typed.
            folders.insert(0, Path.cwd())
        for count in (_LOOKED_AT, None):
            rows = [(cells["folder"], cells["image"], cells["label"]) for _, cells in islice(self._rows(), count)]
            in_folders = [(f"{folder}/{image}", label) for folder, image, label in rows if folder]
            bare = [(image, label) for _, image, label in rows]
            for files, with_folders in ((in_folders, True), (bare, not in_folders)):
                find = Finder(file, folders, [name for name, _ in files], moved)
                if any(os.path.isfile(find(name, label)) for name, label in files):
                    return find, with_folders
        return Finder(file, folders, [], moved), True

    def _moment(self, where: str, cells: Cells) -> str | None:
        """The column of times may hold the day too, or only the time of day."""
        day = cells["date"]
        time = cells["time"]
        has_day = time == day or (len(time) >= DAY and ":" not in time[:3])
        try:
            if time:
                found = self._dates.read(time if has_day else f"{day} {time}", where)
                if has_day or (found and len(found) > DAY):
                    return found
        except PcocError as error:
            if self.strict and time == day:
                raise
            self.unread_times.append(str(error))
        try:
            return self._dates.read(day, where)
        except PcocError as error:
            if self.strict:
                raise
            self.unread_times.append(str(error))
        return None

    def _facts(self, where: str, cells: Cells, path: Path) -> Facts:
        moment = self._moment(where, cells)
        sample = sys.intern(cells["sample"]) or None
        # In another tool's list of photos, a frame's number is its place in a sequence.
        of_a_clip = cells["frame"].isdecimal() and len(cells["frame"]) < 9 and (self.ours or is_video(path))
        return Facts(
            sample=sample,
            date=sys.intern(moment[:DAY]) if moment else None,
            volume=as_amount(cells["volume"], where, self.sheet.delimiter) if self.strict else None,
            confirmed_by=cells["by"] or None,
            object_id=cells["object"] or None,
            reviewed=not self.ours and cells["status"].lower() in _REVIEWED,
            detected=cells["detected"] or None,
            time=moment if moment and len(moment) > DAY and not (of_a_clip and self.ours) else None,
            frame=int(cells["frame"]) if of_a_clip else None,
            burst=sequence_burst(sample or str(path.parent), cells["sequence"]) if cells["sequence"] else None,
        )

    def entries(self) -> Iterator[Entry]:
        """Where a list tells labels that a person gave from others, only the first count. Unless it is read as
        `labelled`, only they do."""
        header = self.sheet.header
        with_status = _ECOTAXA_STATUS in header or (self.ours and "status" in header)
        ranked = "imgrank" in header
        find, with_folders = self._finder()
        objects: set[str] = set()
        for where, cells in self._rows():
            if ranked and cells["object"] in objects:
                self.further_images += 1
                continue
            if ranked and cells["object"]:
                objects.add(cells["object"])
            label = class_name(cells["label"]) if cells["label"] else None
            if label and (cells["status"].lower() not in _CONFIRMED if with_status else not self.labelled):
                self.unconfirmed[cells["status"].lower() or "with no status"] += 1
                label = None
            name = f"{cells['folder']}/{cells['image']}" if with_folders and cells["folder"] else cells["image"]
            path = find(name, cells["label"])
            facts = self._facts(where, cells, path)
            yield Entry(path, label, split_named(cells["split"]), None, facts, self.boxes.region(where, cells))

    def notes(self) -> Iterator[str]:
        name = self.sheet.file.name
        yield from self.sheet.notes
        yield from filter(None, [self.boxes.note])
        if self.labelled and self.unconfirmed:
            kinds = ", ".join(f"{count:,} {status}" for status, count in self.unconfirmed.items())
            yield f"Only labels that a person confirmed are used, and not these of {name}: {kinds}."
        if self.further_images:
            yield f"Left out {self.further_images:,} further images of objects that {name} lists twice."
        if self.unread_times:
            yield f"Some dates or times were not read, such as in {self.unread_times[0]}"


def list_entries(
    file: Path, settings: FindingSettings, labelled: bool, strict: bool, known: Collection[str] = ()
) -> tuple[list[Entry], list[str]]:
    """With notes. `known` are a recogniser's classes."""
    listed = _List(_sheet(file, settings, labelled), settings, labelled, strict, known)
    entries = list(listed.entries())
    check_found(file, [entry.path for entry in entries])
    return entries, list(listed.notes())
