"""What can be done to a saved recogniser without its model, and so without waiting for torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import PcocError
from pipeline.knowledge.catalogue import Catalogue
from pipeline.locations import user_path
from pipeline.recognizer.storage.folder import Version, is_recognizer, table_files, upgrade
from pipeline.recognizer.storage.history import Author, Change, Replaced, add_change, earlier_classes, read_history
from pipeline.recognizer.storage.locking import writing
from pipeline.recognizer.storage.table import TAUGHT, Table
from pipeline.sources.names import check_name, spelled


@dataclass(frozen=True)
class Index:
    classes: Catalogue
    labels: list[str]
    images: list[dict[str, Any]]  # The fields of each `Example` that are set.
    missing: int  # Further images, which the present model has not embedded.
    promise: str | None  # None if only the model can tell.


def saved_folder(name: str) -> Path:
    if not is_recognizer(user_path(name)):
        raise PcocError(f"{name} is not a saved recogniser. `pcoc teach` makes one.")
    return user_path(name)


def _index(table: Table) -> Index:
    classes = Catalogue.of(table.one("classes")[0])
    encoder = Version.of(table).encoder
    rows = table.all("examples")
    embedded = set(table.keys(f"features {encoder}"))
    images = [
        {**record, "id": image, "label": classes.names[record["class_id"]], "box": tuple(record.get("box", ())) or None}
        for image, (held, _) in rows.items()
        for record in held
        if image in embedded
    ]
    base: dict[str, int] = (table.get(f"fit {encoder}", "base") or [{}])[0]
    known = {classes.names[class_id] for class_id in base} | {image["label"] for image in images}
    read = {words for words, _ in table.all(f"words {encoder}").values()}
    known |= {name for name, words in classes.words.items() if read.intersection(words)}
    labels = [name for name in classes.ids if name in known]
    return Index(classes, labels, images, len(rows.keys() - embedded), (table.get("promise") or [None])[0])


def read_index(folder: Path) -> Index:
    with Table.reading(table_files(folder).rows) as table:
        return _index(table)


def history_of(folder: Path) -> list[Change]:
    with Table.reading(table_files(folder).rows) as table:
        return read_history(table)


def rename_class(folder: Path, label: str, new: str, by: str | None) -> None:
    """As `Recognizer.rename` and a save."""
    check_name(new)
    with writing(folder):
        upgrade(folder)
        with Table.writing(folder / TAUGHT) as table:
            index = _index(table)
            label = spelled(label, index.labels)
            classes = index.classes.renamed(label, spelled(new, ()), index.labels)
            table.put("classes", "", classes.record())
            table.put("version", "", Version.of(table).saved_again().model_dump())
            if index.promise:
                table.put("promise", "", index.promise.replace(repr(label), repr(new)))
            if earlier := earlier_classes({k: (old, classes.entries[k]) for k, old in index.classes.entries.items()}):
                add_change(table, Author(by), f"renamed {label} to {new}", Replaced({"classes": earlier}))
