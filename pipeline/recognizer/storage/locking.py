"""The lock on a recogniser's folder, which its readers and writers take in turn."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.errors import PcocError
from pipeline.locations import finish_saving
from pipeline.recognizer.storage.table import PATIENCE, busy

LOCK = ".lock"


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
    except OSError as error:
        raise PcocError(f"Cannot save to {folder}: {error.strerror or error}. It still opens as before.") from None
