"""A review in progress. The recogniser holds all that a reviewer has said, and three threads keep up with it."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline.console import warn
from pipeline.counting.answers import Choices, settled_answers
from pipeline.errors import PcocError
from pipeline.inspection.summary import Summary, summaries
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import stacked
from pipeline.recognizer.api import Recognizer
from pipeline.recognizer.storage.history import Author
from pipeline.service.cards import Card, make_cards
from pipeline.service.checks import Checks
from pipeline.service.inbox import DROPPED, InboxFiles, InboxImage, WatchedSource
from pipeline.service.suggestions import AT_ONCE, QUICK, Suggestion, Suggestions
from pipeline.service.words import GroupNames
from pipeline.sources.items import Facts
from pipeline.sources.settings import FindingSettings

RESCAN_SECONDS = 30
SHIFT_SAMPLE = 100_000  # Of more images than this, only some are looked at for a shift.
IDLE_SECONDS = 5  # Since the last action, before slow work begins.


class Snapshot:
    """One consistent view of a review."""

    def __init__(self, predictor: Predictor, items: dict[str, InboxImage], found: dict[str, Suggestion]) -> None:
        self.predictor = predictor
        self.knowledge = predictor.knowledge
        self.items = items
        self.found = found

    @cached_property
    def choices(self) -> Choices:
        return Choices.of(self.knowledge)

    @cached_property
    def settled_answers(self) -> dict[str, str]:
        return settled_answers(self.knowledge, self.choices)

    @cached_property
    def open(self) -> list[str]:
        return [image for image in self.items if image not in self.knowledge.examples.by_id]

    @cached_property
    def cards(self) -> list[Card]:
        return [self._with_bursts_together(card) for card in make_cards(self.knowledge, self.open, self.found)]

    def burst_of(self, image: str) -> str | None:
        """Parts on a line are no burst."""
        return self.items[image].burst if image in self.items and not self.predictor.inspects else None

    @cached_property
    def bursts(self) -> dict[str | None, list[str]]:
        """The frames of each, in order."""
        found = defaultdict[str | None, list[str]](list)
        for image in sorted(filter(self.burst_of, self.items), key=lambda image: self.items[image].moment):
            found[self.burst_of(image)].append(image)
        return dict(found)

    def _with_bursts_together(self, card: Card) -> Card:
        if not self.bursts:
            return card
        members = set(card.ids)
        firsts = {self.burst_of(image) or image: image for image in card.ids}
        ids = [i for image in firsts.values() for i in self.bursts.get(self.burst_of(image), [image]) if i in members]
        return replace(card, ids=ids)

    @cached_property
    def card_of(self) -> dict[str, Card]:
        return {image: card for card in self.cards for image in card.ids}

    @cached_property
    def summaries(self) -> list[Summary]:
        """Of an inspection. A label that a person gave counts before the model's."""
        if not self.predictor.inspects:
            return []
        parts: list[tuple[Facts, str | None]] = []
        for image, item in self.items.items():
            if held := self.knowledge.examples.by_id.get(image):
                parts.append((item.entries[-1].facts, held[-1].label))
            elif found := self.found.get(image):
                parts.append((item.entries[-1].facts, self._verdict(image, found)))
        return summaries(self.knowledge, parts)

    def _verdict(self, image: str, found: Suggestion) -> str | None:
        """None for a defect of a new type, and for a part that was dropped from the class that the model gave it."""
        label = None if found.new else self.knowledge.classes.names.get(found.choices[0][0])
        return label if label in self.knowledge.numbers and label not in self.knowledge.rejected(image) else None

    def suggested(self, image: str) -> str | None:
        card = self.card_of.get(image)
        return card.label if card and card.kind in ("known", "probably") else None


