"""Tells the kinds of JSON label file apart, and reads Hugging Face's metadata.jsonl."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from pipeline.errors import PcocError
from pipeline.sources.annotations import (
    Annotation,
    Four,
    JsonPart,
    Remarks,
    as_entries,
    label_file,
    parsed_json,
    validating,
)
from pipeline.sources.coco import coco_annotations
from pipeline.sources.csv_list import LABEL_COLUMNS
from pipeline.sources.detectors import detections
from pipeline.sources.files import start_of
from pipeline.sources.items import Entry, Region
from pipeline.sources.label_studio import task_annotations
from pipeline.sources.settings import FindingSettings
from pipeline.sources.tables import key

_SIGNS = re.compile(rb'"(file_name|detections|detection_categories|category_id|supercategory|from_name)"\s*:')


class _Objects(JsonPart):
    bbox: list[Four] = []  # As in COCO.
    category: list[str] = Field(default=[], validation_alias=AliasChoices("category", "categories", "label", "labels"))


class _Metadata(JsonPart):
    file_name: str
    label: str | list[str] | None = None
    objects: _Objects | None = None


def is_label_json(file: Path) -> bool:
    """By its start, since a folder may hold thousands of other JSON files."""
    return bool(_SIGNS.search(start_of(file)))


def _lines(file: Path, column: str | None) -> Iterator[Annotation]:
    wanted = [key(column)] if column else [*LABEL_COLUMNS, "labels"]
    for number, text in enumerate(label_file(file).splitlines(), 1):
        where = f"{file}, line {number}"
        fields = parsed_json(text, where) if text.strip() else None
        if isinstance(fields, dict):
            cells = {key(name): value for name, value in fields.items()}
            fields = {**fields, "label": next((cells[name] for name in wanted if name in cells), None)}
        if fields is None:
            continue
        with validating(where):
            line = _Metadata.model_validate(fields)
        if line.objects and line.objects.bbox:
            if len(line.objects.bbox) != len(line.objects.category):
                raise PcocError(f"{where}: `objects` must have a `category` for each `bbox`.")
            for label, box in zip(line.objects.category, line.objects.bbox, strict=True):
                yield Annotation(line.file_name, label, Region.measured(*box))
        else:
            labels = line.label if isinstance(line.label, list) else [line.label or ""]
            yield from (Annotation(line.file_name, label or None) for label in labels or [""])


def _has(records: Any, *names: str) -> bool:
    """Whether it is a list of objects with one of these fields."""
    return isinstance(records, list) and all(isinstance(one, dict) and one.keys() & names for one in records[:1])


def _annotations(file: Path, settings: FindingSettings, remarks: Remarks) -> Iterator[Annotation]:
    if file.suffix.lower() == ".jsonl":
        return _lines(file, getattr(settings, "label_column", None))
    fields = parsed_json(label_file(file), file)
    if _has(fields, "data"):
        return task_annotations(fields, remarks)
    if isinstance(fields, dict) and ("annotations" in fields or _has(fields.get("images"), "file_name")):
        return coco_annotations(fields, settings.min_confidence, remarks)
    if isinstance(fields, dict) and (_has(fields.get("images"), "file") or _has(fields.get("predictions"), "filepath")):
        return detections(fields, settings.min_confidence, remarks)
    raise PcocError(f"{file} is in none of the forms of COCO, MegaDetector, SpeciesNet and Label Studio.")


def json_entries(file: Path, settings: FindingSettings, labelled: bool) -> tuple[list[Entry], list[str]]:
    """With notes. The boxes of one image follow each other."""
    remarks = Remarks(file)
    with validating(file):
        entries = as_entries(_annotations(file, settings, remarks), remarks, settings, labelled)
    if labelled and file.suffix.lower() == ".jsonl" and not any(entry.label for entry in entries):
        remarks.said.append(f"Name the field of {file.name} that holds the labels with --label-column.")
    return entries, remarks.notes
