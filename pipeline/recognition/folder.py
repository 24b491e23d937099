"""What marks a folder as a recogniser, its format, and its lock. None of it needs torch."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.errors import PcocError
from pipeline.recognition.table import PATIENCE, TAUGHT, busy
from pipeline.schema import Settings, Stored, parse_stored
from pipeline.storage import finish_saving, saved_file

STATE, LOCK = "recognizer.json", ".lock"
TENSORS = "taught.safetensors"  # Of format 1.


class Format(Stored, extra="ignore"):
    """`recognizer.json`."""

    format_version: int = 4


class Version(Settings):
    id: str  # Of the recogniser, for as long as it lives.
    save: str  # New with each save, so that two copies that were changed apart differ.
    encoder: str  # A hash of `config.json`, which has the checksums of the weights.
    previous: str | None = None


def is_recognizer(folder: Path) -> bool:
    return any(saved_file(folder, name).is_file() for name in (STATE, TAUGHT, TENSORS))


def format_of(folder: Path) -> int:
    if not saved_file(folder, STATE).is_file():
        raise PcocError(f"{folder / STATE} is missing. Copy the whole folder again.")
    return parse_stored(Format, saved_file(folder, STATE).read_bytes(), folder / STATE).format_version


@contextmanager
def locked(folder: Path, reading: bool = False, patience: float = 10 * PATIENCE) -> Iterator[None]:
    if not folder.is_dir():  # The lock would make it again.
        raise PcocError(f"{folder} has been moved or deleted. Put it back, or open it where it is now.")
    with ExitStack() as stack:
        try:  # Readers look for the file, which Windows would otherwise lose with each release.
            stack.enter_context(FileLock(folder / LOCK, patience, preserve_lock_file=True))
        except Timeout:
            raise busy(folder) from None
        except OSError:
            if not reading:  # A folder that cannot be written to does not change under its reader.
                raise
        yield


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        with locked(folder):
            finish_saving(folder)
            yield
    except (OSError, sqlite3.Error) as error:
        raise PcocError(
            f"Cannot save to {folder}: {getattr(error, 'strerror', None) or error}. It still opens as before."
        ) from None
