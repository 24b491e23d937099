"""A saved recogniser's folder. Readers see one whole state, and writers that overlap keep each other's changes."""

import errno
import hashlib
import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from pipeline.errors import PcocError
from pipeline.guard import claim_folder
from pipeline.model.embedder import signature
from pipeline.model.files import CONFIG, WEIGHTS, load_model, model_files, read_config
from pipeline.model.network import Model
from pipeline.recognition import database, version_1
from pipeline.recognition.examples import Example
from pipeline.recognition.knowledge import Knowledge
from pipeline.schema import Stored, parse_stored, stored_json
from pipeline.storage import finish_saving, save_files, saved_file

STATE, TAUGHT, LOCK = version_1.STATE, "taught.sqlite", ".lock"


class _Format(Stored, extra="ignore"):
    """`recognizer.json`."""

    format_version: int = 2


@dataclass(frozen=True)
class Saved:
    """What a folder held when it was last read or written."""

    folder: Path
    version: database.Version
    knowledge: Knowledge


def is_recognizer(folder: Path) -> bool:
    return any(saved_file(folder, name).is_file() for name in (STATE, TAUGHT, version_1.TAUGHT))


def check_target(folder: Path) -> None:
    """Saving replaces a recogniser, and nothing else."""
    if is_recognizer(folder):
        _format(folder)
    elif (folder / CONFIG).exists():
        raise PcocError(f"{folder} holds a model or another program's {CONFIG}. Save the recogniser elsewhere.")
    else:
        claim_folder(folder, [WEIGHTS], "Save the recogniser elsewhere.")


@contextmanager
def _locked(folder: Path, reading: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(*[OSError] * reading):  # A folder that cannot be written to does not change under its reader.
            stack.enter_context(FileLock(folder / LOCK))
        yield


def _format(folder: Path) -> int:
    if not saved_file(folder, STATE).is_file():
        raise PcocError(f"{folder / STATE} is missing. Copy the whole folder again.")
    return parse_stored(_Format, saved_file(folder, STATE).read_bytes(), folder / STATE).format_version


def _version(folder: Path) -> database.Version:
    if _format(folder) == 1:
        return hashlib.sha256(saved_file(folder, STATE).read_bytes()).hexdigest()[:32], 0
    with database.opened(saved_file(folder, TAUGHT)) as connection:
        return database.version(connection)


def _read(folder: Path, model: Model) -> Saved:
    if _format(folder) == 1:
        return Saved(folder, _version(folder), version_1.read(folder, model))
    with database.opened(saved_file(folder, TAUGHT)) as connection:
        return Saved(folder, database.version(connection), database.read(connection, model))


def read(folder: Path) -> Saved:
    """Reading leaves no file behind. Where no writer has made the lock yet, it only checks that none came meanwhile."""
    folder = folder.resolve()
    if not (folder / LOCK).exists():
        with suppress(PcocError, OSError):  # If the folder is at fault, reading it again says how.
            saved = _read(folder, load_model(folder))
            if not (folder / LOCK).exists():
                return saved
    with _locked(folder, reading=True):
        return _read(folder, load_model(folder))


def has_changed(saved: Saved) -> bool:
    try:
        return _version(saved.folder) != saved.version
    except (PcocError, OSError, sqlite3.Error):  # It may be in the middle of being replaced.
        return True


def read_if_changed(saved: Saved) -> Saved | None:
    """What another writer has made of the folder since, or None."""
    with _locked(saved.folder, reading=True):
        found = _version(saved.folder)
        if found == saved.version:
            return None
        model = saved.knowledge.model
        same = found[0] == saved.version[0] and read_config(saved.folder).framing == model.config.framing
        return _read(saved.folder, model if same else load_model(saved.folder))


def thumbnail(saved: Saved | None, example: Example) -> bytes | None:
    if example.thumbnail or not saved or not (file := saved_file(saved.folder, TAUGHT)).is_file():
        return example.thumbnail
    with database.opened(file) as connection:
        return database.thumbnail(connection, example.id)


def merged(theirs: Knowledge, earlier: Knowledge, mine: Knowledge) -> Knowledge:
    """What both of two writers made of `earlier`. Where both changed one thing, `mine` counts."""
    if mine is earlier:
        return theirs
    changed = {
        name: getattr(mine, name)
        for name in ("base", "unlabelled", "finetuned", "settings", "calibration")
        if getattr(mine, name) is not getattr(earlier, name)
    }
    both = replace(
        theirs,
        model=mine.model,
        examples=theirs.examples.with_changes(earlier.examples, mine.examples),
        separate=theirs.separate.with_changes(earlier.separate, mine.separate),
        **changed,
    )
    return both.calibrated() if "calibration" in changed else both


def write(folder: Path, knowledge: Knowledge, origin: Saved | None, join: bool = False) -> Saved:
    """Into the folder that it came from, only the changes since then are written. Any other recogniser is replaced,
    or with `join` added to."""
    try:
        check_target(folder)
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder := folder.resolve()):
            finish_saving(folder)
            return _write(folder, knowledge, origin, join)
    except (OSError, sqlite3.OperationalError) as error:
        full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        cause = os.strerror(errno.ENOSPC) if full else getattr(error, "strerror", None) or error
        raise PcocError(f"Cannot save to {folder}: {cause}. It still opens as before.") from None


def _write(folder: Path, knowledge: Knowledge, origin: Saved | None, join: bool) -> Saved:
    model, at_home = knowledge.model, origin is not None and origin.folder == folder
    found = _version(folder) if is_recognizer(folder) and (at_home or join) else None
    earlier = origin.knowledge if origin and found and at_home and found[0] == origin.version[0] else None
    if found and earlier is None and join:
        if signature(load_model(folder), None) != signature(model, None):
            raise PcocError(f"{folder} has meanwhile become a recogniser with another model. Nothing was saved.")
        earlier = Knowledge.blank(model)
    if not (found and earlier):
        return _write_whole(folder, knowledge, origin, (uuid.uuid4().hex, 1), model_files(model))
    stored, config, next_version = earlier, read_config(folder), (found[0], found[1] + 1)
    if origin is None or found != origin.version:
        stored = _read(folder, model).knowledge
        if len(stored.examples) and config.framing != model.config.framing:
            raise PcocError(f"{folder} has meanwhile been taught with another framing. Nothing was saved; try again.")
        knowledge = merged(stored, earlier, knowledge)
    if _format(folder) == 1 or config != model.config:
        return _write_whole(folder, knowledge, origin, next_version, {CONFIG: stored_json(model.config)})
    with database.opened(folder / TAUGHT) as connection:
        database.write(connection, stored, knowledge, next_version, lambda example: example.thumbnail)
    return Saved(folder, next_version, knowledge)


def _write_whole(
    folder: Path, knowledge: Knowledge, origin: Saved | None, version: database.Version, others: dict[str, bytes]
) -> Saved:
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(database.TABLES)
        with connection:
            database.write(connection, Knowledge.blank(knowledge.model), knowledge, version, partial(thumbnail, origin))
        content = connection.serialize()
    (folder / f"{TAUGHT}-journal").unlink(missing_ok=True)
    save_files(folder, {**others, STATE: stored_json(_Format()), TAUGHT: content})
    (folder / version_1.TAUGHT).unlink(missing_ok=True)
    return Saved(folder, version, knowledge)
