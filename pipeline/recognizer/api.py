"""The recogniser that users, the commands and the service hold."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.knowledge.embedding import all_readable
from pipeline.knowledge.examples import Example, Examples
from pipeline.knowledge.marks import Said, Statement
from pipeline.knowledge.state import Knowledge
from pipeline.locations import user_path
from pipeline.model.embedder import Embedded
from pipeline.model.files import open_model, with_head
from pipeline.model.network import Model, refuse_other_encoder, take_in
from pipeline.model.settings import FinetuneSettings, FramingSettings, InferenceSettings, IntakeSettings
from pipeline.options import validate
from pipeline.recognizer.answering import Answering, Place
from pipeline.recognizer.arguments import Column, as_items, as_name, as_names
from pipeline.recognizer.storage.folder import is_recognizer
from pipeline.recognizer.storage.history import Author, Undone, time_now
from pipeline.recognizer.storage.pictures import PictureStore
from pipeline.recognizer.storage.saving import create, read_folder
from pipeline.recognizer.storage.table import PATIENCE
from pipeline.recognizer.teach import EmbeddedItems, Lesson, Role, check_embedded_by, teach, teach_names
from pipeline.recognizer.working_copy import WorkingCopy
from pipeline.schema import FramingMode, Intake
from pipeline.sources.in_memory import Pictures, is_picture
from pipeline.sources.name_lists import NameList, as_described
from pipeline.sources.names import class_names, spelled
from pipeline.sources.recordings import all_as_recorded

GivenRate = float | Literal["default"] | None


class Recognizer(Answering):
    """Names the classes it knows, calls other images new, and learns a class from one example.

    Start with `Recognizer.load`. An image is a path, a PIL image, a uint8 array or the bytes of an image file.
    Threads may share one: each call sees the state before another's change, or the state after it.
    """

    @classmethod
    def load(
        cls,
        path: Place,
        *,
        framing: FramingMode | None = None,
        average_turns: bool | None = None,
        device: str = "auto",
        precision: str = "auto",
        cache: bool = False,
        head: Place | None = None,
        trim: Sequence[str] = (),
        channels: Sequence[int] = (),
        levels: Sequence[float] = (),
    ) -> "Recognizer":
        """Opens a saved recogniser, a model folder, `best`, `fast`, or a backbone such as `hf:facebook/dinov2-base`.

        A backbone without a `framing` takes the one that suits the first images that it is shown. `head` is
        another model's folder, whose served head a new recogniser takes. `trim` has strips such as "bottom=31".
        """
        view = validate(FramingSettings, {"framing": framing, "average_turns": average_turns})
        settings = validate(InferenceSettings, {"device": device, "precision": precision, "cache": cache})
        intake = validate(IntakeSettings, {"trim": trim, "channels": channels, "levels": levels})
        folder = user_path(path)
        if not is_recognizer(folder):
            model = with_head(take_in(open_model(os.fspath(path), view), intake), head)
            return cls.knowing(Knowledge.blank(model), settings)
        if head:
            raise PcocError(f"{folder} is a recogniser, which keeps its head. Teach a new one to use another.")
        saved = read_folder(folder)
        refuse_other_encoder(saved.knowledge.model, view, str(folder))
        if not (saved.config.intake or Intake()).satisfies(intake.intake() or Intake()):
            raise PcocError(
                f"{folder} keeps the trim, channels and levels that it was made with. Teach a new one to use others."
            )
        return cls(WorkingCopy(saved.knowledge, settings, saved))

    @classmethod
    def knowing(cls, knowledge: Knowledge, settings: InferenceSettings) -> "Recognizer":
        """One that has not been saved yet."""
        return cls(WorkingCopy(knowledge, settings))

    # Teaching

    def teach(
        self,
        images: Pictures,
        labels: Iterable[Any],
        groups: Column = None,
        *,
        thumbnails: bool | None = None,
        boxes: Column = None,
        samples: Column = None,
        dates: Column = None,
        by: str | None = None,
        good: str | Sequence[str] = (),
        exact_names: bool = False,
    ) -> int:
        """Learns the images, and says how many were not known already. If one is unreadable, it learns none.

        An image that was taught with another label moves. `calibrate` leaves out a burst's frames together, and
        if asked the images that share a group. A box is (left, top, right, bottom) in pixels, and `by` is who
        confirmed the labels. The other arguments are as the flags of `pcoc teach`.
        """
        items = as_items(images, label=labels, group=groups, box=boxes, sample=samples, date=dates)
        if thumbnails is not None:
            self.configure(thumbnails=thumbnails)
        lesson = self.teach_embedded(
            all_readable(self.embed(all_as_recorded(items))), by, as_names(good) or None, exact_names
        )
        for note in lesson.notes:
            warn(note)
        return lesson.learned

    def teach_embedded(
        self,
        images: EmbeddedItems,
        by: str | None = None,
        good: Sequence[str] | None = None,
        exact_names: bool = False,
        role: Role = "examples",
    ) -> Lesson:
        """Takes the readable results of `embed`. In the role "separate", they are only calibrated on."""
        return teach(self._working_copy, images, by, good, exact_names, role)

    def teach_names(self, names: NameList, *, by: str | None = None, exact_names: bool = False) -> Lesson:
        """Makes classes that need no image. It takes a file, its lines, or a mapping from names to descriptions.

        A line is a name, or `name: description`. The model must have a text tower, as `best` has.
        """
        return teach_names(self._working_copy, as_described(names), by, exact_names)

    def teach_unlabelled(self, images: Pictures) -> None:
        """Learns how images of one class vary from images with no labels, in place of earlier ones. Calibrate after."""
        self.learn_variation([found for _, found in all_readable(self.embed(all_as_recorded(as_items(images))))])

    def learn_variation(self, images: Sequence[Embedded], folder: str | None = None) -> None:
        """The same from the results of `embed`. A switch reads their `folder` again."""

        def change(now: Knowledge) -> Knowledge:
            check_embedded_by(now.model, images)
            return now.with_settings(unlabelled_from=folder).with_unlabelled(images)

        self._working_copy.change(change)

    def calibrate_with(self, images: Pictures, labels: Iterable[Any]) -> str:
        """Calibrates, from now on, on these labelled photos instead of left-out ones. They are not taught."""
        items = all_as_recorded(as_items(images, label=labels))
        self.teach_embedded(all_readable(self.embed(items)), role="separate")
        return self.calibrate()

    def configure(self, **settings: object) -> None:
        """Remembers these `RememberedSettings`. None unsets one."""
        self._working_copy.change(lambda now: now.with_settings(**settings))

    def calibrate(
        self,
        false_alarms: GivenRate = None,
        novel_rate: GivenRate = None,
        groups: bool | None = None,
        calibrate_on: Literal["taught", "validation"] | None = None,
        escape_rate: GivenRate = None,
    ) -> str:
        """Sets the threshold from left-out taught images, and says what it could and could not do.

        `false_alarms` is the share of known-class images to call new, and `novel_rate` the prior share of
        images from new classes. With good parts, `escape_rate` is the share of defects to let pass.
        An argument that is left out keeps its last value, and "default" unsets it.
        """
        rates = {"false_alarms": false_alarms, "novel_rate": novel_rate, "escape_rate": escape_rate}
        arguments = {**rates, "groups": groups, "calibrate_on": calibrate_on}
        given = {name: value for name, value in arguments.items() if value is not None}
        aside = self.knowledge.with_settings(**given).calibrated()  # Other threads' changes go on meanwhile.

        def change(now: Knowledge) -> Knowledge:
            now = now.with_settings(**given)
            still_fits = now.output is aside.output and now.settings == aside.settings
            return replace(now, calibration=aside.calibration) if still_fits else now.calibrated()

        self._working_copy.change(change)
        return self.predictor().promise()

    def finetune(self, steps: int | None = None, lr: float | None = None) -> None:
        """Adapts the last linear layer to the taught images, afresh from the model's own, and calibrates."""
        given = {"finetune_steps": steps, "finetune_lr": lr}
        settings = validate(FinetuneSettings, {name: value for name, value in given.items() if value is not None})
        self._working_copy.change(lambda now: now.with_finetuning(settings).calibrated())

    def set_taxonomy(self, parents: Mapping[str, str | None] | None = None, junk: Iterable[str] | None = None) -> None:
        """`parents` maps classes, and parents, to their parents. `junk` are the classes to leave out of totals."""
        pairs = {
            as_name(name): as_name(parent) if parent else None
            for name, parent in dict(parents if parents is not None else {}).items()
        }

        def change(now: Knowledge) -> Knowledge:
            names = class_names(filter(None, [*pairs, *pairs.values()]), now.labels)
            classes = now.classes.with_parents(
                {names[name]: parent and names[parent] for name, parent in pairs.items()}
            )
            now = now.with_classes(classes)
            return now if junk is None else now.with_roles("junk", class_names(as_names(junk), classes.ids).values())

        self._working_copy.change(change)

    # Corrections

    def _found(self, images: Any) -> list[Example]:
        several = not (is_picture(images) or isinstance(images, Example))
        return [example for image in (images if several else [images]) for example in self.find(image)]

    def remove(self, image: Pictures | Example | Iterable[Example]) -> list[Example]:
        """Takes back a taught image, or several. A class goes with its last one."""
        found = {example.key: example for example in self._found(image)}
        self._working_copy.change(lambda now: now.without(found))
        return list(found.values())

    def relabel(
        self,
        image: Pictures | Example | Iterable[Example],
        label: str,
        *,
        by: str | None = None,
        exact_names: bool = False,
    ) -> str:
        """Moves a taught image, or several, to another class, which may be a new one. Returns that class's name."""
        with self._working_copy.lock:
            (name,) = class_names([as_name(label)], self.labels, exact_names).values()
            confirmed = {"label": name, "group": None, "confirmed_by": by, "confirmed_at": time_now(), "statements": ()}
            moved = [replace(example, **confirmed) for example in self._found(image)]  # type: ignore[arg-type]
            self._working_copy.change(lambda now: now.taught(moved))
        return name

    def _spelled(self, labels: Any) -> list[str]:
        return [spelled(label, self.labels) for label in as_names(labels)]

    def rename(self, label: str, new: str) -> None:
        self._working_copy.change(lambda now: now.renamed(self._spelled(label)[0], spelled(as_name(new), ())))

    def merge(self, labels: Iterable[str], into: str) -> None:
        """Joins classes under one name, which may be one of theirs, another class's or a new one."""
        self._working_copy.change(lambda now: now.merged(self._spelled(labels), self._spelled(into)[0]))

    def forget(self, label: str) -> None:
        """Removes a class, with its examples and calibration photos. Call `calibrate` to estimate the rest afresh."""
        self._working_copy.change(lambda now: now.forgotten(self._spelled(label)[0]))

    # What a reviewer says

    def confirm(self, label: str, taught: Iterable[str], fresh: EmbeddedItems, author: Author) -> list[str]:
        """Gives a label to taught images, by their ids, and to `fresh` ones. It returns the ids of all.

        What other reviewers have confirmed them as is kept, and counts again if this is undone.
        """
        with self._working_copy.lock:
            before = self.knowledge
            labelled = ((replace(item, label=label), found) for item, found in fresh)
            ids = [*taught, *self.teach_embedded(labelled, author.name, exact_names=True).ids]

            def change(now: Knowledge) -> Knowledge:
                now = now.with_classes(now.classes.with_names([label]))
                statement = Statement("confirmed", now.classes.ids[label], author.name, time_now(), author.window or "")
                return now.confirmed(ids, statement, before)

            self._working_copy.change(change)
        return ids

    def mark(self, said: Said, labels: Mapping[str, str | None], author: Author | None = None) -> None:
        """Keeps a statement on each image, by its id, and teaches nothing. A check's answer need not be a class."""
        by = author or Author()
        blank = Statement(said, None, by.name, time_now(), by.window or "")

        def change(now: Knowledge) -> Knowledge:
            now = now.with_classes(now.classes.with_names(filter(None, labels.values())))
            ids = now.classes.ids
            return now.marked({image: blank._replace(class_id=label and ids[label]) for image, label in labels.items()})

        self._working_copy.change(change)

    def unmark(self, ids: Iterable[str], *said: Said) -> None:
        self._working_copy.change(lambda now: now.unmarked(ids, *said))

    # Its folder

    def save(self, path: Place | None = None, *, by: str | None = None, join: bool = False) -> None:
        """Writes a folder that needs no network to open. An interrupted save leaves the previous state whole.

        Saving to the folder that it came from, which is the default, writes only the changes, and takes in what others
        have saved there since. Another recogniser at `path` is replaced or, with `join`, added to. The history names
        `by` as the author.
        """
        if path is None:
            return self._working_copy.save_back(Author(by))
        self._working_copy.save(output_path(os.fspath(path), "A recogniser"), Author(by), join)

    def saving(self, author: Author) -> AbstractContextManager[None]:
        """The changes in a `with` block are saved to its folder as one, or else none is made."""
        return self._working_copy.saving(author)

    def refresh(self, patience: float = PATIENCE) -> bool:
        """Takes in what others have saved to its folder since, and says whether there was anything."""
        return self._working_copy.refresh(patience)

    def undo(self, number: int | None = None, *, by: str | Author | None = None, calibrate: bool = True) -> Undone:
        """Takes back the last change in its history, or the one with this number. It saves before and after."""
        return self._working_copy.undo(number, by if isinstance(by, Author) else Author(by), calibrate)

    def switch_to(self, model: Model | None, leave_out_missing: bool = False, by: str | None = None) -> None:
        """Moves a saved recogniser to this model, or with None back to the one that the last switch left."""
        self._working_copy.switch(model, leave_out_missing, Author(by))

    def save_anonymous(self, folder: Path) -> None:
        """A copy for other people that gives the same answers. It has no pictures, paths, names or history."""
        now = self.knowledge
        anonymous = replace(
            now.with_settings(unlabelled_from=None),
            examples=Examples.of(
                replace(example, source=None, confirmed_by=None, statements=()) for example in now.examples
            ),
            separate=Examples(),
            marks={},
            unlabelled=now.unlabelled and replace(now.unlabelled, features=None),
            calibration=now.calibration_in_use,
        )
        create(folder, anonymous, anonymous, PictureStore(), Author())
