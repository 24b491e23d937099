"""Independent visits: the bursts of one class at one station, until a pause of so many minutes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.counting.frames import Frames
from pipeline.knowledge.verdicts import deciding
from pipeline.sources.bursts import numbered


@dataclass(frozen=True, slots=True)
class Visit:
    station: str
    species: str
    start: str
    end: str
    """The times of its first and its last frame, in ISO 8601."""
    files: tuple[str, ...]
    confirmed: bool
    """Whether a person named the species in one of them."""


@dataclass(frozen=True)
class Bursts:
    """Of a survey's frames. An image that is in no burst counts as one."""

    frames: Frames

    @cached_property
    def of_row(self) -> np.ndarray:
        frames = self.frames
        numbers = -1 - np.arange(len(frames.table))
        named = numbered(frames.table["burst"].take(frames.judged))
        numbers[frames.judged] = np.where(named < 0, numbers[frames.judged], named)
        return np.unique(numbers, return_inverse=True)[1]

    def __len__(self) -> int:
        return int(self.of_row.max()) + 1

    def having(self, rows: np.ndarray) -> np.ndarray:
        """Marks those that have any of these rows."""
        return np.bincount(self.of_row[rows], minlength=len(self)) > 0

    @cached_property
    def station(self) -> np.ndarray:
        found = np.empty(len(self), int)
        found[self.of_row] = self.frames.station
        return found

    @cached_property
    def judged(self) -> np.ndarray:
        """Marks those of which the model has judged a frame."""
        return self.having(self.frames.judged)

    def verdicts(self, rows: np.ndarray) -> np.ndarray:
        """By the model's labels of these rows, or -1 for a burst with none of them."""
        frames = self.frames
        speakers = rows[deciding(self.of_row[rows], frames.guess[rows], frames.sure[rows], frames.empty, frames.new)]
        found = np.full(len(self), -1)
        found[self.of_row[rows]] = frames.guess[speakers]
        return found

    @cached_property
    def named(self) -> np.ndarray:
        """(2, P): bursts, and the species that people saw in them."""
        rows, labels = self.frames.named[:, ~self.frames.empty[self.frames.named[1]]]
        count = len(self.frames.labels)
        return np.stack(np.divmod(np.unique(self.of_row[rows] * count + labels), count))

    @cached_property
    def open_verdicts(self) -> np.ndarray:
        """By the rows that nobody has labelled, in the bursts in which nobody has seen a species."""
        is_open = (self.frames.guess >= 0) & ~np.isin(self.of_row, self.named[0])
        is_open[self.frames.named[0]] = False
        return self.verdicts(np.flatnonzero(is_open))

    @cached_property
    def records(self) -> np.ndarray:
        """(3, R): a burst, a species in it, and whether a person said so. People may see several, the model one."""
        verdicts = self.open_verdicts
        guessed = np.flatnonzero((verdicts >= 0) & ~self.frames.empty[verdicts])
        by_model = np.stack([guessed, verdicts[guessed], np.zeros(len(guessed), int)])
        return np.hstack([np.vstack([self.named, np.ones(self.named.shape[1], int)]), by_model])

    @cached_property
    def ends(self) -> np.ndarray:
        """(2, B): the places among the timed rows of each one's first frame and of its last, or -1."""
        burst = self.of_row[self.frames.timed]
        order = np.lexsort((self.frames.seconds, burst))
        first = np.diff(burst[order], prepend=-1) != 0
        last = np.diff(burst[order], append=-1) != 0
        found = np.full((2, len(self)), -1)
        found[:, burst[order[first]]] = order[first], order[last]
        return found


@dataclass(frozen=True)
class Grouping:
    """The records that have a time, by station, species and time, with the number of each one's visit."""

    bursts: Bursts
    burst: np.ndarray
    label: np.ndarray
    confirmed: np.ndarray
    visit: np.ndarray

    @classmethod
    def of(cls, bursts: Bursts, minutes: float) -> "Grouping":
        """A visit begins at least so many `minutes` after the last frame of its species, as camtrapR's lastRecord."""
        burst, label, confirmed = bursts.records[:, bursts.ends[0, bursts.records[0]] >= 0]
        series = np.unique(bursts.station[burst] * len(bursts.frames.labels) + label, return_inverse=True)[1]
        start, end = bursts.frames.seconds[bursts.ends[:, burst]] + (series << 35)  # Centuries part the series.
        order = np.argsort(start, kind="stable")
        latest = np.maximum.accumulate(end[order])
        begins = np.r_[True, start[order][1:] - latest[:-1] >= 60 * minutes][: len(order)]
        return cls(bursts, burst[order], label[order], confirmed[order] > 0, begins.cumsum() - 1)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first record of each visit."""
        return np.flatnonzero(np.diff(self.visit, prepend=-1))

    @cached_property
    def seen(self) -> np.ndarray:
        """For each visit, whether a person has named its species."""
        return np.bincount(self.visit, self.confirmed) > 0

    def visits(self) -> list[Visit]:
        bursts = self.bursts
        frames = bursts.frames
        at = np.zeros(len(frames.table), np.int64)
        at[frames.timed] = frames.seconds
        rows = np.lexsort((at, bursts.of_row))
        paths = frames.paths.take(rows).to_pylist()
        edges = np.r_[0, np.bincount(bursts.of_row).cumsum()].tolist()
        last_frames = bursts.ends[1, self.burst]
        by_end = np.lexsort((frames.seconds[last_frames], self.visit))
        stops = np.r_[self.starts[1:], len(self.visit)][: len(self.starts)]
        first_bursts = self.burst[self.starts]
        members = self.burst.tolist()
        columns = (
            [frames.survey.samples[n].name for n in bursts.station[first_bursts].tolist()],
            [frames.labels[k] for k in self.label[self.starts].tolist()],
            frames.times.take(bursts.ends[0, first_bursts]).to_pylist(),
            frames.times.take(last_frames[by_end[stops - 1]]).to_pylist(),
            (
                tuple(dict.fromkeys(path for n in members[start:stop] for path in paths[edges[n] : edges[n + 1]]))
                for start, stop in zip(self.starts.tolist(), stops.tolist(), strict=True)
            ),
            self.seen.tolist(),
        )
        return [Visit(*values) for values in zip(*columns, strict=True)]
