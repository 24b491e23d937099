"""A saved recogniser's folder. Readers see one whole state, and writers that overlap keep each other's changes."""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.guard import claim_folder
from pipeline.model.embedder import identity
from pipeline.model.files import CONFIG, HEAD, WEIGHTS, load_model, model_files, read_config
from pipeline.model.network import Model
from pipeline.recognition import database, legacy
from pipeline.recognition.examples import Example
from pipeline.recognition.folder import LOCK, STATE, TENSORS, Format, Version, format_of, is_recognizer, locked, writing
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.table import PATIENCE, TAUGHT, Table
from pipeline.schema import stored_json
from pipeline.storage import save_files, saved_file

PREVIOUS = "previous-"  # Before the names of the files of the model that the last switch left.
Rebase = Callable[[Knowledge, Knowledge, Knowledge], Knowledge]  # Theirs, what I started from, and mine, to one.


@dataclass(frozen=True)
class Saved:
    """What a folder held when it was last read or written."""

    folder: Path
    version: Version
    knowledge: Knowledge


def check_target(folder: Path) -> None:
    """Saving replaces a recogniser, and nothing else."""
    if is_recognizer(folder):
        format_of(folder)
    elif (folder / CONFIG).exists():
        raise PcocError(f"{folder} holds a model or another program's {CONFIG}. Save the recogniser elsewhere.")
    else:
        claim_folder(folder, [WEIGHTS, HEAD], "Save the recogniser elsewhere.")


def _encoder(config: bytes) -> str:
    return hashlib.sha256(config).hexdigest()[:16]


def _version(folder: Path, patience: float = PATIENCE) -> Version:
    if (format := format_of(folder)) < 3:
        name, save = legacy.version(folder, format, patience)
        return Version(id=name, save=save, encoder=_encoder(name.encode() + saved_file(folder, CONFIG).read_bytes()))
    with Table.open(saved_file(folder, TAUGHT), patience) as table:
        return Version(**table.one("version")[0])


def _read(folder: Path, known: Saved | None = None, mine: Model | None = None) -> Saved:
    """The model that is in memory is used again if the folder has the same."""
    version, format = _version(folder), format_of(folder)
    if known and known.version.encoder == version.encoder:
        model = known.knowledge.model
    else:
        model = load_model(folder, frozen=True)
        model = mine if mine and identity(mine) == identity(model) else model
    if format < 3:
        return Saved(folder, version, legacy.read(folder, format, model))
    if _encoder(saved_file(folder, CONFIG).read_bytes()) != version.encoder:
        raise PcocError(f"{folder / CONFIG} is damaged, or does not belong to {TAUGHT}. Copy the whole folder again.")
    with Table.open(saved_file(folder, TAUGHT)) as table:
        knowledge = database.read(table, model, version.encoder)
    return Saved(folder, version, legacy.with_former_head(folder, knowledge))


def read(folder: Path) -> Saved:
    """Reading leaves no file behind. Where no writer has made the lock yet, it only checks that none came meanwhile."""
    folder = folder.resolve()
    if not (folder / LOCK).exists():
        with suppress(PcocError, OSError):  # If the folder is at fault, reading it again says how.
            saved = _read(folder)
            if not (folder / LOCK).exists():
                return saved
    with locked(folder, reading=True):
        return _read(folder)


def has_changed(saved: Saved, patience: float) -> bool:
    try:
        return _version(saved.folder, patience) != saved.version
    except (PcocError, OSError):  # It may be in the middle of being replaced.
        return True


def read_if_changed(saved: Saved, patience: float) -> Saved | None:
    """What another writer has made of the folder since, or None."""
    with locked(saved.folder, True, patience):
        unchanged = _version(saved.folder, patience) == saved.version
        return None if unchanged else _read(saved.folder, saved, saved.knowledge.model)


def read_previous(saved: Saved) -> tuple[Knowledge, dict[str, dict]]:
    """As `database.read_encoder`, for the model that the last switch left."""
    if not saved.version.previous:
        raise PcocError(f"{saved.folder} has not been switched, so there is no model to go back to.")
    with locked(saved.folder, reading=True), Table.open(saved_file(saved.folder, TAUGHT)) as table:
        return database.read_encoder(table, Knowledge(load_model(saved.folder, PREVIOUS)), saved.version.previous)


def unsaved_picture(kind: str, example: Example) -> bytes | None:
    return example.thumbnail if kind == "thumbnail" else example.copy.read() if example.copy else None


@contextmanager
def pictures(folder: Path | None) -> Iterator[database.Pictures]:
    """Finds examples' thumbnails and copies. Writers wait meanwhile, so do nothing slow inside."""
    if not (folder and saved_file(folder, TAUGHT).is_file()):
        yield unsaved_picture
    elif format_of(folder) < 3:
        yield (
            lambda kind, e: (
                unsaved_picture(kind, e) or (legacy.thumbnail(folder, e.id) if kind == "thumbnail" else None)
            )
        )
    else:
        with Table.open(saved_file(folder, TAUGHT)) as table:
            yield lambda kind, e: unsaved_picture(kind, e) or (table.get(kind, e.id) or (None, None))[1]


