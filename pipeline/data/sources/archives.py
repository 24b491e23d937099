"""Zip files, which are unpacked once into the cache."""

import shutil
import zipfile
import zlib
from pathlib import Path

from filelock import FileLock

from pipeline.errors import PcocError
from pipeline.storage import digest, home, new_folder

MAX_FILES = 5_000_000


def unpacked(path: Path) -> Path:
    """Any other path is itself."""
    if not (path.suffix.lower() == ".zip" and path.is_file()):
        return path
    state, cache = path.stat(), home() / "cache" / "unzipped"
    folder = cache / digest(path.resolve(), state.st_size, state.st_mtime_ns) / path.stem
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder.parent / ".lock"), zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if folder.exists():
                return folder
            if len(members) > MAX_FILES or sum(m.file_size for m in members) > shutil.disk_usage(cache).free / 2:
                raise PcocError(
                    f"{path} has over {MAX_FILES:,} files, or would fill half of the free disk. Unpack it yourself."
                )
            with new_folder(folder) as draft:
                archive.extractall(draft)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise PcocError(f"Cannot unpack {path}: {error}.") from None
    return folder
