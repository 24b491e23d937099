"""The images under review: those in the inbox, which is only ever read, and those dropped on the page."""

import hashlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.console import printable
from pipeline.counting.draws import lot
from pipeline.errors import PcocError
from pipeline.images.decoding import UnreadableImage, content_hash, thumbnail
from pipeline.knowledge.predictor import Predictor
from pipeline.locations import replacing
from pipeline.model.embedder import Embedded
from pipeline.recognizer.api import Recognizer
from pipeline.sources.dispatch import open_source
from pipeline.sources.files import is_image
from pipeline.sources.items import Entry, Item, read_images
from pipeline.sources.listing import root_of, timed
from pipeline.sources.samples import sample_of
from pipeline.sources.settings import FindingSettings

DROPPED = "dropped"  # A folder inside the recogniser's.
Stamp = tuple[int, int]  # A file's size and time.


@dataclass(frozen=True, slots=True)
class InboxImage:
    entries: tuple[Entry, ...]  # Several if the inbox has copies.
    embedded: Embedded
    sample: str | None  # None for an image that was only dropped on the page.
    lot: int  # Its place in the random order.

    @property
    def name(self) -> str:
        frame = self.entries[0].facts.frame
        return printable(self.entries[0].path.name) + ("" if frame is None else f" frame {frame}")

    @property
    def burst(self) -> str | None:
        return self.entries[-1].facts.burst

    @property
    def moment(self) -> tuple[str, int]:
        """To put a burst's frames in order by."""
        facts = self.entries[-1].facts
        return facts.time or "", facts.frame or 0


def _way(predictor: Predictor) -> object:
    """Images that were embedded in one way are of no use in another."""
    return predictor.knowledge.model, predictor.inspects


def _stamp(path: Path) -> Stamp:
    try:
        found = path.stat()
        return found.st_size, found.st_mtime_ns
    except OSError:
        return 0, 0


class WatchedSource:
    """One folder or list. `read` is only ever replaced whole."""

    def __init__(self, source: Path, settings: FindingSettings, follow_links: bool = False) -> None:
        self.source = source
        self.settings = settings
        self.follow_links = follow_links
        self.root = str(source)
        self.read: dict[Entry, tuple[Stamp, Embedded | str]] = {}  # With its embedding, or why it has none.
        self.apart: Sequence[Entry] = ()  # Listed, and not to be judged.
        self.total = 0
        self.done = 0
        self.lock = threading.Lock()
        self.way: object = None  # How `read` was embedded.

    def allows(self, path: Path) -> bool:
        return self.follow_links or Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.root))

    def scan(self, recognizer: Recognizer) -> Iterator[bool]:
        """Embeds what is new or altered. After each image it says whether `read` has changed."""
        source = open_source(str(self.source), self.settings, quietly=True)
        entries = timed(source.entries, self.settings)
        self.apart = source.apart
        predictor = recognizer.predictor()
        self.root = root_of(self.source, entries, source.apart) if entries else self.root
        stamps = {entry: _stamp(entry.path) for entry in entries}
        way = _way(predictor)
        kept = {entry: read for entry, read in self.read.items() if stamps.get(entry) == read[0] and way == self.way}
        if len(kept) == len(stamps) == len(self.read):
            return
        fresh = [entry for entry in stamps if entry not in kept]
        due = 2 * len(kept) + 200
        self.done = len(kept)
        self.total = len(stamps)

        def images() -> Iterator[Item]:
            refusal = UnreadableImage("a link that leads out of the inbox")
            for entry, image in zip(fresh, read_images(fresh), strict=True):
                yield image if not stamps[entry][0] or self.allows(entry.path) else replace(image, content=refusal)

        for entry, (_, found) in zip(fresh, recognizer.look(images(), predictor), strict=True):
            kept[entry] = stamps[entry], str(found) if isinstance(found, UnreadableImage) else found
            self.done = min(len(kept), self.total - 1)
            if enough := len(kept) >= due:  # So that work can begin early.
                self.read = dict(kept)
                self.way = way
                due = 2 * due
            yield enough
        self.read = kept
        self.way = way
        yield True
        self.done = self.total


