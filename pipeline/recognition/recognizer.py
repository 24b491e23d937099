"""The public recogniser: a thin face over an immutable `Knowledge`, which each change replaces in one step."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Literal

from pipeline.data.images import UnreadableImage
from pipeline.data.listing import Listed
from pipeline.data.pictures import Picture, content, is_picture, name_of
from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.model.embedder import Embedded, Embedder
from pipeline.model.files import open_model
from pipeline.model.network import Model, refuse_other_encoder
from pipeline.model.settings import ComputeSettings, FinetuneSettings, FramingSettings
from pipeline.options import validate
from pipeline.recognition import answers, files, reading
from pipeline.recognition.answers import Discovery, Prediction, Similar
from pipeline.recognition.audit import Audit, audit
from pipeline.recognition.examples import Example, Examples, check_name
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.settings import InferenceSettings
from pipeline.schema import FramingMode
from pipeline.storage import user_path

Pictures = Iterable[Picture] | Picture
Rate = float | Literal["default"] | None


class Recognizer:
    """Names the classes it knows, calls other images new, and learns a class from one example.

    Start with `Recognizer.load`. An image is a path, a PIL image, a uint8 array or the bytes of an image file.
    Threads may share one: each call sees the state before another's change, or the state after it.
    """

    def __init__(self, knowledge: Knowledge, saved: files.Saved | None, settings: InferenceSettings) -> None:
        self.knowledge, self._saved, self._settings, self._changing = knowledge, saved, settings, threading.RLock()
        self._embedder = self._place(knowledge.model)

    def _place(self, model: Model) -> Embedder:
        own = self._settings  # A library leaves its host's allocator alone.
        settings = ComputeSettings(device=own.device, precision=own.precision, keep_freed_memory=False)
        return Embedder.serving(model, settings, own.cache)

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
    ) -> "Recognizer":
        """Opens a saved recogniser, a model folder, or a backbone such as `hf:facebook/dinov2-small`.

        A backbone without a `framing` takes the one that suits the first images that it is shown.
        """
        view = validate(FramingSettings, {"framing": framing, "average_turns": average_turns})
        settings = validate(InferenceSettings, {"device": device, "precision": precision, "cache": cache})
        if not files.is_recognizer(folder := user_path(path)):
            return cls(Knowledge.blank(open_model(os.fspath(path), view)), None, settings)
        saved = files.read(folder)
        refuse_other_encoder(saved.knowledge.model, view, str(folder))
        return cls(saved.knowledge, saved, settings)

    def save(self, path: str | os.PathLike[str], *, join: bool = False) -> None:
        """Writes a folder that needs no network to open. An interrupted save leaves the previous state whole.

        Saving to the folder that it came from writes only the changes, and takes in what others have saved there
        since. Another recogniser at `path` is replaced or, with `join`, added to.
        """
        with self._changing:
            self._saved = files.write(output_path(os.fspath(path), "A recogniser"), self.knowledge, self._saved, join)
            self.knowledge = self._saved.knowledge

    def refresh(self) -> bool:
        """Takes in what others have saved to its folder since, and says whether there was anything."""
        if not (self._saved and files.has_changed(self._saved)):  # The usual case waits for no lock.
            return False
        with self._changing:
            if not (theirs := files.read_if_changed(self._saved)):
                return False
            replaced = theirs.knowledge.model is not self.knowledge.model
            if replaced:
                self._embedder = self._place(theirs.knowledge.model)
            self.knowledge = (
                theirs.knowledge if replaced else files.merged(theirs.knowledge, self._saved.knowledge, self.knowledge)
            )
            self._saved = theirs
            return True

    def update(self, change: Callable[[Knowledge], Knowledge], save: bool = False) -> Knowledge:
        """Swaps in what `change` makes of the state, and returns the state before. With `save`, it is saved first."""
        with self._changing:
            before, after = self.knowledge, change(self.knowledge)
            if save and after is not before:
                assert self._saved
                self._saved = files.write(self._saved.folder, after, self._saved)
                after = self._saved.knowledge
            self.knowledge = after
            return before

    def embed(
        self, images: Iterable[Listed], quick: bool = False
    ) -> Iterator[tuple[Listed, Embedded | UnreadableImage]]:
        """`quick` is for images that will not be taught: see `Embedder.pictures`."""
        remaining, waiting = iter(images), deque[Listed]()
        first = list(islice(remaining, reading.FRAMING_SAMPLE if self.knowledge.model.config.framing_open else 0))
        if first:
            with self._changing:
                self.knowledge.model.settle_framing(reading.sample(image.content for image in first))

        def contents() -> Iterator[Picture | UnreadableImage]:
            for image in chain(first, remaining):
                waiting.append(image)
                yield image.content

        return (
            (waiting.popleft(), found)
            for found in self._embedder.pictures(contents(), self.knowledge.examples.features_by_id, quick)
        )

    def _strictly(self, images: Iterable[Listed], quick: bool = False) -> Iterator[tuple[Listed, Embedded]]:
        for image, found in self.embed(images, quick):
            if isinstance(found, UnreadableImage):
                raise PcocError(f"Cannot read {image.name or 'an image'}: {found}.")
            yield image, found

    def _embedded(self, images: Pictures, quick: bool = False) -> list[Embedded]:
        listed = (Listed(name_of(image) or "", content(image), "", None) for image in _several(images))
        return [found for _, found in self._strictly(listed, quick)]

    def _examples(
        self, images: Pictures, labels: Iterable[str], groups: Iterable[str | None] | None, thumbnails: bool
    ) -> list[Example]:
        pictures, names = list(_several(images)), [labels] if isinstance(labels, str) else list(labels)
        bursts = [None] * len(names) if groups is None else list(groups)
        if not len(pictures) == len(names) == len(bursts):
            raise PcocError(f"There are {len(pictures)} images, but {len(names)} labels and {len(bursts)} groups.")
        for name in [*names, *(burst or "" for burst in bursts)]:
            check_name(name)
        rows = zip(pictures, names, bursts, strict=True)
        listed = (Listed(name_of(image) or "", content(image), str(name), burst) for image, name, burst in rows)
        return [
            reading.as_example(image, found, reading.source_of(image), thumbnails)
            for image, found in self._strictly(listed)
        ]

    @property
    def labels(self) -> list[str]:
        """The known classes."""
        return list(self.knowledge.labels)

    def teach(
        self,
        images: Pictures,
        labels: Iterable[str],
        groups: Iterable[str | None] | None = None,
        *,
        thumbnails: bool = True,
    ) -> int:
        """Learns the images, and says how many were not known already. If one is unreadable, it learns none.

        An image that was taught with another label moves. Images of a class that share a group, such as one burst,
        can be left out together by `calibrate`.
        """
        examples = self._examples(images, labels, groups, thumbnails)
        before = self.update(lambda knowledge: knowledge.taught(examples))
        return len({example.key for example in examples} - before.examples.by_key.keys())

    def teach_unlabelled(self, images: Pictures) -> None:
        """Learns how images of one class vary from images with no labels, in place of earlier ones. Calibrate after."""
        embedded = self._embedded(images)
        self.update(lambda knowledge: knowledge.with_unlabelled(embedded))

    def calibrate_with(self, images: Pictures, labels: Iterable[str]) -> str:
        """Calibrates, from now on, on these labelled photos instead of left-out ones. They are not taught."""
        separate = Examples.of(self._examples(images, labels, None, thumbnails=False))
        self.update(lambda knowledge: replace(knowledge, separate=separate))
        return self.calibrate()

    def calibrate(
        self,
        false_alarms: Rate = None,
        novel_rate: Rate = None,
        groups: bool | None = None,
        calibrate_on: Literal["taught", "validation"] | None = None,
    ) -> str:
        """Fits the metric, the head and the threshold, and says what it could and could not do.

        `false_alarms` is the share of known-class images to call new, and `novel_rate` the prior share of
        images from new classes. An argument that is left out keeps its last value, and "default" unsets it.
        """
        given = {"false_alarms": false_alarms, "novel_rate": novel_rate, "groups": groups, "calibrate_on": calibrate_on}
        self.update(lambda knowledge: knowledge.with_settings(**given).calibrated())
        return self.knowledge.promise()

    def finetune(self, steps: int | None = None, lr: float | None = None) -> None:
        """Adapts the last linear layer to the taught images, afresh from the model's own, and calibrates."""
        given = {"finetune_steps": steps, "finetune_lr": lr}
        settings = validate(FinetuneSettings, {name: value for name, value in given.items() if value is not None})
        self.update(lambda knowledge: knowledge.with_finetuning(settings).calibrated())

    def predict(self, images: Pictures) -> list[Prediction]:
        """Judges each image alone, so no result depends on the others."""
        embedded, knowledge = self._embedded(images, quick=True), self.knowledge
        return [
            one for i in range(0, len(embedded), 256) for one in answers.predict(knowledge, embedded[i : i + 256])[0]
        ]

    def discover(self, images: Pictures, coarseness: float = 1.0) -> Discovery:
        """Judges the images together, and puts the new ones into groups. It changes nothing in the recogniser.

        A `coarseness` above 1 makes fewer and larger groups, and one below 1 more and smaller.
        """
        if not 0 < coarseness < float("inf"):
            raise PcocError(f"coarseness must be above 0, not {coarseness}.")
        return answers.discover(self.knowledge, self._embedded(images), coarseness)

    def similar(self, images: Pictures, count: int = 3) -> list[list[Similar]]:
        """For each image, the nearest taught examples."""
        return answers.similar(self.knowledge, self._embedded(images, quick=True), count)

    def examples(self, label: str | None = None) -> list[Example]:
        """The taught images, of one class or of all."""
        knowledge = self.knowledge
        knowledge.check_known([] if label is None else [label])
        return [example for example in knowledge.examples if label in (None, example.label)]

    def thumbnail(self, example: Example) -> bytes | None:
        """A small JPEG, if one was kept."""
        return files.thumbnail(self._saved, example)

    def find(self, image: Picture | Example) -> list[Example]:
        """The example for a taught image, given as itself, its id, or the name of the file that it came from.

        There are several if it was taught under several labels.
        """
        examples, name = self.examples(), None if isinstance(image, Example) else name_of(image)
        if isinstance(image, Example):
            return [example for example in examples if example.key == image.key] or self.find(image.id)
        ids = set() if name and not os.path.isfile(user_path(name)) else {self._embedded(image)[0].hash}
        ids &= {example.id for example in examples}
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
        moved = replace(self.find(image)[0], label=label, group=None)
        self.update(lambda knowledge: knowledge.taught([moved]))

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
        return audit(self.knowledge)


def _several(images: Pictures) -> Iterable[Picture]:
    """One image is a list of one, not a sequence of characters or of rows."""
    return [images] if is_picture(images) else images  # type: ignore[list-item, return-value]
