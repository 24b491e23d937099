"""The images to count and their samples, and the list in which people describe those."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.console import some
from pipeline.counting.answers import Choices
from pipeline.counting.draws import burst_lots, reached
from pipeline.counting.estimates import Beliefs
from pipeline.errors import PcocError
from pipeline.images.decoding import Box
from pipeline.sources.items import Sample
from pipeline.sources.sample_lists import listed_samples


def members_of(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The places of each group's members."""
    ends = np.bincount(groups, minlength=count).cumsum()
    return np.split(groups.argsort(kind="stable"), ends[:-1])


@dataclass(frozen=True)
class Survey:
    """Arrays, with a row an image, since there may be millions."""

    labels: list[str]  # "New" is the last.
    samples: list[Sample]
    sample: np.ndarray
    paths: pa.Array
    boxes: pa.Array  # As text, which is empty for a whole image.
    lots: np.ndarray
    beliefs: Beliefs
    truth: np.ndarray  # The class that a person gave, or -1.
    taught: np.ndarray  # Known beforehand, and so never drawn.
    listed: np.ndarray  # Put before a person to check, whether or not they answered.
    unreadable: Mapping[str, int]  # Of the samples that have such images.
    doubts: Mapping[int, np.ndarray] = field(default_factory=dict)  # By lot, the classes that an answer leaves open.
    ask_again: frozenset[int] = frozenset()  # The lots that were called new before some of the classes were taught.
    unfamiliar: frozenset[str] = frozenset()  # The samples whose images are unlike the taught ones.
    notes: tuple[str, ...] = ()
    frames: pa.Array | None = None  # Of clips, if there are any.
    bursts: np.ndarray | None = None  # Numbers, and -1 for an image that is in none.

    @cached_property
    def places(self) -> np.ndarray:
        """In the random order. They are the lots, but that a burst has one."""
        return self.lots if self.bursts is None else burst_lots(self.lots, self.bursts)

    def drawn(self, rows: np.ndarray) -> np.ndarray:
        """Marks those of a sample's rows that are part of its random check."""
        candidates = rows[~self.taught[rows]]
        order, place = np.unique(self.places[candidates], return_inverse=True)
        answered = (self.truth[candidates] >= 0) | np.isin(self.lots[candidates], list(self.doubts))
        count = reached(np.bincount(place, self.listed[candidates]) > 0, np.bincount(place, answered) > 0)
        return ~self.taught[rows] & np.isin(self.places[rows], order[:count])

    def rows(self) -> list[np.ndarray]:
        """Of each sample."""
        return members_of(self.sample, len(self.samples))

    @cached_property
    def boxed(self) -> bool:
        return pc.any(pc.not_equal(self.boxes, "")).as_py()

    @cached_property
    def outdated(self) -> np.ndarray:
        return np.isin(self.lots, list(self.ask_again))

    def with_answers(self, said: Mapping[int, Sequence[tuple[str, int]]], choices: Choices) -> "Survey":
        """`said` has, by lot, the answers to a check and their times. An answer goes for all copies of its image."""
        listed = np.isin(self.lots, list(said))
        truth = self.truth.copy()
        doubts = dict(self.doubts)
        ask_again = set(self.ask_again - said.keys())
        for row in np.flatnonzero(listed):
            lot = int(self.lots[row])
            if not said[lot]:
                continue
            possible = np.all([choices.possible(*answer) for answer in said[lot]], 0)
            if possible.sum() == 1:
                truth[row] = possible.argmax()
            elif truth[row] < 0:
                doubts[lot] = possible
                if all(choices.outdated(*answer) for answer in said[lot]):
                    ask_again.add(lot)
        return replace(self, truth=truth, listed=self.listed | listed, doubts=doubts, ask_again=frozenset(ask_again))

    def frame(self, row: int) -> int | None:
        return None if self.frames is None else self.frames[row].as_py()

    def name(self, row: int) -> str:
        frame = self.frame(row)
        box = self.boxes[row].as_py()
        return self.paths[row].as_py() + ("" if frame is None else f" frame {frame}") + (f" [{box}]" if box else "")

    @staticmethod
    def parts_of(name: str) -> tuple[str, int | None, Box | None]:
        """The file, the frame and the box in a `name`."""
        found = re.fullmatch(r"(?s)(.*?)(?: frame (\d+))?(?: \[(\d+) (\d+) (\d+) (\d+)\])?", name)
        assert found
        path, frame, *edges = found.groups()
        box = tuple(map(int, edges)) if edges[0] else None
        return path, None if frame is None else int(frame), box  # type: ignore[return-value]


def described(survey: Survey, file: Path) -> tuple[Survey, list[Sample]]:
    """With what a list of the samples tells of them. Also gives the further samples that it lists."""
    names = {sample.name for sample in survey.samples}
    given, notes = listed_samples(file, names)
    if missing := sorted(names - given.keys()):
        raise PcocError(f"{file} has no row for {some(missing)}. Its samples are {some(list(given)) or 'none'}.")
    samples = [sample.updated(given[sample.name]) for sample in survey.samples]
    further = [sample for name, sample in given.items() if name not in names]
    return replace(survey, samples=samples, notes=(*survey.notes, *notes)), further
