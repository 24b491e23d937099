"""The list of a recogniser's saved changes, and which of them can be undone. None of it needs torch."""

import getpass
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.knowledge.catalogue import ClassEntry, Edit
from pipeline.recognizer.storage.folder import Version
from pipeline.recognizer.storage.table import Table

KEPT = 1000  # Changes.
MAX_SEEN = 2**17  # Characters.
Earlier = dict[str, dict[str, Any]]  # By table and key, the stored form of each value that a change replaced.
Restating = dict[str, list[Any]]  # The statements on an image that were "added" and "removed".
Stated = dict[str, dict[str, Restating]]  # By table and image.
_TOUCHED = {"classes": "class", "base": "class", "settings": "setting", "fit": "setting", "model": "model"}


@dataclass(frozen=True)
class Author:
    name: str | None = None  # Default: the user's login name, or the review page.
    window: str | None = None  # Of the review page, where each has its own undo.
    seen: dict[str, Any] | None = None  # What that window showed, which undo gives back.


@dataclass(frozen=True)
class Change:
    """One entry of a recogniser's history."""

    number: int
    when: str
    """In ISO 8601."""
    by: str
    what: str
    original: int = field(repr=False)
    """The change that it undid or redid, or its own number."""
    is_undo: bool = field(repr=False)
    subject: str = field(repr=False)
    """What the original did."""
    window: str | None = field(repr=False)
    encoder: str = field(repr=False)
    overruled: dict[str, list[str]] = field(default_factory=dict, repr=False, compare=False)
    """By window of the review page, some of the images whose label it took from that reviewer."""


@dataclass(frozen=True)
class Replaced:
    """What a change took the place of."""

    earlier: Earlier
    stated: Stated = field(default_factory=dict)
    overruled: dict[str, list[str]] = field(default_factory=dict)


class Undone(NamedTuple):
    change: Change
    images: list[str]  # Their ids.
    seen: dict[str, Any] | None


class Overtaken(PcocError):
    """A change cannot be undone, since later ones rest on it."""

    def __init__(self, message: str, change: Change) -> None:
        super().__init__(message)
        self.change = change


def time_now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _login_name() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "unknown"


def read_history(table: Table) -> list[Change]:
    """The oldest first."""
    return [Change(**record) for record, _ in table.all("history").values()]


def earlier_classes(edits: Mapping[str, Edit]) -> dict[str, Any]:
    """By a class's id and a field's name. A new class is no change, since an entry outlives its images."""
    earlier: dict[str, Any] = {}
    for class_id, (old, new) in edits.items():
        if new:
            old = old or ClassEntry(new.name)
            earlier |= {f"{class_id} {name}": getattr(old, name) for name in old.differences(new)}
    return earlier


def undo_kind(number: int) -> str:
    """Of the rows that take a change back. That with no key has `earlier`, `stated` and `seen`."""
    return f"undo {number}"


def add_change(table: Table, author: Author, subject: str, replaced: Replaced, undoing: Change | None = None) -> Change:
    """`undoing` is the change that this one takes back."""
    number = 1 + max(map(int, table.keys("history")), default=0)
    what = subject
    if undoing:
        subject = undoing.subject
        what = f"{'redid' if undoing.is_undo else 'undid'} {undoing.original}: {subject}"
    change = Change(
        number=number,
        when=time_now(),
        by=author.name or (_login_name() if author.window is None else "the review page"),
        what=what,
        original=undoing.original if undoing else number,
        is_undo=bool(undoing and not undoing.is_undo),
        subject=subject,
        window=author.window,
        encoder=Version.of(table).encoder,
        overruled=replaced.overruled,
    )
    seen = author.seen if len(json.dumps(author.seen)) <= MAX_SEEN else None
    table.put("history", str(number), asdict(change))
    table.put(undo_kind(number), "", {"earlier": replaced.earlier, "stated": replaced.stated, "seen": seen})
    table.delete("history", str(number - KEPT))
    table.clear(undo_kind(number - KEPT))
    return change


def _latest(history: Sequence[Change]) -> list[Change]:
    """Of each change and its undos and redos, the last. The newest comes first."""
    last = {change.original: change for change in history}
    return sorted(last.values(), key=lambda change: -change.number)


def to_undo(history: Sequence[Change], window: str | None = None) -> list[Change]:
    """The changes that are in force, the newest first. With a `window`, only its own."""
    return [change for change in _latest(history) if not change.is_undo and window in (None, change.window)]


def to_redo(history: Sequence[Change], window: str) -> list[Change]:
    """The window's undos since it last did anything else, the newest first."""
    acted = max((c.number for c in history if c.window == window and c.original == c.number), default=0)
    return [c for c in _latest(history) if c.is_undo and c.window == window and c.number > acted]


def overruling(history: Sequence[Change], window: str) -> list[Change]:
    """The changes that have taken a label from this window's reviewer, and still stand. The newest comes first."""
    return [change for change in _latest(history) if window in change.overruled]


def _chosen(history: Sequence[Change], number: int | None) -> Change:
    if number is None:
        if not to_undo(history):
            raise PcocError("There is nothing to undo.")
        return to_undo(history)[0]
    named = next((change for change in history if change.number == number), None)
    if named is None:
        kept = f"changes {history[0].number} to {history[-1].number}" if history else "none"
        raise PcocError(f"There is no change {number}. The history has {kept}.")
    last = next(change for change in reversed(history) if change.original == named.original)
    if last.is_undo != named.is_undo:
        raise PcocError(
            f"Change {number} has been undone already, by change {last.number}. Undo that to bring it back."
        )
    return last


Touched = dict[tuple[str, str], set[tuple[object, ...]] | None]  # By table and key: some statements, or all of it.


def _touched(table: Table, change: Change) -> Touched:
    record = table.one(undo_kind(change.number))[0]
    touched: Touched = {(name, key): None for name, values in record["earlier"].items() for key in values}
    for name, images in record.get("stated", {}).items():
        for image, own in images.items():
            touched[name, image] = {tuple(one) for one in (*own["added"], *own["removed"])}
    return touched


def _shared(first: Touched, second: Touched) -> set[tuple[str, str]]:
    pairs = {key: (first[key], second[key]) for key in first.keys() & second.keys()}
    return {key for key, (mine, theirs) in pairs.items() if mine is None or theirs is None or mine & theirs}


def _overlap(keys: set[tuple[str, str]]) -> str:
    images = {key for name, key in keys if name not in _TOUCHED}
    return f"{len(images):,} of the same images" if images else f"the same {_TOUCHED[min(keys)[0]]}"


def undoable(table: Table, number: int | None) -> Change:
    """The change with this number, or the last one. It is refused if later changes that are in force touch the same.

    Other reviewers' statements on the same images are no obstacle.
    """
    history = read_history(table)
    change = _chosen(history, number)
    later = [other for other in history if other.number > change.number]
    steps = Counter(other.original for other in later)
    own = _touched(table, change)
    obstacles = [
        f"change {other.number} ({other.what}, by {other.by}) touched {_overlap(shared)}"
        for other in _latest(later)
        if steps[other.original] % 2 and (shared := _shared(own, _touched(table, other)))
    ]
    if obstacles:
        raise Overtaken(
            f"Change {change.number} ({change.what}) cannot be undone, since {some(obstacles, 3)}. "
            f"Nothing was changed. Undo {'that' if len(obstacles) == 1 else 'those'} first.",
            change,
        )
    return change
