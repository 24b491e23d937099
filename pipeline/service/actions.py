"""What a reviewer does. Each action says what they saw, is saved before it returns, and is theirs to undo."""

import threading
from collections import OrderedDict, deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from pipeline.console import printable, some
from pipeline.data.names import respellings, spelled
from pipeline.errors import PcocError
from pipeline.recognition import reading
from pipeline.recognition.catalogue import check_name
from pipeline.recognition.changes import Changes
from pipeline.recognition.examples import Example
from pipeline.recognition.keeper import Change
from pipeline.recognition.knowledge import Knowledge, Mark
from pipeline.service import messages as m
from pipeline.service.pictures import name_of
from pipeline.service.review import Review

UNDO_DEPTH, WINDOWS = 100, 200


class Question(PcocError):
    """An action that no longer means what it meant. Each choice has the fields to change before it is sent again."""

    def __init__(self, text: str, choices: dict[str, dict[str, Any]]) -> None:
        super().__init__(text)
        self.choices = [{"text": printable(text), "fields": fields} for text, fields in choices.items()]


@dataclass(frozen=True)
class Step:
    description: str
    changes: Changes  # That take it back, or that do it again.
    seen: dict[str, Any] | None  # The page's own record of what it showed.

    @property
    def ids(self) -> list[str]:
        return list(self.changes.edits["examples"] | self.changes.edits["marks"])


@dataclass
class History:
    undo: deque[Step] = field(default_factory=lambda: deque(maxlen=UNDO_DEPTH))
    redo: deque[Step] = field(default_factory=deque)


def _marked(knowledge: Knowledge, ids: Collection[str], **values: Any) -> Knowledge:
    return knowledge.with_marks({image: knowledge.marks.get(image, Mark())._replace(**values) for image in ids})


def _meant(knowledge: Knowledge, asked: m.Naming) -> str:
    """The name of the class that the reviewer meant, or a question."""
    check_name(asked.label)
    choices: dict[str, dict[str, Any]]
    label = spelled(asked.label, knowledge.labels)
    if (now := knowledge.classes.names.get(asked.class_id or "", label)) != label:
        anew = {"class_id": None, "exact": True}
        choices = {f"Use {now}": {"label": now}, f"Use {label}, as another class": anew}
        raise Question(f"The class {label!r} has meanwhile been renamed or merged, and is now {now!r}.", choices)
    if not asked.exact and (near := respellings([label], knowledge.labels).get(label)):
        choices = {f"Use {near}": {"label": near}, f"Make a class {label}": {"exact": True}}
        raise Question(f"There is a class {near!r} already. Is {label!r} the same?", choices)
    return label


