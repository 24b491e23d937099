"""Zip files, which are unpacked once into the cache."""

import shutil
import time
import zipfile
import zlib
from pathlib import Path

from filelock import FileLock

from pipeline.errors import PcocError
from pipeline.locations import digest, home, new_folder

MAX_FILES = 5_000_000
KEPT_DAYS = 7  # After an archive was last read.


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def _unpack(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            if len(members) > MAX_FILES or size > shutil.disk_usage(home()).free / 2:
                raise PcocError(
                    f"{path} has over {MAX_FILES:,} files, or would fill half of the free disk. Unpack it yourself."
                )
            with new_folder(folder) as draft:
                archive.extractall(draft)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise PcocError(f"Cannot unpack {path}: {error}.") from None


def unpacked(path: Path) -> Path:
    """Any other path is itself. The cache holds only the newest version of an archive, and only while it is in use."""
    if not is_archive(path):
        return path
    state = path.stat()
    cache = home() / "cache" / "unzipped"
    own = cache / digest(path.resolve())
    folder = own / digest(state.st_size, state.st_mtime_ns) / path.stem
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache.with_suffix(".lock")):
        if not folder.exists():
            shutil.rmtree(own, ignore_errors=True)
            _unpack(path, folder)
        own.touch()
        for other in cache.iterdir():
            if time.time() - other.stat().st_mtime > KEPT_DAYS * 24 * 3600:
                shutil.rmtree(other, ignore_errors=True)
    return folder
