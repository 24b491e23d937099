"""The images to count and their samples, and the list in which people describe those."""

import os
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
from pipeline.data.names import respellings
from pipeline.data.settings import FindingSettings
from pipeline.data.sources.csv_list import SAMPLE_COLUMNS
from pipeline.data.sources.parts import class_name, is_clutter, is_image, walk
from pipeline.data.tables import Sheet, as_amount, as_date
from pipeline.errors import PcocError

_TEXT = (".txt", ".log", ".csv", ".tsv", ".json", ".xml", ".md", ".ini")  # What cameras and people leave in a folder.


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
        truth, doubts, ask_again = self.truth.copy(), dict(self.doubts), set(self.ask_again - said.keys())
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
        path, box = self.paths[row].as_py(), self.boxes[row].as_py()
        return f"{path} [{box}]" if box else path


def sample_of(path: str, root: str) -> str:
    """The first folder below `root`. Images that lie in `root` itself are one sample, with its name."""
    first, below, _ = os.path.relpath(path, root).partition(os.sep)
    return class_name(first if below else os.path.basename(os.path.abspath(root)))


def sample_names(paths: pa.ChunkedArray, given: pa.ChunkedArray) -> pa.Array:
    """Where none is `given`, a file's sample is its first folder below the one that holds all the files."""
    if not given.null_count:
        return given.combine_chunks()
    folders = pc.replace_substring_regex(paths, r"[^/\\]*$", "").combine_chunks().dictionary_encode()
    whole = [os.path.abspath(folder) for folder in folders.dictionary.to_pylist()]
    root = os.path.commonpath(whole)
    names = pa.array([sample_of(os.path.join(folder, "image"), root) for folder in whole])
    return pc.coalesce(given.combine_chunks(), names.take(folders.indices))


def without_images(root: str, settings: FindingSettings) -> dict[str, int]:
    """The samples below `root` that hold no image, each with its number of other files that may be pictures."""
    found = {}
    for folder in sorted(Path(root).iterdir()) if os.path.isdir(root) else ():
        if not folder.is_dir() or is_clutter(folder.name) or settings.excludes(folder / "image", Path(root)):
            continue
        if not any(map(is_image, walk(folder, quietly=True))):
            found[class_name(folder.name)] = sum(f.suffix.lower() not in _TEXT for f in walk(folder, quietly=True))
    return found


def described(survey: Survey, file: Path) -> Survey:
    """With the dates and volumes that a list of the samples gives."""
    sheet, given = (
        Sheet.of(file, {"sample": SAMPLE_COLUMNS["sample"]}, "`sample,date,volume`. Add one."),
        dict[str, Sample](),
    )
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
