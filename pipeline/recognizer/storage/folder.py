"""A recogniser's files. This is the door: behind it, every recogniser is of today's version."""

import hashlib
import uuid
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import PcocError
from pipeline.guard import claim_folder
from pipeline.locations import save_files, saved_file
from pipeline.recognizer.storage.table import PATIENCE, TAUGHT, Table
from pipeline.schema import Settings, Stored, stored_json, stored_version

STATE = "recognizer.json"
PREVIOUS = "previous-"  # Before the names of the files of the model that the last switch left.
FORMER_FILES = ("taught.safetensors", "review.json")  # Of versions 1 and 2.
SAME_ROWS = 5  # From this version on, rows have only gained kinds and fields.
PICTURES = ("thumbnail", "copy")  # Kinds of row.


class RecognizerFormat(Stored, extra="ignore"):
    """`recognizer.json`."""

    format_version: int = 9


class Version(Settings):
    id: str  # Of the recogniser, for as long as it lives.
    save: str  # New with each save, so that two copies that were changed apart differ.
    encoder: str  # Names the rows that suit only its present model.
    previous: str | None = None

    @classmethod
    def of(cls, table: Table) -> "Version":
        return cls(**table.one("version")[0])

    def saved_again(self, **changes: str | None) -> "Version":
        return self.model_copy(update={"save": uuid.uuid4().hex, **changes})


class TableFiles(NamedTuple):
    """Where a recogniser's rows are. The two differ only until an earlier version is first written to."""

    rows: Path
    pictures: Path


def is_recognizer(folder: Path) -> bool:
    return any(saved_file(folder, name).is_file() for name in (STATE, TAUGHT, FORMER_FILES[0]))


def format_of(folder: Path) -> int:
    if not saved_file(folder, STATE).is_file():
        raise PcocError(f"{folder / STATE} is missing. Copy the whole folder again.")
    return stored_version(RecognizerFormat, saved_file(folder, STATE).read_bytes(), folder / STATE)


def check_target(folder: Path) -> None:
    """Saving replaces a recogniser, and nothing else."""
    if is_recognizer(folder):
        format_of(folder)
    elif (folder / "config.json").exists():
        raise PcocError(f"{folder} holds a model or another program's config.json. Save the recogniser elsewhere.")
    else:
        claim_folder(folder, ["weights.safetensors", "head.safetensors"], "Save the recogniser elsewhere.")


def _is_outdated(folder: Path) -> bool:
    return format_of(folder) < SAME_ROWS


def table_files(folder: Path) -> TableFiles:
    """For reading. The folder is left as it is."""
    if not _is_outdated(folder):
        return TableFiles(saved_file(folder, TAUGHT), saved_file(folder, TAUGHT))
    from pipeline.recognizer.storage.migrations import migrate  # It needs torch.

    return migrate(folder)


def upgrade(folder: Path) -> None:
    """Before writing, and under the lock."""
    if _is_outdated(folder):
        from pipeline.recognizer.storage.migrations import migrate_in_place

        migrate_in_place(folder)
    if format_of(folder) < RecognizerFormat().format_version:
        save_files(folder, {STATE: stored_json(RecognizerFormat())})


def version_of(folder: Path, patience: float = PATIENCE) -> Version:
    with Table.reading(table_files(folder).rows, patience) as table:
        return Version.of(table)


def config_checksum(config: bytes) -> str:
    """Ties the rows to `config.json`, which has the checksums of the weights."""
    return hashlib.sha256(config).hexdigest()[:16]