class Actions:
    def __init__(self, review: Review) -> None:
        self.review, self.recognizer, self.files = review, review.recognizer, review.files
        self._histories, self._lock = OrderedDict[str, History](), threading.RLock()

    def history(self, window: str) -> History:
        return self._histories.get(window) or History()

    def act(self, asked: m.Action, description: str, change: Change, model: Any = None) -> None:
        with self._lock:
            step = Step(description, self.recognizer.act(change, True, model), asked.seen)
            history = self._histories[asked.window] = self._histories.pop(asked.window, History())
            history.undo.append(step)
            history.redo.clear()
            if len(self._histories) > WINDOWS:
                self._histories.popitem(last=False)
        self.review.changed(step.ids)

    def replay(self, window: str, redo: bool) -> dict[str, Any]:
        """What others have changed since is left alone, and named."""
        with self._lock:
            history = self.history(window)
            source, target = (history.redo, history.undo) if redo else (history.undo, history.redo)
            if not source:
                raise PcocError(f"There is nothing to {'redo' if redo else 'undo'}.")
            step, overtaken = source[-1], source[-1].changes.overtaken(self.recognizer.knowledge)
            target.append(replace(step, changes=self.recognizer.replay(step.changes, save=True)))
            source.pop()
        self.review.changed(step.ids)
        note = f"Left as someone else has changed them since: {self._names(overtaken)}." if overtaken else None
        return {"undone": step.description, "ids": step.ids, "seen": step.seen, "overtaken": overtaken, "note": note}

    def _names(self, ids: Collection[str]) -> str:
        return some([name_of(self.review, image) or "an image that has gone" for image in ids], 3)

    def _check_unchanged(self, knowledge: Knowledge, asked: m.OnImages, label: str | None) -> None:
        """A confirmed label is replaced only by someone who has seen it."""
        names, held = knowledge.classes.names, knowledge.examples.by_id
        now = {image: held[image][-1] for image in asked.ids if image in held}
        seen = {image: {label, names.get(asked.was.get(image, ""))} for image in now}
        if others := {image: e for image, e in now.items() if not seen[image] & {one.label for one in held[image]}}:
            labels, people = (
                {value for e in others.values() if (value := getattr(e, name))} for name in ("label", "confirmed_by")
            )
            rest = [image for image in asked.ids if image not in others]
            was = asked.was | {image: example.class_id for image, example in others.items()}
            choices: dict[str, dict[str, Any]] = (
                {f"Keep those, and go on with the other {len(rest):,}": {"ids": rest}} if rest else {}
            )
            who = " and ".join(sorted(people)) or "Someone"
            raise Question(
                f"{who} has meanwhile confirmed {self._names(others)} as {some(sorted(labels))}.",
                choices | {f"Replace with {label}" if label else "Remove them all the same": {"was": was}},
            )

    def _example(self, knowledge: Knowledge, image: str, by: str | None) -> Example | None:
        """None if its file has gone or changed."""
        if held := knowledge.examples.by_id.get(image):
            return reading.relabelled(held[-1], "", by)
        if (item := self.files.items.get(image)) and (listed := self.files.listed(image)):
            return replace(reading.as_example(listed, item.embedded, knowledge), id=image, confirmed_by=by)
        return None

    def label(self, asked: m.Decision) -> str | None:
        """It names the images that were set aside, if any."""
        knowledge = self.recognizer.knowledge
        if not self.files.suits(knowledge) and set(asked.ids) - knowledge.examples.by_id.keys():
            self.review.look_again()
            raise PcocError(
                "The recogniser has just changed its model, and is reading the inbox again. Try again soon."
            )
        found = {image: self._example(knowledge, image, asked.by) for image in asked.ids}
        examples, gone = [e for e in found.values() if e], [image for image, e in found.items() if not e]
        note = f"Set aside, since the files have gone or changed: {self._names(gone)}." if gone else None
        if gone:
            self.review.look_again()
        if not examples:
            raise PcocError(self.files.is_offline() or str(note))

        def change(now: Knowledge) -> Knowledge:
            label = _meant(now, asked)
            self._check_unchanged(now, asked, label)
            now = _marked(
                now.taught(replace(e, label=label) for e in examples), found, skipped=False, rejected=frozenset()
            )
            marks = {
                i: now.marks.get(i, Mark())
                for i in asked.dropped
                if i in self.files.items and i not in now.examples.by_id
            }
            return now.with_marks(
                {i: mark._replace(rejected=mark.rejected | {now.classes.ids[label]}) for i, mark in marks.items()}
            )

        self.act(asked, f"naming {len(examples):,} as {asked.label}", change, knowledge.model)
        return note

    def check(self, asked: m.Decision) -> None:
        """The label is kept, but not taught: the model must not learn the answers that it is measured by."""

        def change(now: Knowledge) -> Knowledge:
            classes = now.classes.with_names([label := _meant(now, asked)])
            said = {image: now.marks[image].checked for image in now.settled_checks().keys() & asked.ids}
            others = {i: k for i, k in said.items() if k and classes.names[k] != label and i not in asked.was}
            if others:
                theirs = some(sorted({classes.names[k] for k in others.values()}))
                text = f"Someone has meanwhile checked {self._names(others)} as {theirs}."
                raise Question(text, {f"Replace with {label}": {"was": asked.was | others}})
            answer = {"checked": classes.ids[label], "checked_by": asked.by, "checked_at": reading.now()}
            return _marked(replace(now, classes=classes), asked.ids, **answer)

        self.act(asked, f"checking {len(asked.ids):,} as {asked.label}", change)

    def skip(self, asked: m.OnImages, skipped: bool = True) -> None:
        present = [image for image in asked.ids if image in self.files.items]
        description = f"{'skipping' if skipped else 'bringing back'} {len(present):,}"
        self.act(
            asked, description, lambda now: _marked(now, set(present) - now.examples.by_id.keys(), skipped=skipped)
        )

    def remove(self, asked: m.OnImages) -> None:
        def change(now: Knowledge) -> Knowledge:
            self._check_unchanged(now, asked, None)
            return now.without({e.key for image in asked.ids for e in now.examples.by_id.get(image, ())})

        self.act(asked, f"removing {len(asked.ids):,}", change)

    def rename(self, asked: m.ClassRenaming) -> None:
        """It merges only into the class that the reviewer saw under that name."""

        def change(now: Knowledge) -> Knowledge:
            own = now.classes.names.get(asked.of, asked.old)
            now.check_known([own])
            if own != asked.old:
                raise Question(f"The class {asked.old!r} is now {own!r}.", {f"Make {own} {asked.label}": {"old": own}})
            respelled = respellings([asked.label], [own]) != {}
            label = _meant(now, asked.model_copy(update={"exact": asked.exact or respelled}))
            if label != own and label in now.labels and not asked.class_id:
                raise Question(
                    f"There is a class {label!r} already.", {"Merge them": {"class_id": now.classes.ids[label]}}
                )
            return now.merged([own], label)

        self.act(asked, f"{'merging' if asked.class_id else 'renaming'} {asked.old} to {asked.label}", change)
