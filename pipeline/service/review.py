"""A review in progress. A confirmed image is a taught one, so the recogniser itself holds most of the state."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.recognition import answers
from pipeline.recognition.examples import Example, Examples
from pipeline.recognition.export.rows import csv_line
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.recognizer import Recognizer
from pipeline.schema import Stored, parse_stored, stored_json
from pipeline.service.inbox import DROPPED, InboxFiles
from pipeline.service.queue import Card, Suggestions, suggest
from pipeline.storage import Location

MARKS = "review.json"
UNDO_DEPTH = 100
RESCAN_SECONDS = 30


class Marks(Stored):
    """`review.json`: what the reviewer has said that teaches nothing."""

    skipped: frozenset[str] = frozenset()
    rejected: dict[str, frozenset[str]] = {}  # By image id, the labels that it was dropped from.


@dataclass(frozen=True)
class _Step:
    """What an action took away and what it put in, so that it can be undone after other changes."""

    description: str
    before: Examples
    after: Examples
    base: dict[str, int] | None
    marks: Marks


class Review:
    """Actions are saved before they return. Two threads embed the inbox and bring the suggestions up to date."""

    def __init__(self, recognizer: Recognizer, folder: Path, inbox: Path | None) -> None:
        self.recognizer, self.files = recognizer, InboxFiles(recognizer, inbox, folder / DROPPED)
        self._marks_file = Location.of(folder / MARKS)
        self.marks = (
            parse_stored(Marks, self._marks_file.read(), self._marks_file) if self._marks_file.exists() else Marks()
        )
        self.suggestions, self.steps = Suggestions(), deque[_Step](maxlen=UNDO_DEPTH)
        self.problem: str | None = None
        self._calibrated_on, self._thinking = recognizer.knowledge.examples, False
        self._acting, self._calibrating = threading.RLock(), threading.Lock()
        self._stop, self._stale, self._look = threading.Event(), threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=work, daemon=True) for work in (self._keep_scanning, self._keep_suggesting)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        for event in (self._stop, self._stale, self._look):
            event.set()
        for thread in self._threads:
            thread.join()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # The page says so, and the thread lives to try again.
            self.problem = str(error) or type(error).__name__
            warn(f"Error: {self.problem}")

    def _keep_scanning(self) -> None:
        while not self._stop.is_set():
            self._look.clear()
            self._guarded(lambda: self.files.scan(self._stop, self._stale))
            self._look.wait(RESCAN_SECONDS)

    def _keep_suggesting(self) -> None:
        while self._stale.wait() and not self._stop.is_set():
            self._thinking, self.problem = True, None
            self._stale.clear()
            self._guarded(self._suggest)
            self._thinking = False

    def _suggest(self) -> None:
        self.calibrate()
        knowledge = self.recognizer.knowledge
        open_items = {k: item for k, item in self.files.items.items() if k not in knowledge.examples.features_by_id}
        found = answers.discover(knowledge, [item.embedded for item in open_items.values()])
        self.suggestions = suggest(list(open_items), found, self.marks.rejected)

    @property
    def refreshing(self) -> bool:
        return self._stale.is_set() or self._thinking

    def look_again(self) -> None:
        self._look.set()

    def catch_up(self) -> None:
        """Takes in what another process, such as `pcoc teach`, has saved."""
        if self.recognizer.refresh():
            self._stale.set()
            self._look.set()

    def calibrate(self) -> None:
        """The slow part is done aside, so that other changes and predictions go on meanwhile."""
        with self._calibrating:
            knowledge = self.recognizer.knowledge
            if knowledge.examples is not self._calibrated_on:
                calibration = knowledge.calibrated().calibration
                self.recognizer.update(lambda now: replace(now, calibration=calibration), save=True)
                self._calibrated_on = knowledge.examples

    def change(self, change: Callable[[Knowledge], Knowledge]) -> Knowledge:
        """Saves a change that is not the reviewer's to undo, and returns the state before it."""
        before = self.recognizer.update(change, save=True)
        self._stale.set()
        return before

    def act(
        self, description: str, change: Callable[[Knowledge], Knowledge], marks: Callable[[Marks], Marks] | None = None
    ) -> None:
        """Saves a change that can be undone."""

        def recorded(before: Knowledge) -> Knowledge:
            after = change(before)
            removed, added = after.examples.changes_since(before.examples)
            old = [
                before.examples.by_key[key]
                for key in (*removed, *(e.key for e in added))
                if key in before.examples.by_key
            ]
            kept = Examples.of(replace(e, thumbnail=self.recognizer.thumbnail(e)) for e in old)
            steps.append(
                _Step(
                    description,
                    kept,
                    Examples.of(added),
                    None if after.base == before.base else before.base,
                    self.marks,
                )
            )
            return after

        steps: list[_Step] = []
        with self._acting:
            self.recognizer.update(recorded, save=True)
            self.steps.extend(steps)
            self._mark(marks(self.marks) if marks else self.marks)

    def _mark(self, marks: Marks) -> None:
        if marks is not self.marks:
            self._marks_file.write(stored_json(marks))
            self.marks = marks
        self._stale.set()

    def undo(self) -> tuple[str, list[str]]:
        """Says what was undone, and which images that concerned."""
        with self._acting:
            if not self.steps:
                raise PcocError("There is nothing to undo.")
            step, skipped = self.steps[-1], self.marks.skipped
            base = {} if step.base is None else {"base": step.base}
            self.change(lambda now: now.corrected(examples=now.examples.with_changes(step.after, step.before), **base))
            self._mark(self.steps.pop().marks)
            return step.description, [example.id for example in step.after] + sorted(skipped - step.marks.skipped)

    def _example(self, image: str, label: str) -> Example:
        if (item := self.files.items.get(image)) is None:
            raise PcocError(f"The image {image[:40]} is not in the inbox any more.")
        return Example(label, image, item.embedded.features, None, str(item.paths[0]), self.files.thumbnail(image))

    def label(self, ids: Collection[str], label: str, dropped: Collection[str]) -> None:
        examples = [self._example(image, label) for image in ids]

        def marks(old: Marks) -> Marks:
            refused = {
                image: old.rejected.get(image, frozenset()) | {label} for image in dropped if image in self.files.items
            }
            rejected = {image: labels for image, labels in (old.rejected | refused).items() if image not in ids}
            return Marks(skipped=old.skipped.difference(ids), rejected=rejected)

        self.act(f"naming {len(ids):,} as {label}", lambda knowledge: knowledge.taught(examples), marks)

    def skip(self, ids: Collection[str]) -> None:
        present = {image for image in ids if image in self.files.items}
        self.act(
            f"skipping {len(present):,}",
            lambda same: same,
            lambda old: old.model_copy(update={"skipped": old.skipped | present}),
        )

    def cards(self) -> list[Card]:
        """The suggestions, less what has been dealt with since they were made."""
        taught, items, marks = self.recognizer.knowledge.examples.features_by_id, self.files.items, self.marks

        def is_open(image: str, card: Card) -> bool:
            refused = card.kind in ("known", "probably") and card.label in marks.rejected.get(image, ())
            return image in items and image not in taught and image not in marks.skipped and not refused

        cards = [replace(card, ids=[i for i in card.ids if is_open(i, card)]) for card in self.suggestions.cards]
        cards.append(Card("skipped", None, 0, sorted(i for i in marks.skipped if i in items and i not in taught)))
        return [card for card in cards if card.ids]

    def as_csv(self) -> Iterator[str]:
        """`status` tells a label that a person confirmed from one that was only predicted."""
        taught = {example.id: example.label for example in self.recognizer.knowledge.examples}
        yield csv_line(["path", "label", "p_novel", "status", "group"])
        for image, item in self.files.items.items():
            found, refused = self.suggestions.found.get(image), self.marks.rejected.get(image, ())
            cells: list[object]
            if image in taught:
                cells = [taught[image], None, "confirmed", None]
            elif image in self.marks.skipped or found is None or found.label in refused:
                cells = [None, found and found.p_novel, "skipped" if image in self.marks.skipped else "open", None]
            else:
                cells = [found.label, found.p_novel, "new" if found.label is None else "predicted", found.group]
            yield from (csv_line([str(path), *cells]) for path in item.paths)
        yield from (csv_line([str(path), None, None, "unreadable", None]) for path in self.files.unreadable)
