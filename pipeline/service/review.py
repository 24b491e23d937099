"""A review in progress. The recogniser holds all that a reviewer has said, and three threads keep up with it."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import stacked
from pipeline.recognizer.api import Recognizer
from pipeline.recognizer.storage.history import Author
from pipeline.service.inbox import DROPPED, InboxFiles, WatchedSource
from pipeline.service.presence import Presence
from pipeline.service.snapshot import Snapshot
from pipeline.service.suggestions import AT_ONCE, QUICK, Suggestions
from pipeline.service.words import GroupNames
from pipeline.sources.settings import FindingSettings

RESCAN_SECONDS = 30
SHIFT_SAMPLE = 100_000  # Of more images than this, only some are looked at for a shift.
IDLE_SECONDS = 5  # Since the last action, before slow work begins.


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
        self.a_sample = draw  # The checks of each sample, if they are not of the inbox as a whole.
        self.presence = Presence()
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
        self.files.empty_bin()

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
                shift.add([item.sample or DROPPED for item in items], classifier.judged_alone(verdicts))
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

    @contextmanager
    def noting(self, author: Author) -> Iterator[Knowledge]:
        """As `changing`, for what no suggestion depends on."""
        with self.recognizer.saving(author):
            yield self.recognizer.knowledge
        with self._lock:
            self.revision += 1

    @property
    def settled(self) -> bool:
        """Whether every open image has been judged thoroughly by what is known now."""
        return not (self.files.embedding or self.is_due("quick") or self.is_due("thorough"))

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
