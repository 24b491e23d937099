"""Where things are kept, on a disk or in a bucket, and writes that are whole or absent."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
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
        import pyarrow

        def upload(whole: Any) -> None:
            with self.fs.open_output_stream(self.path, compression=None) as file:
                file.write(whole)

        # An object appears when its upload is closed, unless a part failed. So nothing else may come between opening
        # and writing: the content is checked first, and Ctrl-C only reaches the main thread.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(lambda: None).result()  # A pool does not wait for a thread whose start Ctrl-C cut short.
            thread.submit(upload, pyarrow.py_buffer(content)).result()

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


def remove_drafts(path: Path) -> None:
    """Those that `replacing` left of this file when it was killed. Nothing else may be writing the file."""
    for draft in path.parent.glob(f".{path.name}.*"):
        draft.unlink()


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a draft to fill, which then takes the place of `path`, where there is nothing or an empty folder."""
    path = path.resolve()
    draft = (path if path.is_dir() else path.parent) / f".{uuid.uuid4().hex[:8]}.draft"
    try:
        draft.mkdir(parents=True)
        yield draft
        if draft.parent != path:
            draft.rename(path)
        for entry in list(draft.iterdir()) if draft.parent == path else ():  # It may be a mount, or a shell's folder.
            entry.rename(path / entry.name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def saved_file(folder: Path, name: str) -> Path:
    """Where `save_files` left a file. A kill after its commit leaves some that have yet to move into place."""
    return folder / _COMMITTED / name if (folder / _COMMITTED / name).exists() else folder / name


def finish_saving(folder: Path) -> None:
    """Moves into place what `save_files` has committed, and removes the drafts of killed saves."""
    for draft in folder.glob(f".{'[0-9a-f]' * 8}.draft"):
        shutil.rmtree(draft, ignore_errors=True)
    if (folder / _COMMITTED).exists():
        for file in list((folder / _COMMITTED).iterdir()):
            file.replace(folder / file.name)
        (folder / _COMMITTED).rmdir()


def save_files(folder: Path, files: Mapping[str, bytes | Callable[[Path], None]]) -> None:
    """Replaces several files together: one rename commits them all. A function writes the file that it is given.

    Only one process may save to a folder at a time. Nothing else in it is touched.
    """
    finish_saving(folder)
    draft = folder / f".{uuid.uuid4().hex[:8]}.draft"
    try:
        draft.mkdir(parents=True)
        for name, content in files.items():
            content(draft / name) if callable(content) else (draft / name).write_bytes(content)
            _flush(draft / name)
        draft.rename(folder / _COMMITTED)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    finish_saving(folder)
