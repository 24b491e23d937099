"""A recogniser's classes and images without its model, so that listing and renaming them need not wait for torch."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.data.names import spelled
from pipeline.recognition.catalogue import Catalogue, check_name
from pipeline.recognition.folder import Version, format_of, is_recognizer, writing
from pipeline.recognition.table import TAUGHT, Table
from pipeline.storage import saved_file


@dataclass(frozen=True)
class Register:
    classes: Catalogue
    labels: list[str]
    images: list[dict[str, Any]]  # The fields of each `Example` that are set.
    promise: str | None  # None if only the model can tell.


def has_register(folder: Path) -> bool:
    return is_recognizer(folder) and format_of(folder) >= 3


def _read(table: Table) -> Register:
    classes, encoder = Catalogue.of(table.one("classes")[0]), Version(**table.one("version")[0]).encoder
    images = [
        {**record, "id": image, "label": classes.names[record["class_id"]], "box": tuple(record.get("box", ())) or None}
        for image, (held, _) in table.all("examples").items()
        for record in held
    ]
    known = {classes.names[k] for k in table.one(f"fit {encoder}")[0]["base"]} | {image["label"] for image in images}
    labels = [name for name in classes.ids if name in known]
    return Register(classes, labels, images, (table.get("promise") or [None])[0])


def read(folder: Path) -> Register:
    with Table.open(saved_file(folder, TAUGHT)) as table:
        return _read(table)


def rename(folder: Path, label: str, new: str) -> None:
    check_name(new)
    with writing(folder), Table.open(folder / TAUGHT) as table:
        found = _read(table)
        label = spelled(label, found.labels)
        table.put("classes", "", found.classes.renamed(label, new, found.labels).record())
        if found.promise:
            table.put("promise", "", found.promise.replace(repr(label), repr(new)))
        table.put("version", "", {**table.one("version")[0], "save": uuid.uuid4().hex})
