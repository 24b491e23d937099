"""The images that an evaluation draws its tasks from."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from pipeline.errors import PcocError
from pipeline.evaluation.inbox_protocols import sample_inboxes
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import PROTOCOLS, TaskSet
from pipeline.evaluation.validation.tasks import make_tasks
from pipeline.store.store import ClassRows, Store

SHEET = (3, 8)


@dataclass(frozen=True)
class Images:
    """A split's classes and, for the incremental protocols, the base classes' unseen images after them."""

    store: Store
    split: str
    classes: ClassRows
    held_out: ClassRows | None = None
    taught_from: str | None = None  # An inbox's taught images have this in their source's name, and its own do not.
    new_share: float | None = None  # Of an inbox's images.
    halves: bool = False  # They are a recogniser's own, so an inbox's taught classes are nearly as many and as large.

    def parts(self) -> list[tuple[str, ClassRows]]:
        return [(self.split, self.classes), *([("train", self.held_out)] if self.held_out else [])]

    def _teachable(self) -> np.ndarray | None:
        if not self.taught_from:
            return None
        found = np.zeros(self.classes.counts.sum(), bool)
        for position, source in self.store.read(self.split, self.classes.rows(), "source"):
            found[position] = self.taught_from in str(source)
        if found.all() or not found.any():
            amount = "all" if found.any() else "none"
            raise PcocError(
                f"--taught-from {self.taught_from!r} is in the names of {amount} of the {self.split} images."
            )
        return found

    def tasks(self, name: str, count: int | None, seed: int) -> tuple[TaskSet, list[str]]:
        usual = PROTOCOLS[name]
        protocol = replace(usual, tasks=count or usual.tasks, new_share=self.new_share, halves=self.halves)
        if protocol.inbox:
            return sample_inboxes(protocol, self.classes.compact(), self.split, seed, self._teachable())
        return make_tasks(protocol, self.classes, self.held_out, self.split, seed)

    def mistakes(self, tasks: TaskSet, found: Outcomes) -> list[list[tuple[bytes, str]]]:
        """The images of the most confident mistakes, each once, with the truth and what was said."""
        where = [
            (split, row, c.names[k]) for split, c in self.parts() for row, k in zip(c.rows(), c.labels(), strict=True)
        ]
        rows = torch.cat([tasks.support, tasks.query], 1).numpy()
        labels = torch.cat([tasks.support_labels, tasks.labels], 1).numpy()
        wrong = np.argwhere(found.valid & ~found.hit & (tasks.query.numpy() < len(where)))
        cells: dict[int, tuple[bytes, str]] = {}
        for task, query in wrong[np.lexsort((-found.nll[tuple(wrong.T)], -found.confidence[tuple(wrong.T)]))]:
            if len(cells) == SHEET[0] * SHEET[1]:
                break
            index = int(tasks.query[task, query])
            split, row, name = where[index]
            said = where[rows[task, (labels[task] == found.best_known[task, query]).argmax()]][2]
            said = "NEW" if found.called_novel[task, query] else said
            truth = "new" if found.novel[task, query] else "is"
            caption = f"{truth}: {name}\nsaid: {said}\np = {found.confidence[task, query]:.3f}"
            cells.setdefault(index, (next(self.store.read(split, np.array([row])))[1], caption))
        return [list(cells.values())[start : start + SHEET[1]] for start in range(0, len(cells), SHEET[1])]
