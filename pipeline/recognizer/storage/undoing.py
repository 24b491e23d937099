"""Keeps what a save replaced, and makes from that the changes that take it back. Pictures are never kept."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from pipeline.knowledge.examples import records
from pipeline.knowledge.marks import NO_MARK, Mark
from pipeline.knowledge.settings import RememberedSettings
from pipeline.knowledge.state import Knowledge
from pipeline.model.network import Model
from pipeline.recognizer.storage.changes import ROLES, Changes, Edits
from pipeline.recognizer.storage.folder import Version
from pipeline.recognizer.storage.history import (
    Author,
    Change,
    Earlier,
    Replaced,
    Stated,
    add_change,
    earlier_classes,
    undo_kind,
    undoable,
)
from pipeline.recognizer.storage.rows import (
    features_row,
    held_of,
    patches_of,
    patches_row,
    unlabelled_of,
    unlabelled_row,
    vector_of,
)
from pipeline.recognizer.storage.stating import overruled, reverted_example, reverted_mark, stated
from pipeline.recognizer.storage.table import Row, Table
from pipeline.recognizer.storage.wording import describe, replaces_unlabelled


def _earlier(changes: Changes) -> Earlier:
    edits = changes.edits
    earlier: Earlier = {
        role: {image: records(old) for image, (old, new) in edits[role].items() if records(old) != records(new)}
        for role in ROLES
    }
    earlier["marks"] = {image: old and old.record() for image, (old, _) in edits["marks"].items()}
    earlier["base"] = {class_id: old for class_id, (old, _) in edits["base"].items()}
    earlier["settings"] = {name: to_jsonable_python(old) for name, (old, _) in edits["settings"].items()}
    earlier["fit"] = {"unlabelled": None} if replaces_unlabelled(changes) else {}
    earlier["classes"] = earlier_classes(edits["classes"])
    return {name: values for name, values in earlier.items() if values}


def _dropped_rows(changes: Changes) -> Iterator[tuple[str, Row]]:
    """What the model had made of the images that the changes remove."""
    for role in ROLES:
        for image, (old, new) in changes.edits[role].items():
            if not new and len(old[0].features):
                yield f"features {image}", features_row(old[0])
    for image, (old, _) in changes.edits["patches"].items():
        if old and image in changes.edits["examples"]:
            yield f"patches {image}", patches_row(old)
    if replaces_unlabelled(changes) and (unlabelled := changes.edits["fit"]["unlabelled"][0]):
        yield "unlabelled", unlabelled_row(unlabelled)


def record_changes(table: Table, changes: Changes, author: Author, undoing: Change | None = None) -> None:
    """What was only fitted again is no change."""
    earlier = _earlier(changes)
    if earlier or undoing:
        replaced = Replaced(earlier, stated(changes, author.window), overruled(changes, author.window))
        change = add_change(table, author, describe(changes), replaced, undoing)
        for key, row in _dropped_rows(changes):
            table.put(undo_kind(change.number), key, *row)


def record_switch(table: Table, model: Model, left: str, author: Author, undoing: Change | None) -> None:
    """`left` is the encoder before."""
    config = model.config
    view = f"{config.framing.size} px{', averaging turns' if config.average_turns else ''}"
    add_change(
        table, author, f"switched to {config.backbone} ({view})", Replaced({"model": {"encoder": left}}), undoing
    )


@dataclass(frozen=True)
class Reversal:
    """All that it takes to undo a change."""

    change: Change
    earlier: Earlier
    stated: Stated
    seen: dict[str, Any] | None
    rows: dict[str, Row]  # Empty if they were of another model.

    @classmethod
    def of(cls, table: Table, number: int | None) -> "Reversal":
        change = undoable(table, number)
        rows = table.all(undo_kind(change.number))
        record = rows.pop("")[0]
        if change.encoder != Version.of(table).encoder:
            record["earlier"].pop("base", None)
            rows = {}
        return cls(change, record["earlier"], record.get("stated", {}), record["seen"], rows)

    @property
    def encoder(self) -> str | None:
        """The one to go back to, if the change was a switch."""
        return self.earlier.get("model", {}).get("encoder")

    @property
    def images(self) -> list[str]:
        return list({**self.earlier.get("examples", {}), **self.earlier.get("marks", {})})

    @property
    def refits(self) -> bool:
        """Whether it changes more than marks."""
        return bool(self.earlier.keys() - {"marks"})

    def _kept(self, kind: str) -> dict[str, Row]:
        return {key.removeprefix(f"{kind} "): row for key, row in self.rows.items() if key.startswith(f"{kind} ")}

    def changes(self, now: Knowledge) -> Changes:
        """An image whose features were not kept comes without them."""
        earlier = defaultdict(dict, self.earlier)
        vectors = {image: vector_of(row) for image, row in self._kept("features").items()}
        wanted: dict[str, dict[str, Any]] = {
            role: {
                image: stored and held_of(image, stored, now.classes, vectors)
                for image, stored in earlier[role].items()
            }
            for role in ROLES
        }
        wanted["marks"] = {image: mark and Mark.of(mark) for image, mark in earlier["marks"].items()}
        for image, change in self.stated.get("marks", {}).items():
            wanted["marks"][image] = reverted_mark(now.marks.get(image, NO_MARK), change)
        for image, change in self.stated.get("examples", {}).items():
            held = now.examples.with_missing.get(image)
            wanted["examples"][image] = reverted_example(held, wanted["examples"].get(image), change, now.classes.names)
        wanted["base"] = earlier["base"]
        wanted["words"] = {}  # Their vectors are never removed.
        wanted["patches"] = {image: patches_of(row) for image, row in self._kept("patches").items()}
        settings = RememberedSettings(**earlier["settings"])
        wanted["settings"] = {name: getattr(settings, name) for name in earlier["settings"]}
        wanted["fit"] = {name: unlabelled_of(self.rows[name]) if name in self.rows else None for name in earlier["fit"]}
        entries = defaultdict[str, dict[str, Any]](dict)
        for key, value in earlier["classes"].items():
            class_id, name = key.split()
            entries[class_id][name] = value
        edits: dict[str, Edits] = {
            name: {key: (None, value) for key, value in own.items()} for name, own in wanted.items()
        }
        edits["classes"] = now.classes.restoring(entries, now.labels)
        return Changes(now.model, now.classes, edits)
