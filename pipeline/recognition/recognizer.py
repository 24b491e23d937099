"""The public recogniser: a thin face over an immutable `Knowledge`, which each change replaces in one step."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from pipeline.counting.table import Counts
from pipeline.data.images import Box, UnreadableImage
from pipeline.data.listing import Listed
from pipeline.data.names import spelled
from pipeline.data.pictures import Picture, Pictures, as_listed, name_of, several
from pipeline.data.settings import FindingSettings
from pipeline.data.sources.parts import Facts
from pipeline.errors import PcocError
from pipeline.model.embedder import Embedded
from pipeline.model.files import open_model, with_head
from pipeline.model.network import refuse_other_encoder, take_in
from pipeline.model.settings import FinetuneSettings, FramingSettings, IntakeSettings
from pipeline.options import validate
from pipeline.recognition import answers, defects, files, reading, stored, surveys
from pipeline.recognition.audit import Audit, audit
from pipeline.recognition.catalogue import check_name
from pipeline.recognition.examples import Example
from pipeline.recognition.folder import is_recognizer
from pipeline.recognition.keeper import Keeper
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.promise import promise
from pipeline.recognition.results import Discovery, Prediction, Similar, Sorting
from pipeline.recognition.settings import InferenceSettings
from pipeline.recognition.surveys import Place
from pipeline.schema import FramingMode
from pipeline.storage import Location, user_path

Rate = float | Literal["default"] | None
Names = Iterable[str | None] | None


def _check_coarseness(coarseness: float) -> None:
    if not 0 < coarseness < float("inf"):
        raise PcocError(f"coarseness must be above 0, not {coarseness}.")


class Recognizer(Keeper):
    """Names the classes it knows, calls other images new, and learns a class from one example.

    Start with `Recognizer.load`. An image is a path, a PIL image, a uint8 array or the bytes of an image file.
    Threads may share one: each call sees the state before another's change, or the state after it.
    """

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        framing: FramingMode | None = None,
        average_turns: bool | None = None,
        device: str = "auto",
        precision: str = "auto",
        cache: bool = False,
        head: str | os.PathLike[str] | None = None,
        trim: Sequence[str] = (),
        channels: Sequence[int] = (),
    ) -> "Recognizer":
        """Opens a saved recogniser, a model folder, or a backbone such as `hf:facebook/dinov2-small`.

        A backbone without a `framing` takes the one that suits the first images that it is shown. `head` is
        another model's folder, whose served head a new recogniser takes. `trim` has strips such as "bottom=31".
        """
        view = validate(FramingSettings, {"framing": framing, "average_turns": average_turns})
        settings = validate(InferenceSettings, {"device": device, "precision": precision, "cache": cache})
        intake = validate(IntakeSettings, {"trim": trim, "channels": channels})
        if not is_recognizer(folder := user_path(path)):
            model = with_head(take_in(open_model(os.fspath(path), view), intake), head)
            return cls(Knowledge.blank(model), None, settings)
        if head:
            raise PcocError(f"{folder} is a recogniser, which keeps its head. Teach a new one to use another.")
        saved = files.read(folder)
        refuse_other_encoder(saved.knowledge.model, view, str(folder))
        if intake.intake() not in (None, saved.knowledge.model.config.intake):
            raise PcocError(
                f"{folder} keeps the trim and channels that it was made with. Teach a new one to use others."
            )
        return cls(saved.knowledge, saved, settings)

    @staticmethod
    def _strictly(results: reading.Results) -> Iterator[tuple[Listed, Embedded]]:
        for image, found in results:
            if isinstance(found, UnreadableImage):
                raise PcocError(f"Cannot read {image.name or 'an image'}: {found}.")
            yield image, found

    def _embedded(
        self, images: Pictures, quick: bool = False, judged: bool = False
    ) -> tuple[Knowledge, list[Embedded]]:
        """With the state whose model embedded them."""
        knowledge, read = self.knowledge, self.look if judged else self.embed
        return knowledge, [
            found for _, found in self._strictly(read(map(as_listed, several(images)), quick, knowledge))
        ]

    def _lesson(
        self,
        change: Callable[[Knowledge, list[Example]], Knowledge],
        images: Pictures,
        labels: Iterable[str],
        thumbnails: bool = True,
        by: str | None = None,
        good: Sequence[str] = (),
        **columns: Iterable[object] | None,
    ) -> Knowledge:
        """Returns the state before it."""
        knowledge, pictures = self.knowledge, list(several(images))
        given = {"label": [labels] if isinstance(labels, str) else labels, **columns}
        lists = {name: list(column) for name, column in given.items() if column is not None}
        for name, column in lists.items():
            if len(column) != len(pictures):
                raise PcocError(
                    f"There are {len(pictures)} images, but {len(column)} {name}{'es' if name == 'box' else 's'}."
                )
            for value in column if name != "box" else ():
                check_name(value if name == "label" else value or "")

        def described(
            picture: Picture, label: str, group: str | None = None, box: Box | None = None, **facts: Any
        ) -> Listed:
            image = as_listed(picture, box)
            known = Facts(box=image.facts.box, confirmed_by=by, **facts)
            return Listed(image.name, image.content, spelled(str(label), knowledge.classes.ids), group, known)

        listed = (described(image, **{name: lists[name][i] for name in lists}) for i, image in enumerate(pictures))  # type: ignore[arg-type]
        found, keeping = self._strictly(self.embed(listed, False, knowledge)), knowledge.expecting_good(good)
        examples = [reading.as_example(*pair, keeping, thumbnails) for pair in found]
        return self.update(lambda now: change(now, examples), model=knowledge.model)

    @property
    def labels(self) -> list[str]:
        """The known classes."""
        return list(self.knowledge.labels)

    def teach(
        self,
        images: Pictures,
        labels: Iterable[str],
        groups: Names = None,
        *,
        thumbnails: bool = True,
        boxes: Iterable[Box | None] | None = None,
        samples: Names = None,
        dates: Names = None,
        by: str | None = None,
        good: str | Sequence[str] = (),
    ) -> int:
        """Learns the images, and says how many were not known already. If one is unreadable, it learns none.

        An image that was taught with another label moves. Images of a class that share a group, such as one burst,
        can be left out together by `calibrate`. A box is (left, top, right, bottom) in pixels, and `by` is who
        confirmed the labels. Without `thumbnails` no picture is kept, not even a copy. `good` names the class of parts
        with no defect, and from then on images are inspected patch by patch.
        """
        learned, goods = list[object](), [good] if isinstance(good, str) else list(good)

        def change(before: Knowledge, examples: list[Example]) -> Knowledge:
            after = before.taught(examples)
            learned.extend(after.examples.by_key.keys() - before.examples.by_key.keys())
            return after.with_roles("good", goods) if goods else after

        self._lesson(change, images, labels, thumbnails, by, goods, group=groups, box=boxes, sample=samples, date=dates)
        return len(learned)

    def teach_unlabelled(self, images: Pictures) -> None:
        """Learns how images of one class vary from images with no labels, in place of earlier ones. Calibrate after."""
        knowledge, embedded = self._embedded(images)
        self.update(
            lambda now: now.with_settings(unlabelled_from="default").with_unlabelled(embedded), model=knowledge.model
        )

    def calibrate_with(self, images: Pictures, labels: Iterable[str]) -> str:
        """Calibrates, from now on, on these labelled photos instead of left-out ones. They are not taught."""
        self._lesson(Knowledge.with_separate, images, labels)
        return self.calibrate()

    def calibrate(
        self,
        false_alarms: Rate = None,
        novel_rate: Rate = None,
        groups: bool | None = None,
        calibrate_on: Literal["taught", "validation"] | None = None,
        escape_rate: Rate = None,
    ) -> str:
        """Sets the threshold from left-out taught images, and says what it could and could not do.

        `false_alarms` is the share of known-class images to call new, and `novel_rate` the prior share of
        images from new classes. With good parts, `escape_rate` is the share of defects to let pass.
        An argument that is left out keeps its last value, and "default" unsets it.
        """
        given = {"false_alarms": false_alarms, "novel_rate": novel_rate, "groups": groups, "calibrate_on": calibrate_on}
        self.update(lambda knowledge: knowledge.with_settings(**given, escape_rate=escape_rate).calibrated())
        return promise(self.knowledge)

    def finetune(self, steps: int | None = None, lr: float | None = None) -> None:
        """Adapts the last linear layer to the taught images, afresh from the model's own, and calibrates."""
        given = {"finetune_steps": steps, "finetune_lr": lr}
        settings = validate(FinetuneSettings, {name: value for name, value in given.items() if value is not None})
        self.update(lambda knowledge: knowledge.with_finetuning(settings).calibrated())

    def predict(self, images: Pictures) -> list[Prediction]:
        """Judges each image alone, so no result depends on the others."""
        return answers.predict(*self._embedded(images, quick=True, judged=True))[0]

    def discover(self, images: Pictures, coarseness: float = 1.0) -> Discovery:
        """Judges the images together, and puts the new ones into groups. It changes nothing in the recogniser.

        A `coarseness` above 1 makes fewer and larger groups, and one below 1 more and smaller.
        """
        _check_coarseness(coarseness)
        return answers.discover(*self._embedded(images, judged=True), coarseness)

    def discover_bulk(self, source: Place, coarseness: float = 1.0) -> Sorting:
        """The same in arrays, for the folder that `pcoc predict-bulk --embeddings` wrote with this model."""
        _check_coarseness(coarseness)
        return stored.discover(self.knowledge, Location.of(os.fspath(source)), coarseness)

    def count(
        self, source: Place, checked: Place | None = None, *, samples: Place | None = None, margin: float = 0.05
    ) -> Counts:
        """How many images of each class each sample holds. The arguments are those of `pcoc count`."""
        if not 0 < margin < 1:
            raise PcocError(f"margin is a share of a sample, between 0 and 1, and not {margin}.")
        return surveys.count(*surveys.survey(self, source, checked, samples, FindingSettings()), margin)

    def draw(self, source: Place, count: int, checked: Place | None = None) -> list[dict[str, str]]:
        """So many random images of each sample, beyond those `checked`: rows of a list to fill in for `count`."""
        if count < 1:
            raise PcocError(f"count must be at least 1, not {count}.")
        return surveys.draw(*surveys.survey(self, source, checked, None, FindingSettings()), count)

    def set_taxonomy(self, parents: Mapping[str, str | None] | None = None, junk: Iterable[str] | None = None) -> None:
        """`parents` maps classes, and parents, to their parents. `junk` are the classes to leave out of totals."""

        def change(before: Knowledge) -> Knowledge:
            after = replace(before, classes=before.classes.with_parents(parents or {}))
            return after if junk is None else after.with_roles("junk", [junk] if isinstance(junk, str) else list(junk))

        self.update(change)

    def similar(self, images: Pictures, count: int = 3) -> list[list[Similar]]:
        """For each image, the nearest taught examples."""
        return answers.similar(*self._embedded(images, quick=True), count)

    def examples(self, label: str | None = None) -> list[Example]:
        """The taught images, of one class or of all."""
        knowledge = self.knowledge
        knowledge.check_known([] if label is None else [label])
        return [example for example in knowledge.examples if label in (None, example.label)]

    def thumbnail(self, example: Example) -> bytes | None:
        """A small JPEG, if one was kept."""
        with files.pictures(None if example.thumbnail else self.folder) as kept:
            return kept("thumbnail", example)

    def find(self, image: Picture | Example) -> list[Example]:
        """The example for a taught image, given as itself, its id, or the name of the file that it came from.

        There are several if it was taught under several labels.
        """
        examples, name = self.knowledge.examples, None if isinstance(image, Example) else name_of(image)
        if isinstance(image, Example):
            return [example for example in examples if example.key == image.key] or self.find(image.id)
        ids = set() if name and not os.path.isfile(user_path(name)) else {examples.id_of(self._embedded(image)[1][0])}
        ids &= examples.by_id.keys()
        if name and not ids:
            ids = {e.id for e in examples if e.source in (name, os.path.abspath(name))}
            ids = ids or {e.id for e in examples if len(name) >= 8 and e.id.startswith(name)}
            ids = ids or {e.id for e in examples if (e.source or "").endswith(os.sep + name)}
        if len(ids) != 1:
            problem = f"{len(ids)} taught images match" if ids else "No taught image matches"
            raise PcocError(f"{problem} {name or 'this image'}. `pcoc classes --images` lists their ids.")
        return [example for example in examples if example.id in ids]

    def remove(self, image: Picture | Example) -> None:
        """Takes back one taught image. A class goes with its last one."""
        keys = {example.key for example in self.find(image)}
        self.update(lambda knowledge: knowledge.without(keys))

    def relabel(self, image: Picture | Example, label: str) -> None:
        """Moves one taught image to another class, which may be a new one."""
        check_name(label)
        model, moved = self.knowledge.model, reading.relabelled(self.find(image)[0], spelled(label, self.labels))
        self.update(lambda knowledge: knowledge.taught([moved]), model=model)

    def rename(self, label: str, new: str) -> None:
        check_name(new)
        self.update(lambda knowledge: knowledge.renamed(label, new))

    def merge(self, labels: Iterable[str], into: str) -> None:
        """Joins classes under one name, which may be one of theirs, another class's or a new one."""
        check_name(into)
        names = {labels} if isinstance(labels, str) else set(labels)
        self.update(lambda knowledge: knowledge.merged(names, into))

    def forget(self, label: str) -> None:
        """Removes a class and its examples. Call `calibrate` to estimate the rest afresh without them."""
        self.update(lambda knowledge: knowledge.forgotten(label))

    def audit(self) -> Audit:
        """The taught images that look mislabelled, and the classes that look the same."""
        knowledge = self.knowledge
        return audit(defects.types(knowledge) if knowledge.inspector else knowledge)
