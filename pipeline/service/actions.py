"""What a reviewer does. Each action says what they saw, is saved before it returns, and is theirs to undo."""

from collections.abc import Collection, Iterable
from typing import Any, Literal

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.knowledge.embedding import all_readable
from pipeline.knowledge.marks import Statement
from pipeline.knowledge.state import Knowledge
from pipeline.locations import digest
from pipeline.recognizer.storage.history import Author, Change, Overtaken, to_redo, to_undo
from pipeline.recognizer.teach import EmbeddedItems
from pipeline.service import messages as m
from pipeline.service.checks import acceptable
from pipeline.service.pictures import name_of
from pipeline.service.questions import Question, about_dropping, about_replacing, meant_answer, meant_class, unseen
from pipeline.service.review import Review
from pipeline.sources.names import misspelt


def _author(asked: m.Action) -> Author:
    return Author(asked.by or None, asked.window, asked.seen)


def _confirmations(knowledge: Knowledge, ids: Iterable[str]) -> dict[str, list[Statement]]:
    """For each image, the one that stands under each of its labels."""
    return {image: [example.confirmations[-1] for example in knowledge.examples.by_id.get(image, ())] for image in ids}


class Actions:
    def __init__(self, review: Review) -> None:
        self.review = review
        self.recognizer = review.recognizer
        self.files = review.files

    def _names(self, ids: Collection[str]) -> str:
        return some([name_of(self.review, image) or "an image that has gone" for image in ids], 3)

    def _ask_before_replacing(self, now: Knowledge, asked: m.ImagesAction, label: str | None) -> None:
        """A confirmed label is replaced only by someone who has seen it."""
        if others := unseen(now, asked, _confirmations(now, asked.ids), label):
            raise about_replacing(now, asked, others, self._names(others), label)

    def _take_out(self, now: Knowledge, asked: m.Decision, label: str) -> None:
        """Of the images that were clicked out, some may be confirmed as that very class."""
        members = [
            now.examples.by_key[label, image] for image in asked.dropped if (label, image) in now.examples.by_key
        ]
        if others := unseen(now, asked, {example.id: example.confirmations[-1:] for example in members}, None):
            raise about_dropping(now, asked, others, self._names(others), label)
        if members:
            self.recognizer.remove(members)

    def _embedded(self, ids: list[str], gone: list[str]) -> EmbeddedItems:
        """Images of the inbox, as the present model sees them. Those whose files have gone are added to `gone`."""
        up_to_date = self.files.suits(self.recognizer.predictor())
        for image in ids:
            inbox_image = self.files.items.get(image)
            item = self.files.item(image)
            if not (inbox_image and item):
                gone.append(image)
            elif up_to_date:
                yield item, inbox_image.embedded
            else:  # After a switch, the inbox takes a while to be read again.
                yield from all_readable(self.recognizer.embed([item]))

    def label(self, asked: m.Decision) -> str | None:
        """It names the images that were set aside, if any."""
        recognizer = self.recognizer
        gone: list[str] = []
        author = _author(asked)
        with self.review.changing(author, [*asked.ids, *asked.dropped]) as now:
            label = meant_class(now, asked)
            self._ask_before_replacing(now, asked, label)
            taught = [image for image in dict.fromkeys(asked.ids) if image in now.examples.by_id]
            fresh = [image for image in dict.fromkeys(asked.ids) if image not in now.examples.by_id]
            confirmed = recognizer.confirm(label, taught, self._embedded(fresh, gone), author)
            note = f"Set aside, since the files have gone or changed: {self._names(gone)}." if gone else None
            if gone:
                self.review.look_again()
            if not confirmed:
                raise PcocError(self.files.is_offline() or str(note))
            self._take_out(now, asked, label)
            recognizer.mark("rejected", dict.fromkeys(self._open(asked.dropped), label), author)
        return note

    def _open(self, ids: Iterable[str]) -> list[str]:
        taught = self.recognizer.knowledge.examples.by_id
        return [image for image in ids if image in self.files.items and image not in taught]

    def check(self, asked: m.Decision) -> None:
        """It is not taught: the model must not learn the answers that it is measured by."""
        with self.review.noting(_author(asked)) as now:
            label = meant_answer(now, asked)
            settled = self.review.now().settled_answers
            standing = {
                image: now.marks[image].all("checked")[-1:] for image in self._open(asked.ids) if image in settled
            }
            if others := unseen(now, asked, standing, label):
                raise about_replacing(now, asked, others, self._names(others), label)
            self.recognizer.mark("checked", dict.fromkeys(asked.ids, label), _author(asked))

    def accept(self, asked: m.AcceptedSet) -> None:
        """The set takes the place of an earlier one, so that one promise covers all that is accepted."""
        with self.review.noting(_author(asked)) as now:
            _, labels = acceptable(self.review.now(), asked.target)
            if not labels or digest(labels) != asked.token:
                raise Question("The suggestions or the checks have meanwhile changed. Look at the figures again.", {})
            self.recognizer.unmark([image for image in now.marks if image in self.files.items], "accepted")
            self.recognizer.mark("accepted", labels, _author(asked))

    def skip(self, asked: m.ImagesAction) -> None:
        with self.review.changing(_author(asked), asked.ids):
            ids = self._open(asked.ids)
            self.recognizer.unmark(ids, "accepted")
            self.recognizer.mark("skipped", dict.fromkeys(ids), _author(asked))

    def bring_back(self, asked: m.ImagesAction) -> None:
        with self.review.changing(_author(asked), asked.ids):
            self.recognizer.unmark(asked.ids, "skipped", "accepted")

    def take_back(self, asked: m.ImagesAction) -> None:
        ids = list(filter(self.files.is_dropped, asked.ids))
        with self.review.noting(_author(asked)):
            self.recognizer.mark("taken back", dict.fromkeys(ids), _author(asked))
        self.files.take_back(ids)

    def dropped_again(self, ids: Collection[str]) -> None:
        with self.review.noting(Author(window="")):
            self.recognizer.unmark(ids, "taken back")

    def _move_files(self, before: Knowledge, ids: list[str]) -> str | None:
        """After an undo, the dropped files follow their marks. It says if some could not."""
        was = {image for image in ids if before.last_said(image, "taken back")}
        now = {image for image in ids if self.recognizer.knowledge.last_said(image, "taken back")}
        if now - was:
            self.files.take_back(now - was)
        if was - now:
            self.files.bring_back(was - now)
        lost = was - now - self.files.items.keys()
        return f"{len(lost):,} of the files were deleted when the service stopped. Add them again." if lost else None

    def remove(self, asked: m.ImagesAction) -> None:
        with self.review.changing(_author(asked), asked.ids) as now:
            self._ask_before_replacing(now, asked, None)
            self.recognizer.remove([example for image in asked.ids for example in now.examples.by_id.get(image, ())])

    def rename(self, asked: m.ClassRenaming) -> None:
        """It merges only into the class that the reviewer saw under that name."""
        with self.review.changing(_author(asked)) as now:
            own = now.classes.names.get(asked.of, asked.old)
            now.check_known([own])
            if own != asked.old:
                raise Question(f"The class {asked.old!r} is now {own!r}.", {f"Make {own} {asked.label}": {"old": own}})
            respelled = misspelt(asked.label, now.labels)[:1] == [own]
            label = meant_class(now, asked.model_copy(update={"exact": asked.exact or respelled}))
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

    def revert(self, asked: m.Undoing, way: Literal["undo", "redo"]) -> dict[str, Any]:
        steps = self.undoable(asked.window)[way]
        if not (steps or asked.number):
            raise PcocError(f"There is nothing to {way}.")
        earlier = self.recognizer.knowledge
        try:
            undone = self.recognizer.undo(asked.number or steps[0].number, by=_author(asked), calibrate=False)
        except Overtaken as error:
            before = [step for step in steps if step.number < error.change.number][:1]
            choices = {f"{way.title()} the step before: {step.subject}": {"number": step.number} for step in before}
            raise Question(str(error), choices) from None
        self.review.changed(undone.images)
        note = self._move_files(earlier, undone.images)
        return {"undone": undone.change.subject, "ids": undone.images, "seen": undone.seen, "note": note}
