"""Every listed image of a survey, with what the model, a detector and people say of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.counting.samples import Survey
from pipeline.knowledge.verdicts import is_empty
from pipeline.sources.bursts import in_seconds
from pipeline.sources.names import respellings


@dataclass(frozen=True)
class Frames:
    """Arrays with a row for each of `table`'s. Those that the model has judged are the rows of `survey`."""

    table: pa.Table
    survey: Survey
    station: np.ndarray  # A place in the survey's samples.
    judged: np.ndarray  # (N,): the place here of each row of the survey.
    labels: list[str]  # The survey's, and then a detector's categories and people's labels that are no class.
    junk: frozenset[str]
    guess: np.ndarray  # The model's label or the detector's, or -1.
    sure: np.ndarray
    named: np.ndarray  # (2, P): rows, and the labels that people gave them.

    @classmethod
    def of(cls, table: pa.Table, survey: Survey, station: np.ndarray, new: np.ndarray, junk: set[str]) -> "Frames":
        """`new` marks the rows of the survey that the model calls so."""
        judged = np.flatnonzero(table["p_novel"].is_valid().to_numpy())
        apart = pc.and_(table["p_novel"].is_null(), table["error"].is_null())
        categories = pc.if_else(apart, table["detected"], None).combine_chunks()
        confirmed = pc.if_else(table["error"].is_null(), table["confirmed"], None).combine_chunks()
        also = table["also_confirmed"].combine_chunks()
        words = pa.concat_arrays([categories, confirmed, also.flatten()]).drop_null().unique()
        spelling = respellings(words.to_pylist(), survey.labels)
        meant = [spelling.get(word, word) for word in words.to_pylist()]
        labels = list(dict.fromkeys([*survey.labels, *meant]))
        places = np.array([*map(labels.index, meant), -1])

        def numbers(column: pa.Array) -> np.ndarray:
            return places[pc.index_in(column, words).fill_null(-1).to_numpy()]

        last = len(survey.labels) - 1
        beliefs = survey.beliefs
        best = np.where(beliefs.classes == last, -1, beliefs.probabilities).argmax(1)
        guess = numbers(categories)
        guess[judged] = np.where(new, last, beliefs.classes[np.arange(len(best)), best])
        sure = np.ones(len(table))
        sure[judged] = beliefs.of_class(guess[judged])

        given = numbers(confirmed)
        its_own_name = (survey.truth == last) & (given[judged] > last)
        given[judged] = np.where(its_own_name, given[judged], survey.truth)
        rows = np.r_[np.flatnonzero(given >= 0), also.value_parent_indices().to_numpy()]
        named = np.stack([rows, np.r_[given[given >= 0], numbers(also.flatten())]])
        return cls(table, survey, station, judged, labels, frozenset(junk), guess, sure, named)

    @property
    def new(self) -> int:
        return len(self.survey.labels) - 1

    @cached_property
    def empty(self) -> np.ndarray:
        """For each label, whether it says that a frame shows nothing."""
        return np.array([is_empty(label, self.junk) for label in self.labels])

    @cached_property
    def detected(self) -> set[int]:
        """The labels that a detector gave to what the model has not judged."""
        return set(np.delete(self.guess, self.judged).tolist()) - {-1}

    @cached_property
    def timed(self) -> np.ndarray:
        """The rows that have a label and a time."""
        return np.flatnonzero(self.table["time"].is_valid().to_numpy() & (self.guess >= 0))

    @cached_property
    def times(self) -> pa.Array:
        """Of the `timed` rows, as the next is."""
        return self.table["time"].combine_chunks().take(self.timed)

    @cached_property
    def seconds(self) -> np.ndarray:
        return in_seconds(self.times, self.station[self.timed])

    @cached_property
    def paths(self) -> pa.Array:
        return self.table["path"].combine_chunks()

    def files(self, rows: np.ndarray) -> list[str]:
        """Each once, for a message."""
        return self.paths.take(rows).unique().to_pylist()
