"""Reads a recogniser's folder, and writes to it. Readers see one whole state. Writers hold the folder's lock."""

import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.knowledge.state import Knowledge
from pipeline.locations import save_files, saved_file
from pipeline.model.embedder import identity
from pipeline.model.files import CONFIG, HEAD, WEIGHTS, load_model, model_files
from pipeline.model.network import Model, ModelConfig
from pipeline.recognizer.storage.changes import ROLES, Changes
from pipeline.recognizer.storage.folder import (
    FORMER_FILES,
    PICTURES,
    PREVIOUS,
    STATE,
    RecognizerFormat,
    Version,
    config_checksum,
    table_files,
    upgrade,
    version_of,
)
from pipeline.recognizer.storage.history import Author, Change, read_history
from pipeline.recognizer.storage.locking import LOCK, locked
from pipeline.recognizer.storage.pictures import PictureStore
from pipeline.recognizer.storage.rows import Vectors, read_knowledge, read_vectors, with_stored_fit, write_changes
from pipeline.recognizer.storage.table import PATIENCE, TAUGHT, HeldTable, Table
from pipeline.recognizer.storage.undoing import record_changes, record_switch
from pipeline.schema import stored_json

_MODEL_FILES = (CONFIG, WEIGHTS, HEAD)


@dataclass(frozen=True)
class Saved:
    """What a folder held when it was last read or written."""

    folder: Path
    version: Version
    knowledge: Knowledge
    config: ModelConfig  # The model's changes when the first images choose its framing and its levels.
    table: HeldTable

    @classmethod
    def of(cls, folder: Path, version: Version, knowledge: Knowledge) -> "Saved":
        return cls(folder, version, knowledge, knowledge.model.config, HeldTable(table_files(folder).pictures))

    @cached_property
    def history(self) -> list[Change]:
        with self.table.reading() as table:
            return read_history(table)


def _read(folder: Path, model: Model) -> Saved:
    with Table.reading(table_files(folder).rows) as table:
        if table.one("config")[0] != config_checksum(saved_file(folder, CONFIG).read_bytes()):
            raise PcocError(
                f"{folder / CONFIG} is damaged, or does not belong to {TAUGHT}. Copy the whole folder again."
            )
        version = Version.of(table)
        knowledge = read_knowledge(table, model, version.encoder)
    return Saved.of(folder, version, knowledge)


def read_folder(folder: Path) -> Saved:
    """Reading leaves no file behind. Where no writer has made the lock yet, it only checks that none came meanwhile."""
    folder = folder.resolve()
    if not (folder / LOCK).exists():
        with suppress(PcocError, OSError):  # If the folder is at fault, reading it again says how.
            saved = _read(folder, load_model(folder, frozen=True))
            if not (folder / LOCK).exists():
                return saved
    with locked(folder, reading=True):
        return _read(folder, load_model(folder, frozen=True))


def read_again(folder: Path, known: Saved | None, mine: Model, patience: float = PATIENCE) -> Saved:
    """Under the lock. What is in memory is used again, as far as the folder still has the same."""
    version = version_of(folder, patience)
    if known and known.version == version:
        return known
    if known and known.version.encoder == version.encoder:
        return replace(_read(folder, known.knowledge.model), config=known.config)
    model = load_model(folder, frozen=True)
    return _read(folder, mine if identity(mine) == identity(model) else model)


def has_changed(saved: Saved, patience: float) -> bool:
    try:
        return version_of(saved.folder, patience) != saved.version
    except (PcocError, OSError):  # It may be in the middle of being replaced.
        return True


def read_previous(saved: Saved) -> tuple[Knowledge, Vectors]:
    """Its knowledge for the model that the last switch left, and the features that were kept for that."""
    encoder = saved.version.previous
    if not encoder:
        raise PcocError(f"{saved.folder} has not been switched, so there is no model to go back to.")
    with locked(saved.folder, reading=True), Table.reading(table_files(saved.folder).rows) as table:
        knowledge = saved.knowledge.for_model(load_model(saved.folder, PREVIOUS))
        return with_stored_fit(table, encoder, knowledge), read_vectors(table, encoder)


