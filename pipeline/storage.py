"""Where things are kept, on a disk or in a bucket, and writes that are whole or absent."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pipeline.errors import PcocError


def home() -> Path:
    return Path(os.environ.get("PCOC_HOME") or "~/pcoc").expanduser().absolute()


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
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)))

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
        else:  # An object appears only once its upload is complete.
            with self.fs.open_output_stream(self.path, compression=None) as file:
                file.write(content)

    def delete(self) -> None:
        (self.fs.delete_file if self.exists() else self.fs.delete_dir)(self.path)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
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


def _previous(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")


def settled(folder: Path) -> Path:
    """Where `folder`'s files are: a kill between the two renames of a save leaves them under another name."""
    previous = _previous(folder.resolve())
    return previous if not folder.exists() and previous.exists() else folder


def replace_folder(folder: Path, files: dict[str, bytes], outdated: Collection[str] = ()) -> None:
    """Replaces `files` together and drops `outdated`. Whatever else the user keeps in the folder stays."""
    folder = folder.resolve()
    previous, draft = _previous(folder), folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.draft")
    if settled(folder) == previous:
        previous.rename(folder)
    try:
        draft.mkdir(parents=True)
        for name, content in files.items():
            (draft / name).write_bytes(content)
            _flush(draft / name)
        if folder.exists():
            shutil.copytree(
                folder,
                draft,
                symlinks=True,
                dirs_exist_ok=True,
                ignore=lambda at, _: [*files, *outdated] if Path(at) == folder else [],
            )
            shutil.rmtree(previous, ignore_errors=True)
            folder.rename(previous)
        draft.rename(folder)
        shutil.rmtree(previous, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