class InboxFiles:
    """`items` and `unreadable` are only ever replaced whole."""

    def __init__(
        self, recognizer: Recognizer, inbox: WatchedSource | None, dropped: Path, changed: Callable[[], None]
    ) -> None:
        self.recognizer = recognizer
        self.inbox = inbox
        self.dropped = WatchedSource(dropped, FindingSettings())
        self.items: dict[str, InboxImage] = {}  # By image id.
        self.unreadable: dict[Entry, str] = {}
        self.scanned = False
        self.offline = ""
        self._ways: set[object] = set()
        self._changed = changed
        self._bin: tempfile.TemporaryDirectory[str] | None = None
        self._publishing = threading.Lock()

    def publish(self) -> None:
        with self._publishing:
            items: dict[str, InboxImage] = {}
            knowledge = self.recognizer.knowledge
            ways = {watched.way for watched in (self.dropped, self.inbox) if watched and watched.read}
            read = self.dropped.read | (self.inbox.read if self.inbox else {})
            for entry, (_, found) in read.items():
                if isinstance(found, Embedded):
                    image = knowledge.id_of(found)
                    earlier = items.get(image) or InboxImage((), found, None, lot(image))
                    items[image] = replace(earlier, entries=(*earlier.entries, entry), sample=self._sample(entry))
            self.items = items
            self.unreadable = {entry: why for entry, (_, why) in read.items() if isinstance(why, str)}
            self._ways = ways
        self._changed()

    def scan_source(self, watched: WatchedSource, stop: threading.Event | None = None) -> None:
        with watched.lock:
            for changed in watched.scan(self.recognizer) if watched.source.exists() else ():
                if stop and stop.is_set():
                    return
                if changed:
                    self.publish()

    @property
    def embedding(self) -> dict[str, int] | None:
        done, total = (self.inbox.done, self.inbox.total) if self.inbox else (0, 0)
        return {"done": done, "total": total} if not self.scanned or done < total else None

    def suits(self, predictor: Predictor) -> bool:
        """Whether the items were embedded as it needs them."""
        return not self.items or self._ways == {_way(predictor)}

    def is_offline(self) -> str:
        """Why the inbox cannot be read, if it cannot. An empty folder may be a mount with no disk."""
        source = self.inbox.source if self.inbox else None
        gone = source and (
            not source.exists() or (source.is_dir() and self.inbox and self.inbox.read and not os.listdir(source))
        )
        self.offline = (
            f"The inbox {printable(source.name)} is gone or empty. Is its disk connected?" if source and gone else ""
        )
        return self.offline

    def scan(self, stop: threading.Event) -> None:
        self.scan_source(self.dropped, stop)
        if self.inbox and not self.is_offline():
            self.scan_source(self.inbox, stop)
        self.scanned = True

    def _sample(self, entry: Entry) -> str | None:
        if not (self.inbox and entry in self.inbox.read):
            return None
        return entry.facts.sample or sample_of(str(entry.path), self.inbox.root)

    def place(self, entry: Entry) -> str:
        """Its path within the inbox, since a client need not know the server's folders."""
        root = os.path.join(self.inbox.root, "") if self.inbox else None
        return str(entry.path).removeprefix(root) if root and str(entry.path).startswith(root) else entry.path.name

    def item(self, image: str) -> Item | None:
        """The image as it was embedded, if a file still has it. It is never found by a path that a client gave."""
        item = self.items.get(image)
        for entry in item.entries if item else ():
            if item and any(watched and watched.allows(entry.path) for watched in (self.inbox, self.dropped)):
                found = next(read_images([entry]))
                if (
                    not isinstance(found.content, UnreadableImage)
                    and content_hash(found.content) == item.embedded.content
                ):
                    return replace(found, facts=found.facts._replace(sample=item.sample, inherited=False))
        return None

    def keep(self, name: str, content: bytes) -> None:
        """Stores a dropped file, in a folder named after its content so that no two collide."""
        thumbnail(content, 16)  # Refuses what is no image.
        if not self.dropped.source.parent.is_dir():
            raise PcocError("The recogniser's folder has been moved or deleted, so nothing can be kept in it.")
        plain = Path(re.sub(r"[^\w.+-]+", "_", name)[-50:].lstrip(".") or "image")
        file = (
            self.dropped.source
            / hashlib.sha256(content).hexdigest()[:16]
            / (plain if is_image(plain) else f"{plain}.jpg")
        )
        with replacing(file) as draft:
            draft.write_bytes(content)

    def is_dropped(self, image: str) -> bool:
        return image in self.items and self.items[image].entries[0] in self.dropped.read

    def take_back(self, ids: Iterable[str]) -> None:
        """Moves the service's own copies of dropped files to a bin, which lasts until the service stops."""
        self._bin = self._bin or tempfile.TemporaryDirectory()
        for image in filter(self.is_dropped, ids):
            folder = self.items[image].entries[0].path.parent
            if folder.parent == self.dropped.source and folder.exists():
                shutil.rmtree(Path(self._bin.name, image), ignore_errors=True)
                shutil.move(folder, Path(self._bin.name, image, folder.name))
        self.scan_source(self.dropped)

    def bring_back(self, ids: Iterable[str]) -> None:
        """Those that are still in the bin."""
        for image in ids:
            for folder in Path(self._bin.name, image).glob("*") if self._bin else ():
                shutil.copytree(folder, self.dropped.source / folder.name, dirs_exist_ok=True)
        self.scan_source(self.dropped)

    def empty_bin(self) -> None:
        if self._bin:
            self._bin.cleanup()
