"""The images to count and their samples, and the list in which people describe those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.console import some
from pipeline.counting.answers import Choices
from pipeline.counting.estimates import Beliefs
from pipeline.errors import PcocError
from pipeline.sources.csv_list import SAMPLE_COLUMNS
from pipeline.sources.names import respellings
from pipeline.sources.tables import Sheet, as_amount, as_date


@dataclass(frozen=True)
class Sample:
    name: str
    date: str | None = None
    volume: float | None = None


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
    unreadable: Mapping[str, int]  # By sample.
    doubts: Mapping[int, np.ndarray] = field(default_factory=dict)  # By lot, the classes that an answer leaves open.
    ask_again: frozenset[int] = frozenset()  # The lots that were called new before some of the classes were taught.
    unfamiliar: frozenset[str] = frozenset()  # The samples whose images are unlike the taught ones.
    notes: tuple[str, ...] = ()

    def rows(self) -> list[np.ndarray]:
        """Of each sample."""
        ends = np.bincount(self.sample, minlength=len(self.samples)).cumsum()
        return np.split(self.sample.argsort(kind="stable"), ends[:-1])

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

    def name(self, row: int) -> str:
        path = self.paths[row].as_py()
        box = self.boxes[row].as_py()
        return f"{path} [{box}]" if box else path


def described(survey: Survey, file: Path) -> Survey:
    """With the dates and volumes that a list of the samples gives."""
    sheet = Sheet.of(file, {"sample": SAMPLE_COLUMNS["sample"]}, "`sample,date,volume`. Add one.")
    given: dict[str, Sample] = {}
    names = {sample.name for sample in survey.samples}
    for where, cells in sheet.rows(SAMPLE_COLUMNS):
        name = respellings([cells["sample"]], names).get(cells["sample"], cells["sample"])
        sample = Sample(name, as_date(cells["date"], where), as_amount(cells["volume"], where, sheet.delimiter))
        if given.setdefault(name, sample) != sample:
            raise PcocError(f"{where}: the sample {name!r} is listed twice, with different values.")
    if missing := sorted(names - given.keys()):
        raise PcocError(f"{file} has no row for {some(missing)}. Its samples are {some(list(given)) or 'none'}.")
    samples = [Sample(s.name, given[s.name].date or s.date, given[s.name].volume or s.volume) for s in survey.samples]
    notes = survey.notes
    if absent := [name for name in given if name not in names]:
        notes += (f"{file} also lists {some(absent)}, of which the source has nothing. They are in no count.",)
    return replace(survey, samples=samples, notes=notes)
