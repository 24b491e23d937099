"""Where things are kept, on a disk or in a bucket, and writes that are whole or absent."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.errors import PcocError

_COMMITTED = ".committed"


def user_path(given: str | os.PathLike[str]) -> Path:
    """A leading ~ means a home folder, unless a file really has that name."""
    return Path(given if os.path.lexists(given) else os.path.expanduser(given))


def home() -> Path:
    return user_path(os.environ.get("PCOC_HOME") or "~/pcoc").absolute()


def digest(*values: Any) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


@cache
def _filesystem(root: str) -> Any:
    import pyarrow.fs

    return pyarrow.fs.FileSystem.from_uri(root)[0] if root else pyarrow.fs.LocalFileSystem()


@dataclass(frozen=True)
class Location:
    """An absolute path or a URI such as `s3://bucket/key`. It means the same in every worker."""

    uri: str

    @classmethod
    def of(cls, where: str | Path) -> "Location":
        text = str(where).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(user_path(text)))

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri}/{name}")

    @property
    def local(self) -> bool:
        return "://" not in self.uri

    @property
    def path(self) -> str:
        return self.uri if self.local else self.uri.partition("://")[2]

    @property
    def fs(self) -> Any:
        scheme = self.uri.partition("://")[0]
        try:
            return _filesystem("" if self.local else f"{scheme}://{self.path.partition('/')[0]}")
        except (ValueError, OSError) as error:
            raise PcocError(f"Cannot open {self}: {error}") from None

    def size(self) -> int | None:
        """The file's length in bytes, or None if there is no such file."""
        info = self.fs.get_file_info(self.path)
        return info.size if info.is_file else None

    def exists(self) -> bool:
        return self.size() is not None

    def names(self) -> list[str]:
        import pyarrow.fs

        found = self.fs.get_file_info(pyarrow.fs.FileSelector(self.path, allow_not_found=True))
        return [info.base_name for info in found]

    def open(self) -> Any:
        return self.fs.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write(self, content: Any) -> None:
        if self.local:
            with replacing(Path(self.path)) as draft:
                draft.write_bytes(content)
            return
        # pyarrow commits an upload when it is closed, even after an error. So the object is written under another name.
        folder, _, name = self.path.rpartition("/")
        upload = f"{folder}/.{name}.{uuid.uuid4().hex[:8]}.draft"
        try:
            with self.fs.open_output_stream(upload, compression=None) as file:
                file.write(content)
            self.fs.move(upload, self.path)
        except BaseException:
            with suppress(OSError):
                self.fs.delete_file(upload)
            raise

    def delete(self) -> None:
        (self.fs.delete_file if self.exists() else self.fs.delete_dir)(self.path)


def _flush(path: Path) -> None:
    with path.open("r+b") as file:  # Windows refuses to sync a file that is open only for reading.
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft to write, which then takes the place of `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def saved_file(folder: Path, name: str) -> Path:
    """Where `save_files` left a file. A kill after its commit leaves some that have yet to move into place."""
    return folder / _COMMITTED / name if (folder / _COMMITTED / name).exists() else folder / name


def finish_saving(folder: Path) -> None:
    """Moves into place what `save_files` has committed."""
    if (folder / _COMMITTED).exists():
        for file in list((folder / _COMMITTED).iterdir()):
            file.replace(folder / file.name)
        (folder / _COMMITTED).rmdir()


def save_files(folder: Path, files: dict[str, bytes]) -> None:
    """Replaces several files together: one rename commits them all. Nothing else in the folder is touched."""
    finish_saving(folder)
    draft = folder / f".{uuid.uuid4().hex[:8]}.draft"
    try:
        draft.mkdir(parents=True)
        for name, content in files.items():
            (draft / name).write_bytes(content)
            _flush(draft / name)
        draft.rename(folder / _COMMITTED)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    finish_saving(folder)
