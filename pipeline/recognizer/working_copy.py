"""Holds a recogniser's state for its threads, and keeps it in step with its folder and the folder's other writers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pipeline.console import some, warn
from pipeline.errors import PcocError
from pipeline.inspection.taught import with_taught_patches
from pipeline.knowledge.embedding import framing_sample
from pipeline.knowledge.state import Knowledge
from pipeline.knowledge.words import with_words_read
from pipeline.model.embedder import Embedder, identity
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings, DeviceSettings, InferenceSettings
from pipeline.recognizer.storage.changes import Changes
from pipeline.recognizer.storage.folder import check_target, is_recognizer, version_of
from pipeline.recognizer.storage.history import Author, Change, Undone
from pipeline.recognizer.storage.locking import locked, writing
from pipeline.recognizer.storage.pictures import PictureStore
from pipeline.recognizer.storage.saving import (
    Saved,
    commit,
    commit_switch,
    create,
    has_changed,
    read_again,
    read_previous,
)
from pipeline.recognizer.storage.undoing import Reversal
from pipeline.recognizer.switching import Mover, vectors_in


class WorkingCopy:
    def __init__(self, knowledge: Knowledge, settings: InferenceSettings, saved: Saved | None = None) -> None:
        self.knowledge = knowledge
        self.saved = saved
        self.pictures = PictureStore(saved.table if saved else None)
        self.teachers = set[str]()  # Who confirmed the unsaved lessons.
        self.lock = threading.RLock()  # For changes. Readers need none.
        self._settings = settings
        self._embedder = self._place(knowledge.model)
        if any(not own.context for own in knowledge.patches.values()):  # They were stored before version 8.
            self.knowledge = self._completed(knowledge)
        self._renewal = (knowledge, self.knowledge) if self.knowledge is not knowledge else None

    def _place(self, model: Model) -> Embedder:
        # A library leaves its host's allocator alone.
        compute = ComputeSettings(**self._settings.given(DeviceSettings), keep_freed_memory=False)
        return Embedder.serving(model, compute, self._settings.cache)

    def embedder(self, model: Model) -> Embedder:
        """A switch changes the model, while other threads may still be at work with the old one."""
        found = self._embedder
        if found.model is not model:
            found = self._place(model)
            if model is self.knowledge.model:
                self._embedder = found
        return found

    def _mover(self, model: Model) -> Mover:
        return Mover(self.embedder(model), self.pictures)

    def _completed(self, knowledge: Knowledge) -> Knowledge:
        embedder = self.embedder(knowledge.model)
        completed = with_taught_patches(with_words_read(knowledge, embedder), embedder, self.pictures.items)
        if self.knowledge.patches and not completed.patches:
            warn(
                "That ends the inspection, which needs two good parts. Whole images are judged, and defects will pass."
            )
        return completed

    def change(self, change: Callable[[Knowledge], Knowledge]) -> None:
        """Swaps in what `change` makes of the state."""
        with self.lock:
            self.knowledge = self._completed(change(self.knowledge))

    def _applied(self, changes: Changes, onto: Knowledge) -> Knowledge:
        known = vectors_in(onto, changes.images)
        both = self._mover(onto.model).with_features(changes.applied(onto), known, changes.images)
        if lost := [held[0].name for image, held in both.examples.missing.items() if image in changes.images]:
            warn(f"These keep their labels, but are not used until you teach them again: {some(lost)}.")
        return self._completed(both)

    def _rebased(self, theirs: Knowledge, earlier: Knowledge, mine: Knowledge) -> Knowledge:
        """What both of two writers made of `earlier`. Where both changed one thing, `mine` counts."""
        if theirs is earlier:
            return mine
        changes = Changes.between(earlier, mine)
        if not changes:
            return theirs
        both = self._applied(changes, theirs)
        if "finetuned" in changes.edits["fit"]:
            both = both.adapted()
        return both.calibrated() if "calibration" in changes.edits["fit"] else both

    def _hold(self, saved: Saved) -> None:
        self.pictures = PictureStore(saved.table)
        self.saved = saved
        self.knowledge = saved.knowledge
        self.teachers = set()

    def _signed(self, author: Author) -> Author:
        return replace(author, name=author.name or " and ".join(sorted(self.teachers)) or None)

    def save(self, folder: Path, author: Author, join: bool) -> None:
        """Into the recogniser that it came from, it writes the changes. Another is replaced, or else joined."""
        check_target(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise PcocError(f"Cannot save to {folder}: {error.strerror}.") from None
        folder = folder.resolve()
        with self.lock, writing(folder):
            saved = self.saved
            exists = is_recognizer(folder)
            if exists and saved and saved.folder == folder and version_of(folder).id == saved.version.id:
                self._commit(author)
            elif exists and join:
                self._join(folder, author)
            else:
                since = saved.knowledge if saved else None
                self._hold(create(folder, self.knowledge, since, self.pictures, self._signed(author)))

    def _join(self, folder: Path, author: Author) -> None:
        model = self.knowledge.model
        theirs = read_again(folder, None, model)
        if theirs.knowledge.model is not model:
            raise PcocError(f"{folder} has meanwhile become a recogniser with another model. Nothing was saved.")
        both = self._rebased(theirs.knowledge, Knowledge(model), self.knowledge)
        self._hold(commit(theirs, both, self.pictures, self._signed(author)))

    def _last_saved(self) -> Saved:
        if not self.saved:
            raise PcocError("That needs a saved recogniser. Save it first.")
        return self.saved

    def _stored(self) -> Saved:
        """What its own folder holds now. The caller has that folder's lock."""
        saved = self._last_saved()
        theirs = read_again(saved.folder, saved, self.knowledge.model)
        if theirs.version.id != saved.version.id:
            raise PcocError(f"{saved.folder} has meanwhile become another recogniser. Nothing was saved.")
        return theirs

    def _commit(self, author: Author) -> None:
        theirs = self._stored()
        if self._renewal and theirs.knowledge is self._renewal[0]:  # First, so that an undo brings these back.
            theirs = self.saved = commit(theirs, self._renewal[1], PictureStore(theirs.table), author)
        self._renewal = None
        both = self._rebased(theirs.knowledge, self._last_saved().knowledge, self.knowledge)
        self._hold(commit(theirs, both, self.pictures, self._signed(author)))

    def save_back(self, author: Author) -> None:
        """Only into the recogniser that it came from."""
        with self.lock, writing(self._last_saved().folder):
            self._commit(author)

    @contextmanager
    def saving(self, author: Author) -> Iterator[None]:
        """The changes inside are saved as one, or else none is made."""
        with self.lock:
            before = self.knowledge
            try:
                yield
                if self.knowledge is not before or self.pictures.unsaved:
                    self.save_back(author)
            except BaseException:
                self.knowledge = before
                raise

    def refresh(self, patience: float) -> bool:
        """If another thread is saving for `patience` seconds, that takes the others' changes in."""
        if not (self.saved and has_changed(self.saved, patience) and self.lock.acquire(timeout=patience)):
            return False
        try:
            saved = self.saved
            with locked(saved.folder, True, patience):
                theirs = read_again(saved.folder, saved, self.knowledge.model, patience)
            if theirs is saved:
                return False
            mine = self.knowledge if theirs.version.id == saved.version.id else saved.knowledge
            self.knowledge = self._rebased(theirs.knowledge, saved.knowledge, mine)
            self.pictures = replace(self.pictures, saved=theirs.table)
            self.saved = theirs
            return True
        finally:
            self.lock.release()

    def _in_step(self, author: Author) -> Saved:
        """Saves its own changes, and takes in those of others. The caller has the folder's lock."""
        if self.knowledge is self._last_saved().knowledge and not self.pictures.unsaved:
            self._hold(self._stored())
        else:
            self._commit(replace(author, window=None))
        return self._last_saved()

    def _reverted(self, reversal: Reversal, knowledge: Knowledge, calibrate: bool) -> Knowledge:
        now = self._applied(reversal.changes(knowledge), knowledge)
        if not reversal.refits:
            return now
        corrected = now.corrected()
        return now.calibrated() if calibrate and corrected is now else corrected

    def undo(self, number: int | None, author: Author, calibrate: bool) -> Undone:
        with self.lock:
            with writing(self._last_saved().folder):
                stored = self._in_step(author)
                with stored.table.reading() as table:
                    reversal = Reversal.of(table, number)
                if not reversal.encoder:
                    now = self._reverted(reversal, stored.knowledge, calibrate)
                    self._hold(commit(stored, now, self.pictures, replace(author, seen=reversal.seen), reversal.change))
                elif reversal.encoder != stored.version.previous:
                    raise PcocError("The model before that switch is no longer kept. Use `pcoc switch` with its name.")
            if reversal.encoder:  # It may take long, so other writers are let in.
                self.switch(None, False, author, reversal.change)
            return Undone(reversal.change, reversal.images, reversal.seen)

    def switch(self, model: Model | None, leave_out: bool, author: Author, undoing: Change | None = None) -> None:
        """To this model, or with None back to the one that the last switch left. Other writers go on meanwhile."""
        with self.lock:
            with writing(self._last_saved().folder):
                saved = self._in_step(author)
            old = saved.knowledge
            if model is None:
                new, known = read_previous(saved)
                new = self._mover(new.model).moved(old, new, known, (), leave_out)
            else:
                model.revise(intake=old.model.config.intake)
                model.settle_framing(framing_sample(item.content for item in self.pictures.items(old.examples)))
                if identity(model) == identity(old.model):
                    raise PcocError(f"{saved.folder} has that model already.")
                new = old.for_model(model).with_base_classes()
                new = self._mover(model).moved(old, new, {}, old.base_names, leave_out)
            new = self._completed(new)
            with writing(saved.folder):
                theirs = self._stored()
                if theirs.version.encoder != saved.version.encoder:
                    raise PcocError(f"{saved.folder} has meanwhile been switched by someone else. Nothing was changed.")
                both = self._rebased(new, old, theirs.knowledge)
                self._hold(commit_switch(theirs, both, model is None, author, undoing))
