"""What a reviewer does. Each action says what they saw, is saved before it returns, and is theirs to undo."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Literal

from pipeline.console import printable, some
from pipeline.errors import PcocError
from pipeline.knowledge.examples import Example
from pipeline.knowledge.state import Knowledge
from pipeline.recognizer.storage.history import Author, Change, Overtaken, to_redo, to_undo
from pipeline.recognizer.teach import EmbeddedItems
from pipeline.service import messages as m
from pipeline.service.pictures import name_of
from pipeline.service.review import Review
from pipeline.sources.names import check_name, respellings, spelled

Options = dict[str, dict[str, Any]]  # By its text, the fields of each choice.


class Question(PcocError):
    """An action that no longer means what it meant. Each choice has the fields to change before it is sent again."""

    def __init__(self, text: str, choices: Options) -> None:
        super().__init__(text)
        self.choices = [{"text": printable(text), "fields": fields} for text, fields in choices.items()]


def _meant(knowledge: Knowledge, asked: m.NamingAction) -> str:
    """The name of the class that the reviewer meant, or a question."""
    check_name(asked.label)
    choices: Options
    label = spelled(asked.label, knowledge.labels)
    now = knowledge.classes.names.get(asked.class_id or "", label)
    if now != label:
        anew = {"class_id": None, "exact": True}
        choices = {f"Use {now}": {"label": now}, f"Use {label}, as another class": anew}
        raise Question(f"The class {label!r} has meanwhile been renamed or merged, and is now {now!r}.", choices)
    if not asked.exact and (near := respellings([label], knowledge.labels).get(label)):
        choices = {f"Use {near}": {"label": near}, f"Make a class {label}": {"exact": True}}
        raise Question(f"There is a class {near!r} already. Is {label!r} the same?", choices)
    return label


def _author(asked: m.Action) -> Author:
    return Author(asked.by or "the review page", asked.window, asked.seen)


class Actions:
    def __init__(self, review: Review) -> None:
        self.review = review
        self.recognizer = review.recognizer
        self.files = review.files

    def _names(self, ids: Collection[str]) -> str:
        return some([name_of(self.review, image) or "an image that has gone" for image in ids], 3)

    def _check_unchanged(self, knowledge: Knowledge, asked: m.ImagesAction, label: str | None) -> None:
        """A confirmed label is replaced only by someone who has seen it."""
        others: dict[str, Example] = {}
        for image in asked.ids:
            held = knowledge.examples.by_id.get(image, ())
            expected = {label, knowledge.classes.names.get(asked.was.get(image, ""))}
            if held and not any(example.label in expected for example in held):
                others[image] = held[-1]
        if not others:
            return
        choices: Options = {}
        if rest := [image for image in asked.ids if image not in others]:
            choices[f"Keep those, and go on with the other {len(rest):,}"] = {"ids": rest}
        was = asked.was | {image: example.class_id for image, example in others.items()}
        choices[f"Replace with {label}" if label else "Remove them all the same"] = {"was": was}
        who = " and ".join(sorted({e.confirmed_by for e in others.values() if e.confirmed_by})) or "Someone"
        labels = sorted({example.label for example in others.values()})
        raise Question(f"{who} has meanwhile confirmed {self._names(others)} as {some(labels)}.", choices)

    def label(self, asked: m.Decision) -> str | None:
        """It names the images that were set aside, if any."""
        recognizer = self.recognizer
        fresh = [image for image in dict.fromkeys(asked.ids) if image not in recognizer.knowledge.examples.by_id]
        if fresh and not self.files.suits(recognizer.predictor()):
            self.review.look_again()
            raise PcocError(
                "The recogniser has just changed its model, and is reading the inbox again. Try again soon."
            )
        gone = []

        def of_the_inbox(ids: list[str], label: str) -> EmbeddedItems:
            for image in ids:
                inbox_image = self.files.items.get(image)
                if inbox_image and (item := self.files.item(image)):
                    yield replace(item, label=label), inbox_image.embedded
                else:
                    gone.append(image)

        with self.review.changing(_author(asked), [*asked.ids, *asked.dropped]) as now:
            label = _meant(now, asked)
            self._check_unchanged(now, asked, label)
            taught = [now.examples.by_id[image][-1] for image in asked.ids if image in now.examples.by_id]
            fresh = [image for image in dict.fromkeys(asked.ids) if image not in now.examples.by_id]
            lesson = recognizer.teach_embedded(of_the_inbox(fresh, label), asked.by, exact_names=True)
            note = f"Set aside, since the files have gone or changed: {self._names(gone)}." if gone else None
            if gone:
                self.review.look_again()
            if not (lesson.ids or taught):
                raise PcocError(self.files.is_offline() or str(note))
            if taught:
                recognizer.relabel(taught, label, by=asked.by, exact_names=True)
            recognizer.reject(self._open(asked.dropped), label)
        return note

    def _open(self, ids: Iterable[str]) -> list[str]:
        taught = self.recognizer.knowledge.examples.by_id
        return [image for image in ids if image in self.files.items and image not in taught]

    def check(self, asked: m.Decision) -> None:
        with self.review.changing(_author(asked), asked.ids) as now:
            label = _meant(now, asked)
            said = self.review.now().settled_answers
            others = [image for image in asked.ids if said.get(image, label) != label and image not in asked.was]
            if others:
                theirs = some(sorted({said[image] for image in others}))
                was = asked.was | {image: now.marks[image].checked for image in others}
                text = f"Someone has meanwhile checked {self._names(others)} as {theirs}."
                raise Question(text, {f"Replace with {label}": {"was": was}})
            self.recognizer.record_check(asked.ids, label, asked.by)

    def skip(self, asked: m.ImagesAction, skipped: bool = True) -> None:
        with self.review.changing(_author(asked), asked.ids):
            self.recognizer.skip(self._open(asked.ids), skipped)

    def remove(self, asked: m.ImagesAction) -> None:
        with self.review.changing(_author(asked), asked.ids) as now:
            self._check_unchanged(now, asked, None)
            self.recognizer.remove([example for image in asked.ids for example in now.examples.by_id.get(image, ())])

    def rename(self, asked: m.ClassRenaming) -> None:
        """It merges only into the class that the reviewer saw under that name."""
        with self.review.changing(_author(asked)) as now:
            own = now.classes.names.get(asked.of, asked.old)
            now.check_known([own])
            if own != asked.old:
                raise Question(f"The class {asked.old!r} is now {own!r}.", {f"Make {own} {asked.label}": {"old": own}})
            respelled = bool(respellings([asked.label], [own]))
            label = _meant(now, asked.model_copy(update={"exact": asked.exact or respelled}))
            if label != own and label in now.labels and not asked.class_id:
                choices = {"Merge them": {"class_id": now.classes.ids[label]}}
                raise Question(f"There is a class {label!r} already.", choices)
            self.recognizer.merge([own], label)

    def teach_names(self, asked: m.NameLines) -> str | None:
        """It names the spellings that deserve a look, if any."""
        self.recognizer.vocabulary(asked.lines)  # Into the cache, so that other reviewers need not wait for it.
        with self.review.changing(_author(asked)):
            lesson = self.recognizer.teach_names(asked.lines, by=asked.by)
        return " ".join(lesson.notes) or None

    def undoable(self, window: str) -> dict[str, list[Change]]:
        """What undo and redo would take back, step by step."""
        history = self.recognizer.history()
        return {"undo": to_undo(history, window), "redo": to_redo(history, window)}

    def take_back(self, asked: m.Undoing, way: Literal["undo", "redo"]) -> dict[str, Any]:
        steps = self.undoable(asked.window)[way]
        if not (steps or asked.number):
            raise PcocError(f"There is nothing to {way}.")
        try:
            undone = self.recognizer.undo(asked.number or steps[0].number, by=_author(asked), calibrate=False)
        except Overtaken as error:
            before = [step for step in steps if step.number < error.change.number][:1]
            choices = {f"{way.title()} the step before: {step.subject}": {"number": step.number} for step in before}
            raise Question(str(error), choices) from None
        self.review.changed(undone.images)
        return {"undone": undone.change.subject, "ids": undone.images, "seen": undone.seen}