def write(
    folder: Path, knowledge: Knowledge, origin: Saved | None, rebase: Rebase | None = None, join: bool = False
) -> Saved:
    """Into the recogniser that it came from, only the changes since then are written. Any other is replaced, or with
    `join` added to."""
    check_target(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PcocError(f"Cannot save to {folder}: {error.strerror}.") from None
    with writing(folder := folder.resolve()):
        at_home = origin is not None and origin.folder == folder
        found = _version(folder) if is_recognizer(folder) and (at_home or join) else None
        if origin and found and rebase and at_home and found.id == origin.version.id:
            return _write_changes(origin, knowledge, rebase)
        if not (found and rebase and join):
            return _write_whole(folder, knowledge, origin)
        stored = _read(folder, None, knowledge.model)
        if stored.knowledge.model is not knowledge.model:
            raise PcocError(f"{folder} has meanwhile become a recogniser with another model. Nothing was saved.")
        return _write_into(stored, rebase(stored.knowledge, Knowledge(knowledge.model), knowledge), origin)


def write_back(origin: Saved, knowledge: Knowledge, rebase: Rebase, switch: bool = False) -> Saved:
    """Only into the recogniser that it came from. With `switch`, `knowledge` has another model, and `rebase` moves
    what others have saved meanwhile to that."""
    with writing(origin.folder):
        if _version(origin.folder).id != origin.version.id:
            raise PcocError(f"{origin.folder} has meanwhile become another recogniser. Nothing was saved.")
        if not switch:
            return _write_changes(origin, knowledge, rebase)
        if _version(origin.folder) != origin.version:
            stored = _read(origin.folder, origin, origin.knowledge.model)
            origin, knowledge = stored, rebase(knowledge, origin.knowledge, stored.knowledge)
        if format_of(origin.folder) < 3:
            origin = _write_into(origin, origin.knowledge)
        return _write_whole(origin.folder, knowledge, origin, origin.version.id, switch=True)


def _write_changes(origin: Saved, knowledge: Knowledge, rebase: Rebase) -> Saved:
    if _version(origin.folder) == origin.version:
        return _write_into(origin, knowledge)
    stored = _read(origin.folder, origin, knowledge.model)
    return _write_into(stored, rebase(stored.knowledge, origin.knowledge, knowledge))


def _write_into(stored: Saved, knowledge: Knowledge, origin: Saved | None = None) -> Saved:
    """`origin` is another recogniser, which has the pictures of some of the examples."""
    folder = stored.folder
    if format_of(folder) < 3 or read_config(folder).framing_open != knowledge.model.config.framing_open:
        stored = _write_whole(folder, stored.knowledge, stored, stored.version.id)
    if format_of(folder) < Format().format_version:  # The rows of format 3 are valid as they are.
        save_files(folder, {STATE: stored_json(Format())})
    version = stored.version.model_copy(update={"save": uuid.uuid4().hex})
    elsewhere = origin.folder if origin and origin.folder != folder else None
    with Table.open(folder / TAUGHT) as table, pictures(elsewhere) as found:
        encoders = [version.encoder, *filter(None, [version.previous])]
        database.write(table, stored.knowledge, knowledge, encoders, found)
        table.put("version", "", version.model_dump())
    return Saved(folder, version, knowledge)


def _write_whole(
    folder: Path, knowledge: Knowledge, origin: Saved | None, name: str | None = None, switch: bool = False
) -> Saved:
    """With a `name` it stays the same recogniser, and unless it is a `switch` its weights stay where they are."""
    others = model_files(knowledge.model, folder / WEIGHTS if name and not switch else None)
    previous = origin.version.encoder if origin and switch else None
    version = Version(
        id=name or uuid.uuid4().hex, save=uuid.uuid4().hex, encoder=_encoder(others[CONFIG]), previous=previous
    )

    def taught(file: Path) -> None:
        with Table.open(file, new=True) as table:
            if previous and previous != version.encoder:
                with Table.open(folder / TAUGHT) as old:
                    for kind in (f"{kind} {previous}" for kind in database.BY_ENCODER):
                        for key, row in old.all(kind).items():
                            table.put(kind, key, *row)
            with pictures(origin.folder if origin else None) as found:
                database.write(table, None, knowledge, [version.encoder], found)
            table.put("version", "", version.model_dump())

    kept = {PREVIOUS + file: (folder / file).read_bytes() for file in (CONFIG, WEIGHTS, HEAD) if switch}
    (folder / f"{TAUGHT}-journal").unlink(missing_ok=True)
    save_files(folder, {**others, **kept, STATE: stored_json(Format()), TAUGHT: taught})
    for file in {TENSORS, legacy.REVIEW, *(PREVIOUS + file for file in (CONFIG, WEIGHTS, HEAD))} - kept.keys():
        (folder / file).unlink(missing_ok=True)
    return Saved(folder, version, knowledge)
