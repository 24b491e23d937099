"""The images to count and their samples, and the lists in which people describe and check them."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.console import some
from pipeline.counting.estimates import Beliefs
from pipeline.data.names import respellings
from pipeline.data.sources.csv_list import IMAGE_COLUMNS, LABEL_COLUMNS, SAMPLE_COLUMNS
from pipeline.data.sources.parts import class_name
from pipeline.data.tables import Sheet, as_amount, as_date, unguarded
from pipeline.errors import PcocError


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

    def rows(self) -> list[np.ndarray]:
        """Of each sample."""
        ends = np.bincount(self.sample, minlength=len(self.samples)).cumsum()
        return np.split(self.sample.argsort(kind="stable"), ends[:-1])

    @cached_property
    def boxed(self) -> bool:
        return pc.any(pc.not_equal(self.boxes, "")).as_py()

    def name(self, row: int) -> str:
        path, box = self.paths[row].as_py(), self.boxes[row].as_py()
        return f"{path} [{box}]" if box else path


def sample_of(path: str, root: str) -> str:
    """The first folder below `root`. Images that lie in `root` itself are one sample, with its name."""
    first, below, _ = os.path.relpath(path, root).partition(os.sep)
    return class_name(first if below else os.path.basename(os.path.abspath(root)))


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
    return replace(survey, samples=samples)


def _parts(path: str) -> list[str]:
    return [part for part in class_name(path).replace("\\", "/").split("/") if part != "."]


def _shared_end(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(eq, first[::-1], second[::-1]))))


def _matched(survey: Survey, rows: list[tuple[str, dict[str, str]]]) -> list[list[int]]:
    """A path is matched by its end, so that the folder may have moved since the draw."""
    names = pc.replace_substring_regex(survey.paths, r"(?s)^.*[/\\]", "")
    wanted = [name for _, cells in rows for name in (*_parts(cells["path"])[-1:], os.path.basename(cells["path"]))]
    index = defaultdict[tuple[str, ...], list[tuple[int, list[str]]]](list)
    for row in np.flatnonzero(pc.is_in(names, pa.array(wanted, names.type)).to_numpy(zero_copy_only=False)).tolist():
        parts, box = _parts(survey.paths[row].as_py()), survey.boxes[row].as_py()
        for end in {tuple(parts[-1:]), tuple(parts[-2:])}:
            index[box, *end].append((row, parts))
    found = []
    for where, cells in rows:
        parts = _parts(cells["path"])
        near = [(_shared_end(parts, other), row, other) for row, other in index[cells["box"], *parts[-2:]]]
        most = max((shared for shared, _, _ in near), default=0)
        best = [(row, other) for shared, row, other in near if shared == most]
        if len({tuple(other) for _, other in best}) != 1:
            problem = f"could be {some([survey.name(row) for row, _ in best], 3)}" if best else "is none of the images"
            raise PcocError(f"{where}: {' '.join(filter(None, (cells['path'], cells['box'])))} {problem}.")
        found.append([row for row, _ in best])
    return found


def with_checks(survey: Survey, file: Path) -> Survey:
    """A row with no label was drawn, but nobody could tell what it is."""
    needed = {"path": IMAGE_COLUMNS, "label": LABEL_COLUMNS}
    sheet = Sheet.of(file, needed, "`path,label`, as `pcoc count --draw` writes. Add one.")
    if "pnovel" in sheet.header:
        raise PcocError(f"{file} holds predictions, which are no checks. Fill in the list from `pcoc count --draw`.")
    rows = [
        (where, {k: unguarded(v) for k, v in cells.items()}) for where, cells in sheet.rows(needed | {"box": ["box"]})
    ]
    truth, listed, given = survey.truth.copy(), survey.listed.copy(), dict[int, str]()
    numbers = {label: k for k, label in enumerate(survey.labels)}
    spelling = respellings((cells["label"] for _, cells in rows), numbers)
    for (where, cells), images in zip(rows, _matched(survey, rows), strict=True):
        label, listed[images] = spelling.get(cells["label"], cells["label"]), True
        if label and label not in numbers:
            raise PcocError(
                f"{where}: there is no class {label!r}. Write {survey.labels[-1]!r} for a kind that was not taught. "
                f"The classes are: {some(survey.labels[:-1], 20)}."
            )
        if label and given.setdefault(images[0], label) != label:
            raise PcocError(f"{where}: this image is listed as {given[images[0]]!r} too.")
        if label:
            truth[images] = numbers[label]
    return replace(survey, truth=truth, listed=listed)