class Review:
    def __init__(
        self,
        recognizer: Recognizer,
        folder: Path,
        inbox: Path | WatchedSource | None,
        draw: int | None = None,
        vocabulary: Mapping[str, str] | None = None,
    ) -> None:
        watched = WatchedSource(inbox, FindingSettings()) if isinstance(inbox, Path) else inbox
        self.recognizer = recognizer
        self.suggestions = Suggestions()
        self.group_names = GroupNames(recognizer, vocabulary)
        self.revision = 0
        self.files = InboxFiles(recognizer, watched, folder / DROPPED, self._inbox_changed)
        self.checks = Checks(self.files, draw)
        self.problems: dict[str, str] = {}
        self.shift: str | None = None  # A warning of samples that are unlike the taught images.
        self.warnings: list[str] = []  # Of what was taught.
        self._touched: set[str] = set()
        self._acted_at = 0.0
        self._snapshot = Snapshot(recognizer.predictor(), {}, {})
        self._calibrated_on = recognizer.knowledge
        self._busy: set[str] = set()
        self._lock = threading.Lock()
        self._calibrating = threading.Lock()
        self._stop = threading.Event()
        work = {"scan": self._scan, "quick": self._judge_near, "thorough": self._judge_all}
        self._due = {name: threading.Event() for name in work}
        self._threads = [threading.Thread(target=self._keep_on, args=pair, daemon=True) for pair in work.items()]

    def start(self) -> None:
        self._due["scan"].set()
        for thread in self._threads:
            thread.start()

    def stop(self, patience: float = 3) -> None:
        """A long judgement is not waited for, since nothing that a reviewer said depends on it."""
        for event in (self._stop, *self._due.values()):
            event.set()
        end = time.monotonic() + patience
        for thread in self._threads:
            thread.join(max(0, end - time.monotonic()))

    @property
    def running(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def _keep_on(self, name: str, work: Callable[[], None]) -> None:
        while True:
            self._due[name].wait(RESCAN_SECONDS + len(self.files.items) / 1000 if name == "scan" else None)
            if self._stop.is_set():
                return
            self._busy.add(name)
            self._due[name].clear()
            try:
                work()
                self.problems.pop(name, None)
            except Exception as error:  # The page says so, and the thread lives to try again.
                if self.problems.get(name) != (problem := str(error) or type(error).__name__):
                    warn(f"Error: {problem}")
                self.problems[name] = problem
            self._busy.discard(name)

    def is_due(self, name: str) -> bool:
        return self._due[name].is_set() or name in self._busy

    def _scan(self) -> None:
        self.files.scan(self._stop)
        self.group_names.read()

    def _judgeable(self) -> tuple[int, Snapshot] | None:
        """None while the inbox has still to be embedded again, as after a switch."""
        revision = self.revision
        now = self.now()
        if not self.files.suits(now.predictor):
            if not self.is_due("scan"):
                self.look_again()
            return None
        return revision, now

    def _judge_near(self) -> None:
        with self._lock:
            touched = self._touched
            self._touched = set()
        found = self._judgeable()
        if not found:
            return
        revision, now = found
        ids = now.open
        taught = now.knowledge.examples.by_id
        if len(ids) > QUICK:
            ids = [image for image in ids if image not in now.found][:QUICK]
            known = [
                taught[i][0] if i in taught else now.items[i].embedded for i in touched if i in taught or i in now.items
            ]
            if known:
                features = np.stack([one.features for one in known])
                ids = list(
                    dict.fromkeys(
                        [*self.suggestions.nearest(now.items, features, set(now.open), QUICK), *ids[: QUICK // 4]]
                    )
                )
        self.suggestions.judge(now.predictor, now.items, ids, revision, thorough=False)

    def _wait_until_idle(self) -> bool:
        while time.monotonic() < self._acted_at + IDLE_SECONDS or self.is_due("quick"):
            if self._stop.wait(0.05):
                break
        return not self._stop.is_set()

    def _judge_all(self) -> None:
        """In parts, of which those that have waited longest come first."""
        self._wait_until_idle()
        self._due["thorough"].clear()
        self.calibrate()
        now = self.now()
        self.warnings = now.predictor.warnings()
        ids = sorted(now.open, key=lambda image: now.found[image].revision if image in now.found else -1)
        parts = -(-len(ids) // AT_ONCE)
        for part in range(parts):
            if not (self._wait_until_idle() and (found := self._judgeable())):
                return
            revision, now = found
            some = set(ids[part * len(ids) // parts : (part + 1) * len(ids) // parts])
            self.suggestions.judge(
                now.predictor, now.items, [i for i in now.open if i in some], revision, thorough=True
            )
        self._look_for_shift()

    def _look_for_shift(self) -> None:
        """Among the images that are still open, so that the warning goes once enough have been taught."""
        if found := self._judgeable():
            now = found[1]
            items = [now.items[image] for image in now.open[:: 1 + len(now.open) // SHIFT_SAMPLE]]
            shift = now.predictor.shift()
            if items and shift.applies:
                classifier = now.knowledge.classifier
                verdicts = classifier.classify_all(stacked([item.embedded for item in items]))
                shift.add([self.files.sample(item) or DROPPED for item in items], classifier.judged_alone(verdicts))
            self.shift = shift.warning

    def now(self) -> Snapshot:
        parts = (self.recognizer.predictor(), self.files.items, self.suggestions.found)
        last = self._snapshot
        if any(a is not b for a, b in zip(parts, (last.predictor, last.items, last.found), strict=True)):
            last = self._snapshot = Snapshot(*parts)
        return last

    def _inbox_changed(self) -> None:
        with self._lock:
            self.revision += 1
        self._due["quick"].set()
        self._due["thorough"].set()

    @contextmanager
    def changing(self, author: Author, ids: Collection[str] = ()) -> Iterator[Knowledge]:
        """The recogniser's changes inside are saved as one. It yields the state that they start from."""
        with self.recognizer.saving(author):
            yield self.recognizer.knowledge
        self.changed(ids)

    def changed(self, ids: Collection[str] = ()) -> None:
        """Call it after each change to the recogniser, with the images that it concerned."""
        with self._lock:
            self._touched.update(ids)
            self._acted_at = time.monotonic()
        self._inbox_changed()

    def hurry(self) -> None:
        """The thorough judgement is wanted, and need not wait for a pause."""
        self._acted_at = 0.0

    def look_again(self) -> None:
        self._due["scan"].set()

    @property
    def problem(self) -> str | None:
        predictor = self.recognizer.predictor()
        lacks_good_parts = predictor.promise() if predictor.knowledge.inspects and not predictor.inspects else None
        return next(filter(None, [*self.problems.values(), self.files.offline, lacks_good_parts]), None)

    def catch_up(self) -> None:
        """Takes in what another process has saved. If the folder cannot be read, answers come from memory."""
        try:
            if self.recognizer.refresh(patience=0.5):
                self.files.publish()
            self.problems.pop("folder", None)
        except (PcocError, OSError) as error:
            self.problems["folder"] = str(error)

    def calibrate(self) -> None:
        with self._calibrating:
            now = self.recognizer.knowledge
            then = self._calibrated_on
            if now.examples is not then.examples or now.classes.words != then.classes.words:
                self.recognizer.calibrate()
                self.recognizer.save()
                self._calibrated_on = now
