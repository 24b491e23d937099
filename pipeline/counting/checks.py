"""The list of drawn images that a person fills in."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.console import some, warn
from pipeline.counting.answers import Choices, cannot_tell, says_new
from pipeline.counting.draws import Draw
from pipeline.errors import PcocError
from pipeline.sources.csv_list import IMAGE_COLUMNS, LABEL_COLUMNS
from pipeline.sources.names import class_name, respellings
from pipeline.sources.tables import Sheet, key, unguarded

_NEEDED = {"path": IMAGE_COLUMNS, "label": LABEL_COLUMNS}
_STAMP = re.compile(r"i([0-9a-f]{14})t([0-9a-f]{1,12})", re.IGNORECASE)  # No spreadsheet takes it for a number.
D = TypeVar("D", bound=Draw)
IN_DRAWN_ORDER = 0.8  # The share of a list's rows that follow the one before in the random order. By chance, half do.


def to_check(draw: Draw, choices: Choices, count: int) -> list[dict[str, str]]:
    """The next images and whole bursts of each sample's random order, with a label to fill in.

    `draw` says which image it is, whatever becomes of its path, and which classes there are by now.
    """
    found = []
    newest = int(choices.since.max())
    for row in np.concatenate([draw.next_rows(rows, count) for rows in draw.rows()]).tolist():
        line = {"path": draw.paths[row].as_py(), "label": ""}
        if draw.boxed:
            line["box"] = draw.boxes[row].as_py()
        line["draw"] = f"i{draw.lots[row]:014x}t{newest:x}"
        if draw.frames is not None:
            line["frame"] = _frame_text(draw, row)
        if draw.bursts is not None:
            line["burst"] = str(draw.bursts[row] + 1 or "")
        found.append(line)
    return found


def _frame_text(draw: Draw, row: int) -> str:
    return "" if draw.frame(row) is None else str(draw.frame(row))


@dataclass(frozen=True)
class _Line:
    where: str
    path: str
    box: str
    frame: str
    label: str
    lot: int | None  # None in a list without the column `draw`.
    when: int  # No class that was taught after this could be named.


def _lines(file: Path, labels: list[str]) -> list[_Line]:
    sheet = Sheet.of(file, _NEEDED, "`path,label`, as --draw writes. Add one.")
    if "pnovel" in sheet.header:
        raise PcocError(f"{file} holds predictions, which are no checks. Fill in the list that --draw writes.")
    found = []
    saved = file.stat().st_mtime_ns // 10**6
    for where, cells in sheet.records(_NEEDED | {name: [name] for name in ("box", "draw", "frame")}, labels):
        path, box, label = (unguarded(cells[name]) for name in ("path", "box", "label"))
        frame = cells["frame"].removesuffix(".0")  # pandas writes whole numbers so, once one is missing.
        if stamp := _STAMP.fullmatch(cells["draw"]):
            found.append(_Line(where, path, box, frame, label, int(stamp[1], 16), int(stamp[2], 16)))
        else:
            found.append(_Line(where, path, box, frame, label, None, saved))
    for note in sheet.notes:
        warn(note)
    return found


def _parts(path: str) -> list[str]:
    return [part for part in class_name(path).replace("\\", "/").split("/") if part != "."]


def _shared_end(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(eq, first[::-1], second[::-1]))))


def _matched(draw: Draw, lines: list[_Line]) -> list[int]:
    """A path is matched by its end, so that the folder may have moved since the draw."""
    names = pc.replace_substring_regex(draw.paths, r"(?s)^.*[/\\]", "")
    wanted = [name for line in lines for name in (*_parts(line.path)[-1:], os.path.basename(line.path))]
    index = defaultdict[tuple[str, ...], list[tuple[int, list[str]]]](list)
    for row in np.flatnonzero(pc.is_in(names, pa.array(wanted, names.type)).to_numpy(zero_copy_only=False)).tolist():
        parts = _parts(draw.paths[row].as_py())
        box = draw.boxes[row].as_py()
        for end in {tuple(parts[-1:]), tuple(parts[-2:])}:
            index[box, _frame_text(draw, row), *end].append((row, parts))
    found = []
    for line in lines:
        parts = _parts(line.path)
        near = [(_shared_end(parts, other), row, other) for row, other in index[line.box, line.frame, *parts[-2:]]]
        most = max((shared for shared, _, _ in near), default=0)
        best = [(row, other) for shared, row, other in near if shared == most]
        if len({tuple(other) for _, other in best}) != 1:
            problem = f"could be {some([draw.name(row) for row, _ in best], 3)}" if best else "is none of the images"
            raise PcocError(f"{line.where}: {' '.join(filter(None, (line.path, line.box)))} {problem}.")
        found.append(best[0][0])
    return found


def _is_same_image(draw: Draw, line: _Line, row: int) -> bool | None:
    """None if the list names a folder that has gone, and nothing else tells."""
    path = draw.paths[row].as_py()
    if line.lot is not None:
        return line.lot == draw.lots[row]
    if os.path.isfile(line.path) and os.path.isfile(path):
        return filecmp.cmp(line.path, path, shallow=False)
    listed = _parts(line.path)
    own = _parts(path)
    return True if _shared_end(listed, own) == min(len(listed), len(own)) else None


def _refuse_other_images(draw: Draw, lines: list[_Line], rows: list[int]) -> None:
    """Cameras use their file names again, so the checks of one month can fit the folder of the next."""
    same_sample = np.diff(draw.sample[rows]) == 0
    ascending = np.diff(draw.places[rows])[same_sample] >= 0
    drawn_here = ascending.sum() >= IN_DRAWN_ORDER * len(ascending)
    for line, row in zip(lines, rows, strict=True):
        same = _is_same_image(draw, line, row)
        if same is None and not drawn_here:
            raise PcocError(
                f"{line.where}: {line.path} is not in this source, and the list is no draw from it. If it has become "
                f"{draw.name(row)}, correct the paths in the list."
            )
        if same is not None and not same:
            raise PcocError(
                f"{line.where}: {draw.name(row)} is another image than the one that was drawn as {line.path}. "
                "These checks are of other images, or the file has changed since."
            )


def _spelled(line: _Line, spelling: dict[str, str], labels: list[str]) -> str:
    """As `Choices` takes it. A class that is itself called "new" makes that word a question."""
    *classes, new = labels
    if named_new := [label for label in classes if key(label) == "new"]:
        if key(line.label) == "newtaught":
            return named_new[0]
        if key(line.label) == "new" and (line.label == "new" or line.label not in classes):
            raise PcocError(
                f"{line.where}: does {line.label!r} mean the class {named_new[0]!r}, or a kind that was not taught? "
                f"Write 'new (taught)' or {new!r}."
            )
    label = spelling.get(line.label, line.label)
    if label and label not in classes and not (says_new(label) or cannot_tell(label)):
        raise PcocError(
            f"{line.where}: there is no class {label!r}. Write {new!r} for a kind that was not taught, or "
            f"'cannot tell'. The classes are: {some(classes, 20)}."
        )
    return label


def with_checks(draw: D, choices: Choices, file: Path) -> D:
    """An image may be listed again, as after an outdated answer. Its answers must not rule each other out."""
    lines = _lines(file, draw.labels)
    rows = _matched(draw, lines)
    _refuse_other_images(draw, lines, rows)
    spelling = respellings((line.label for line in lines), choices.labels)
    said = defaultdict[int, list[tuple[str, int]]](list)
    for line, row in zip(lines, rows, strict=True):
        earlier = said[int(draw.lots[row])]
        label = _spelled(line, spelling, draw.labels)
        if not label:
            continue
        for other, when in earlier:
            if not (choices.possible(other, when) & choices.possible(label, line.when)).any():
                raise PcocError(f"{line.where}: this image is listed as {other!r} too.")
        earlier.append((label, line.when))
    return draw.with_answers(said, choices)
