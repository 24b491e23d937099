"""The images under review: those in the inbox, which is only ever read, and those dropped on the page."""

import hashlib
import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pipeline.data.images import UnreadableImage, thumbnail
from pipeline.data.listing import read_files
from pipeline.data.sources.parts import is_image, walk
from pipeline.model.embedder import Embedded
from pipeline.recognition.reading import THUMBNAIL
from pipeline.recognition.recognizer import Recognizer
from pipeline.storage import replacing

DROPPED = "dropped"  # A folder inside the recogniser's.
LARGE = 1400


@dataclass(frozen=True)
class Item:
    paths: tuple[Path, ...]  # Several if the inbox has copies.
    embedded: Embedded


class InboxFiles:
    """One thread calls `scan`. Others read `items`, `unreadable` and the counts, which are only ever replaced whole."""

    def __init__(self, recognizer: Recognizer, inbox: Path | None, dropped: Path) -> None:
        self.recognizer, self.inbox, self.dropped = recognizer, inbox, dropped
        self.items: dict[str, Item] = {}  # By image id.
        self.unreadable: dict[Path, str] = {}
        self.total, self.done, self.scanned = 0, 0, False
        self._model = recognizer.knowledge.model
        self._read: dict[Path, tuple[tuple[int, int], Embedded | str]] = {}  # A file's size and time, and its fate.
        self.thumbnail = lru_cache(4096)(lambda image: self.picture(image, THUMBNAIL))

    def _inside(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(root.resolve()) for root in (self.inbox, self.dropped) if root)

    def _publish(self) -> None:
        items: dict[str, Item] = {}
        for path, (_, found) in self._read.items():
            if isinstance(found, Embedded):
                items[found.hash] = Item((*(items[found.hash].paths if found.hash in items else ()), path), found)
        self.items, self.unreadable = (
            items,
            {path: why for path, (_, why) in self._read.items() if isinstance(why, str)},
        )

    def _stamps(self) -> dict[Path, tuple[int, int]]:
        stamps = {}
        for path in (
            p for root in (self.dropped, self.inbox) if root and root.is_dir() for p in walk(root) if is_image(p)
        ):
            try:
                found = path.stat()
                stamps[path] = found.st_size, found.st_mtime_ns
            except OSError:
                stamps[path] = 0, 0
        return stamps

    def scan(self, stop: threading.Event, changed: threading.Event) -> None:
        """Embeds the files that are new or altered. It sets `changed` now and then, so that work can begin early."""
        stamps, model = self._stamps(), self.recognizer.knowledge.model
        kept = {path: read for path, read in self._read.items() if stamps.get(path) == read[0] and model is self._model}
        if self.scanned and len(kept) == len(stamps) == len(self._read):
            return
        self._read, self._model = kept, model
        for path in (path for path in stamps if path not in kept and stamps[path][0] and not self._inside(path)):
            kept[path] = stamps[path], "a link that leads out of the inbox"
        fresh, due = [path for path in stamps if path not in kept], 2 * len(kept) + 200
        self.done, self.total = len(kept), len(stamps)
        for path, (_, found) in zip(fresh, self.recognizer.embed(read_files(fresh)), strict=True):
            kept[path] = stamps[path], str(found) if isinstance(found, UnreadableImage) else found
            if len(kept) >= due:
                due *= 2
                self._publish()
                changed.set()
            if stop.is_set():
                return
            self.done = min(len(kept), self.total - 1)
        self._publish()
        changed.set()
        self.done, self.scanned = self.total, True

    def picture(self, image: str, side: int) -> bytes | None:
        """A JPEG of an image, which is found by its id and never by a path that a client gave."""
        for path in self.items[image].paths if image in self.items else ():
            try:
                if self._inside(path):
                    return thumbnail(path, side)
            except UnreadableImage:
                continue
        return None

    def keep(self, name: str, content: bytes) -> None:
        """Stores a dropped file, in a folder named after its content so that no two collide."""
        thumbnail(content, 16)  # Refuses what is no image.
        plain = Path(re.sub(r"[^\w.+-]+", "_", name)[-50:].lstrip(".") or "image")
        with replacing(
            self.dropped / hashlib.sha256(content).hexdigest()[:16] / (plain if is_image(plain) else f"{plain}.jpg")
        ) as draft:
            draft.write_bytes(content)
