"""The thumbnails and copies of a recogniser's images, saved or not, and the way back to their own files."""

import io
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile

from pipeline.console import warn
from pipeline.images.copies import THUMBNAIL, copy_of
from pipeline.images.decoding import Content, Copy, Cut, UnreadableImage, Whole, content_hash, taken_in, thumbnail
from pipeline.knowledge.examples import Example
from pipeline.knowledge.state import Knowledge
from pipeline.recognizer.storage.folder import PICTURES
from pipeline.recognizer.storage.table import Damaged, HeldTable
from pipeline.sources.items import Facts, Item, read_picture

GONE = "its file is gone or has changed, and no copy was kept"
Unsaved = dict[tuple[str, str], Callable[[], bytes]]  # By kind and image id, the way to read a picture.


class _Spool:
    """Bytes that wait on the disk, since the copies of a large lesson would not fit in memory.

    Its file goes when the last of its readers does.
    """

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(2**20)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes) -> Callable[[], bytes]:
        with self._lock:
            start = self._file.seek(0, io.SEEK_END)
            self._file.write(content)
        return partial(self._read, start, len(content))

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


def _original(example: Example) -> Content | None:
    """An image with no hash of its file is taken on trust."""
    file = read_picture(Path(example.source), example.frame) if example.source else None
    if not isinstance(file, bytes):
        return None
    found = Cut(Whole(file), example.box) if example.box else file
    return found if example.content in (None, content_hash(found)) else None


def facts_of(example: Example) -> Facts:
    return Facts(**{name: getattr(example, name) for name in Facts._fields if hasattr(example, name)})


@dataclass(frozen=True)
class PictureStore:
    """Each save makes a new one."""

    saved: HeldTable | None = None
    unsaved: Unsaved = field(default_factory=dict)
    _spool: _Spool = field(default_factory=_Spool)

    def get(self, kind: str, example: Example) -> bytes | None:
        if read := self.unsaved.get((kind, example.id)):
            return read()
        if not self.saved:
            return None
        try:
            row = self.saved.get(kind, example.id)
        except Damaged:
            warn(f"The stored {kind} of {example.name} is damaged, and is not used. Teaching the image again mends it.")
            return None
        return row[1] if row else None

    def make(self, example: Example, content: Content, knowledge: Knowledge, exact: bool) -> Unsaved:
        """The pictures that `knowledge` keeps, and that the example lacks. `exact` is as for `copy_of`."""
        lacking = [
            kind
            for kind in knowledge.settings.pictures
            if not (knowledge.holds(example.id) and self.get(kind, example))
        ]
        made = {}
        if "copy" in lacking:
            content = made["copy"] = copy_of(content, knowledge.model.config.intake, exact)
        if "thumbnail" in lacking:
            intake = knowledge.model.config.intake
            shown = taken_in(content, intake) if intake and "copy" not in lacking else content
            made["thumbnail"] = thumbnail(shown, THUMBNAIL)
        return {(kind, example.id): self._spool.add(picture) for kind, picture in made.items()}

    def bring_along(self, examples: Iterable[Example], knowledge: Knowledge) -> None:
        """Readies the pictures of images that are about to enter a table. Lost ones are made from their files again."""
        for example in examples:
            if any((kind, example.id) in self.unsaved for kind in PICTURES):
                continue
            for kind in PICTURES:
                if picture := self.get(kind, example):
                    self.unsaved[kind, example.id] = self._spool.add(picture)
            if knowledge.settings.pictures and (original := _original(example)):
                with suppress(UnreadableImage):
                    self.unsaved.update(self.make(example, original, knowledge, knowledge.inspects))

    def items(self, examples: Iterable[Example]) -> Iterator[Item]:
        """Each from its own file if that is unchanged, and otherwise from its copy."""
        for example in examples:
            copy = self.get("copy", example)
            content = _original(example) or (Copy(copy) if copy else UnreadableImage(GONE))
            yield Item(example.name, content, example.label, example.group, facts_of(example))