def create(folder: Path, now: Knowledge, since: Knowledge | None, pictures: PictureStore, author: Author) -> Saved:
    """In place of any recogniser there. Its history begins with the changes `since` an earlier state, or with all."""
    model = model_files(now.model)
    version = Version(id=uuid.uuid4().hex, save=uuid.uuid4().hex, encoder=uuid.uuid4().hex)

    def write_table(file: Path) -> None:
        everything = Changes.between(Knowledge(now.model, base=now.base), now)
        with Table.creating(file) as table:
            write_changes(table, everything, now, version)
            record_changes(table, Changes.between(since, now) if since else everything, author)
            table.put("config", "", config_checksum(model[CONFIG]))
            for image, held in (now.separate.with_missing | now.examples.with_missing).items():
                for kind in PICTURES:
                    if picture := pictures.get(kind, held[0]):
                        table.put(kind, image, data=picture)

    (folder / f"{TAUGHT}-journal").unlink(missing_ok=True)
    save_files(folder, {**model, STATE: stored_json(RecognizerFormat()), TAUGHT: write_table})
    for name in (*FORMER_FILES, *(PREVIOUS + name for name in _MODEL_FILES)):
        (folder / name).unlink(missing_ok=True)
    return Saved.of(folder, version, now)


def commit(
    stored: Saved, now: Knowledge, pictures: PictureStore, author: Author, undoing: Change | None = None
) -> Saved:
    """Writes what differs from `stored`, which is what the folder holds."""
    upgrade(stored.folder)
    if (stored.config.framing_open, stored.config.intake) != (now.model.config.framing_open, now.model.config.intake):
        stored = _replace_model(stored, stored.knowledge, stored.version.saved_again(encoder=uuid.uuid4().hex))
    changes = Changes.between(stored.knowledge, now)
    entering = [
        new[0] for role in ROLES for image, (_, new) in changes.edits[role].items() if not stored.knowledge.holds(image)
    ]
    pictures.bring_along(entering, now)
    version = stored.version.saved_again()
    with Table.writing(stored.folder / TAUGHT) as table:
        write_changes(table, changes, now, version)
        record_changes(table, changes, author, undoing)
        for (kind, image), read in pictures.unsaved.items():
            if now.holds(image):
                table.put(kind, image, data=read())
    return Saved.of(stored.folder, version, now)


def commit_switch(stored: Saved, now: Knowledge, back: bool, author: Author, undoing: Change | None) -> Saved:
    """`now` has another model: if `back`, the one that the last switch left."""
    upgrade(stored.folder)
    left = stored.version.encoder
    version = stored.version.saved_again(encoder=stored.version.previous if back else uuid.uuid4().hex, previous=left)
    return _replace_model(stored, now, version, lambda table: record_switch(table, now.model, left, author, undoing))


def _replace_model(
    stored: Saved, now: Knowledge, version: Version, record: Callable[[Table], None] | None = None
) -> Saved:
    """The model's files and a changed copy of the table take their places together."""
    folder = stored.folder
    files = model_files(now.model)
    if version.previous == stored.version.encoder:
        files |= {PREVIOUS + name: (folder / name).read_bytes() for name in _MODEL_FILES}

    def write_table(file: Path) -> None:
        with Table.reading(folder / TAUGHT):  # Which takes back any interrupted save.
            shutil.copyfile(folder / TAUGHT, file)
        with Table.writing(file) as table:
            for encoder in {stored.version.encoder, stored.version.previous} - {version.previous}:
                for kind in ("features", "fit", "words"):
                    table.clear(f"{kind} {encoder}")
            table.clear("patches")
            write_changes(table, Changes.between(stored.knowledge.for_model(now.model), now), now, version)
            table.put("config", "", config_checksum(files[CONFIG]))
            if record:
                record(table)

    save_files(folder, {**files, TAUGHT: write_table})
    return Saved.of(folder, version, now)
