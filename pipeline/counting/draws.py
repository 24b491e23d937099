"""The random draw. Each image or burst has a fixed place in a shuffled order, and a draw is the start of that order.
So it needs no record, it can be extended, and images that were picked by hand cannot pass for one."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.bulk.reading import class_numbers, taught_as
from pipeline.counting.answers import Choices, page_answers, with_new
from pipeline.images.decoding import Box
from pipeline.knowledge.state import Knowledge
from pipeline.sources.bursts import numbered
from pipeline.sources.names import respellings

GAP = 5  # A draw goes on past an image that was left out, if more than so many answers follow it.
_LOTS = 2**56
_STIR = 0x9E3779B97F4A7D


def lot(image: str) -> int:
    """An image's place, from its id. Copies of a file share it."""
    return int.from_bytes(hashlib.blake2b(image.encode(errors="backslashreplace"), digest_size=7).digest())


def burst_lots(lots: np.ndarray, bursts: np.ndarray) -> np.ndarray:
    """The frames of a burst share a place. An image whose burst is -1 keeps its own."""
    members = np.flatnonzero(bursts >= 0)
    least = np.full(bursts.max(initial=-1) + 1, _LOTS - 1)
    np.minimum.at(least, bursts[members], lots[members])
    places = lots.copy()
    places[members] = (least * _STIR % _LOTS)[bursts[members]]  # Or long bursts would come first.
    return places


def reached(listed: np.ndarray, answered: np.ndarray) -> int:
    """How far along the order a draw has been checked. An image before that with no answer could not be told."""
    steps = np.select([answered, listed], [1, 0], -GAP)
    return int(np.r_[0, steps.cumsum()].argmax())


def confirmed_classes(knowledge: Knowledge, table: pa.Table) -> tuple[np.ndarray, list[str]]:
    """The classes that people have given, by teaching an image or in the source itself, or -1. Also gives those of
    their labels that are no class."""
    given = table["confirmed"].drop_null().unique().to_pylist()
    spelling = {label: label for label in given} | respellings(given, knowledge.labels)
    taught = taught_as(knowledge, (example for example in knowledge.examples if not example.guessed), table["id"])
    truth = np.where(taught >= 0, taught, class_numbers(knowledge, table["confirmed"], spelling))
    return truth, sorted(set(spelling.values()) - knowledge.numbers.keys())


def members_of(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """The places of each group's members."""
    ends = np.bincount(groups, minlength=count).cumsum()
    return np.split(groups.argsort(kind="stable"), ends[:-1])


@dataclass(frozen=True, kw_only=True)
class Draw:
    """Images in their random order, and what people have answered. Arrays, since there may be millions of rows."""

    labels: list[str]  # "New" is the last.
    sample: np.ndarray  # Each has a draw of its own.
    paths: pa.Array
    boxes: pa.Array  # As text, which is empty for a whole image.
    lots: np.ndarray
    truth: np.ndarray  # The class that a person gave, or -1.
    taught: np.ndarray  # Known beforehand, and so never drawn.
    listed: np.ndarray  # Put before a person to check, whether or not they answered.
    doubts: Mapping[int, np.ndarray] = field(default_factory=dict)  # By lot, the classes that an answer leaves open.
    ask_again: frozenset[int] = frozenset()  # The lots that were called new before some of the classes were taught.
    frames: pa.Array | None = None  # Of clips, if there are any.
    bursts: np.ndarray | None = None  # Numbers, and -1 for an image that is in none.

    @classmethod
    def of(cls, knowledge: Knowledge, images: pa.Table, truth: np.ndarray, **given: Any) -> Self:
        """Before any check. `images` has the columns `path`, `id`, `box`, `frame` and `burst`."""
        ids = pc.coalesce(images["id"], images["path"])
        has_frames = images["frame"].null_count < len(images)
        has_bursts = images["burst"].null_count < len(images)
        return cls(
            labels=with_new(knowledge.labels),
            paths=images["path"].combine_chunks(),
            boxes=images["box"].fill_null("").combine_chunks(),
            lots=np.fromiter((lot(image) for chunk in ids.chunks for image in chunk.to_pylist()), np.int64, len(ids)),
            truth=truth,
            taught=truth >= 0,
            listed=np.zeros(len(images), bool),
            frames=images["frame"].combine_chunks() if has_frames else None,
            bursts=numbered(images["burst"]) if has_bursts else None,
            **given,
        )

    @cached_property
    def answered(self) -> np.ndarray:
        return (self.truth >= 0) | np.isin(self.lots, list(self.doubts))

    @cached_property
    def places(self) -> np.ndarray:
        """In the random order. They are the lots, but that a burst has one."""
        return self.lots if self.bursts is None else burst_lots(self.lots, self.bursts)

    def drawn(self, rows: np.ndarray) -> np.ndarray:
        """Marks those of a sample's rows that are part of its random check."""
        candidates = rows[~self.taught[rows]]
        order, place = np.unique(self.places[candidates], return_inverse=True)
        answered = self.answered[candidates]
        count = reached(np.bincount(place, self.listed[candidates]) > 0, np.bincount(place, answered) > 0)
        return ~self.taught[rows] & np.isin(self.places[rows], order[:count])

    def rows(self) -> list[np.ndarray]:
        """Of each sample."""
        return members_of(self.sample, self.sample.max(initial=-1) + 1)

    def next_rows(self, rows: np.ndarray, count: int) -> np.ndarray:
        """The next images or bursts to check. A taught image is known already, and one row stands for all copies."""
        rows = rows[~self.taught[rows] & (~self.listed[rows] | self.outdated[rows])]
        rows = rows[np.isin(self.places[rows], np.unique(self.places[rows])[:count])]
        rows = rows[np.unique(np.stack([self.places[rows], self.lots[rows]]), axis=1, return_index=True)[1]]
        return rows[np.lexsort((rows, self.places[rows]))]

    @cached_property
    def boxed(self) -> bool:
        return pc.any(pc.not_equal(self.boxes, "")).as_py()

    @cached_property
    def outdated(self) -> np.ndarray:
        return np.isin(self.lots, list(self.ask_again))

    def with_answers(self, said: Mapping[int, Sequence[tuple[str, int]]], choices: Choices) -> Self:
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

    def with_page_answers(self, knowledge: Knowledge) -> Self:
        answers = page_answers(knowledge)
        said = {lot(image): [answer] for image, answer in answers.items() if image not in knowledge.examples.by_id}
        return self.with_answers(said, Choices.of(knowledge))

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
