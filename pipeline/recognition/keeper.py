"""Holds a recogniser's state for its threads, and keeps it in step with its folder and the folder's other writers."""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from pipeline.data.listing import Listed
from pipeline.errors import PcocError
from pipeline.guard import output_path
from pipeline.model.embedder import Embedder, identity
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings
from pipeline.recognition import files, looking, originals, reading
from pipeline.recognition.changes import Changes
from pipeline.recognition.copies import Spooled
from pipeline.recognition.examples import Example
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.settings import InferenceSettings
from pipeline.recognition.switching import Mover
from pipeline.recognition.table import PATIENCE

Change = Callable[[Knowledge], Knowledge]


class Keeper:
    def __init__(self, knowledge: Knowledge, saved: files.Saved | None, settings: InferenceSettings) -> None:
        self.knowledge, self._saved, self._settings, self._changing = knowledge, saved, settings, threading.RLock()
        self._embedder = self._place(knowledge.model)

    @property
    def folder(self) -> Path | None:
        """Where it was last read or saved."""
        return self._saved.folder if self._saved else None

    def _place(self, model: Model) -> Embedder:
        own = self._settings  # A library leaves its host's allocator alone.
        settings = ComputeSettings(device=own.device, precision=own.precision, keep_freed_memory=False)
        return Embedder.serving(model, settings, own.cache)

    def embedder(self, model: Model) -> Embedder:
        """A switch changes the model, while other threads may still be at work with the old one."""
        if (found := self._embedder).model is not model:
            found = self._place(model)
            self._embedder = found if model is self.knowledge.model else self._embedder
        return found

    def embed(
        self, images: Iterable[Listed], quick: bool = False, knowledge: Knowledge | None = None
    ) -> reading.Results:
        """By the model of `knowledge`. `quick` is for images that will not be taught: see `Embedder.pictures`."""
        knowledge, remaining = knowledge or self.knowledge, iter(images)
        if first := list(islice(remaining, reading.FRAMING_SAMPLE if knowledge.model.config.framing_open else 0)):
            with self._changing:
                knowledge.model.settle_framing(reading.sample(image.content for image in first))
        return reading.embed(self.embedder(knowledge.model), chain(first, remaining), knowledge, quick)

    def look(
        self, images: Iterable[Listed], quick: bool = False, knowledge: Knowledge | None = None
    ) -> reading.Results:
        """The same for images that are to be judged, which may take their patches too."""
        knowledge = knowledge or self.knowledge
        return looking.looked(self.embedder(knowledge.model), self.embed(images, quick, knowledge), knowledge)

    def _completed(self, knowledge: Knowledge) -> Knowledge:
        if not (knowledge.inspects or knowledge.patches):
            return knowledge
        return looking.completed(self.embedder(knowledge.model), self.folder, knowledge)

    def _mover(self, model: Model) -> Mover:
        return Mover(self.embedder(model), self.folder)

    def _rebased(self, theirs: Knowledge, earlier: Knowledge, mine: Knowledge) -> Knowledge:
        """What both of two writers made of `earlier`. Where both changed one thing, `mine` counts."""
        if not (changes := Changes.between(earlier, mine)):
            return theirs
        both = self._completed(self._suited(changes, theirs).applied(theirs))
        return both.calibrated() if "calibration" in changes.fitted else both

    def _suited(self, changes: Changes, knowledge: Knowledge) -> Changes:
        return changes if changes.model is knowledge.model else self._mover(knowledge.model).changes(changes, knowledge)

    def _hold(self, saved: files.Saved) -> None:
        self._saved, self.knowledge = saved, saved.knowledge

    def save(self, path: str | os.PathLike[str], *, join: bool = False) -> None:
        """Writes a folder that needs no network to open. An interrupted save leaves the previous state whole.

        Saving to the folder that it came from writes only the changes, and takes in what others have saved there
        since. Another recogniser at `path` is replaced or, with `join`, added to.
        """
        folder = output_path(os.fspath(path), "A recogniser")
        with self._changing:
            self._hold(files.write(folder, self.knowledge, self._saved, self._rebased, join))

    def refresh(self, patience: float = PATIENCE) -> bool:
        """Takes in what others have saved to its folder since, and says whether there was anything.

        It waits for a lock for `patience` seconds. If another thread is saving for that long, that takes them in.
        """
        if not (self._saved and files.has_changed(self._saved, patience) and self._changing.acquire(timeout=patience)):
            return False
        try:
            if not (theirs := files.read_if_changed(self._saved, patience)):
                return False
            mine = self.knowledge if theirs.version.id == self._saved.version.id else self._saved.knowledge
            self.knowledge, self._saved = self._rebased(theirs.knowledge, self._saved.knowledge, mine), theirs
            return True
        finally:
            self._changing.release()

    def update(self, change: Change, save: bool = False, model: Model | None = None) -> Knowledge:
        """Swaps in what `change` makes of the state, and returns the state before. With `save`, it is saved first.

        `model` is the one that embedded the images that the change brings.
        """
        with self._changing:
            if model and model is not self.knowledge.model:
                raise PcocError("The recogniser has just been switched to another model. Try again.")
            before, after = self.knowledge, self._completed(change(self.knowledge))
            if save and after is not before:
                assert self._saved
                self._hold(files.write_back(self._saved, after, self._rebased))
            else:
                self.knowledge = after
            return before

    def act(self, change: Change, save: bool = False, model: Model | None = None) -> Changes:
        """The same, but it returns the changes that take it back. They carry the pictures that a save would drop."""
        found = []

        def recorded(before: Knowledge) -> Knowledge:
            after = change(before)
            with files.pictures(self.folder) as kept:

                def whole(example: Example) -> Example:
                    copy = None if example.copy else kept("copy", example)
                    return replace(
                        example, thumbnail=kept("thumbnail", example), copy=Spooled(copy) if copy else example.copy
                    )

                found.append(Changes.between(before, after).reversed().with_examples(whole))
            return after

        self.update(recorded, save, model)
        return found[0]

    def replay(self, changes: Changes, save: bool = False) -> Changes:
        """Undo, given what `act` returned; and redo, given what this returned. Later changes are left alone."""
        return self.act(lambda now: self._suited(changes, now).applied(now, cautious=True).corrected(), save)

    def switch_to(self, model: Model | None, leave_out_missing: bool = False) -> None:
        """Moves a saved recogniser to this model, or with None back to the one that the last switch left."""
        with self._changing:
            if not self._saved:
                raise PcocError("Only a saved recogniser can be switched. Save it first.")
            if self.knowledge is not self._saved.knowledge:
                self._hold(files.write_back(self._saved, self.knowledge, self._rebased))
            old = self.knowledge
            if model is None:
                earlier, vectors = files.read_previous(self._saved)
                new = self._mover(earlier.model).back(old, earlier, vectors, leave_out_missing)
            else:
                model.revise(intake=old.model.config.intake)
                first = originals.listed(self.folder, list(old.examples)[: reading.FRAMING_SAMPLE])
                model.settle_framing(reading.sample(image.content for image in first))
                if identity(model) == identity(old.model):
                    raise PcocError(f"{self.folder} has that model already.")
                new = self._mover(model).knowledge(old, leave_out_missing)
            self._hold(files.write_back(self._saved, self._completed(new), self._rebased, switch=True))
