"""Notices missing times and wrong clocks. It changes no time, since only the user knows the right one."""

import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.console import some
from pipeline.counting.frames import Frames
from pipeline.sources.bursts import STREAM, clock_seconds, numbered
from pipeline.sources.samples import folders_of

HOUR = 3600
A_DAY = 24 * HOUR
A_YEAR = 365 * A_DAY
EARLIEST = 31 * A_YEAR  # The end of 2000, in which year or earlier most clocks that were never set begin.
OUT_OF_ORDER = 0.25  # If more of a folder's files go back in time, their names are no sequence.


def _bound(moment: str | None) -> float:
    return float(clock_seconds(pa.array([moment]))[0]) if moment else np.nan


def _outside_their_deployment(frames: Frames, clock: np.ndarray) -> np.ndarray:
    """A start or an end may be in another zone than the camera's clock, or rounded."""
    samples = frames.survey.samples
    station = frames.station[frames.timed]
    starts = np.array([_bound(sample.first_moment) for sample in samples])
    ends = np.array([_bound(sample.last_moment) for sample in samples])
    return (clock < starts[station] - A_DAY / 2) | (clock > ends[station] + A_DAY / 2)


def _far_from_the_rest(groups: np.ndarray, clock: np.ndarray, pause: float) -> np.ndarray:
    """Those that a longer pause parts from most of their group."""
    order = np.lexsort((clock, groups))
    starts = (np.diff(groups[order], prepend=-1) != 0) | (np.diff(clock[order], prepend=0) > pause)
    period = np.empty(len(order), int)
    period[order] = starts.cumsum() - 1
    sizes = np.bincount(period)[period]
    largest = np.zeros(groups.max() + 1, int)
    np.maximum.at(largest, groups, sizes)
    return sizes < largest[groups]


def _stuck(station: np.ndarray, clock: np.ndarray, file: np.ndarray) -> np.ndarray:
    """No camera takes so many pictures in a second."""
    _, first, of_row = np.unique(file, return_index=True, return_inverse=True)
    _, second, files = np.unique((station[first] << 35) + clock[first], return_inverse=True, return_counts=True)
    return (files > STREAM)[second][of_row]


def _after_a_step_back(frames: Frames, paths: pa.Array, file: np.ndarray, folder: np.ndarray) -> np.ndarray:
    """A camera numbers its files in order."""
    columns = pa.table({"folder": folder, "length": pc.binary_length(paths), "path": paths})
    order = pc.sort_indices(columns, [(name, "ascending") for name in columns.column_names]).to_numpy()
    same_file = np.diff(file[order], prepend=-1) == 0
    steps = (np.diff(folder[order], prepend=-1) == 0) & ~same_file
    back = steps & (np.diff(frames.seconds[order], prepend=0) < -HOUR / 2)
    in_sequence = np.bincount(folder[order], back) <= np.maximum(OUT_OF_ORDER * np.bincount(folder[order], steps), 1)
    found = np.empty(len(order), bool)
    found[order] = back & in_sequence[folder[order]]
    return found


def _at_once(frames: Frames, folders: pa.Array, folder: np.ndarray) -> Iterator[str]:
    """Folders of one station whose times overlap."""
    columns = {"station": frames.station[frames.timed], "folder": folder, "at": frames.seconds}
    spans = pa.table(columns).group_by(["station", "folder"]).aggregate([("at", "min"), ("at", "max")])
    ordered = spans.sort_by([("station", "ascending"), ("at_min", "ascending")]).to_pylist()
    for first, second in zip(ordered, ordered[1:], strict=False):
        if first["station"] == second["station"] and second["at_min"] < first["at_max"]:
            one, other = (folders[int((folder == span["folder"]).argmax())].as_py() for span in (first, second))
            yield (
                f"The times in {one} and {other} overlap, and both count as the station "
                f"{frames.survey.samples[first['station']].name}. If they are cameras of their own, give each a folder "
                "at the top of the source, or name it in a list's column `camera`."
            )
            return


def clock_notes(frames: Frames) -> Iterator[str]:
    undated = np.flatnonzero(frames.table["time"].is_null().to_numpy() & (frames.guess >= 0))
    if names := frames.files(undated):
        yield f"{len(names):,} files have no capture time, so they begin or lengthen no visit: {some(names)}."
    clock = clock_seconds(frames.times)
    paths = frames.paths.take(frames.timed)
    folders = folders_of(paths)
    folder = numbered(folders)
    file = numbered(paths)
    station = frames.station[frames.timed].astype(np.int64)
    signs = {
        "are dated in the future, or in 2000 or earlier": (clock > time.time() + 2 * A_DAY) | (clock < EARLIEST),
        "are dated outside the time for which their camera was out": _outside_their_deployment(frames, clock),
        "are dated over half a year from most of their camera's": _far_from_the_rest(station, clock, A_YEAR / 2),
        "are dated over two years from most of the survey": _far_from_the_rest(0 * station, clock, 2 * A_YEAR),
        "have the same time as many others": _stuck(station, clock, file),
        "are dated earlier than the file before them": _after_a_step_back(frames, paths, file, folder),
    }
    named = np.zeros(len(clock), bool)
    for sign, wrong in signs.items():
        if names := frames.files(frames.timed[wrong & ~named]):
            first = frames.times[int((wrong & ~named).argmax())].as_py()
            yield (
                f"Check the clock: {len(names):,} files {sign}, the first at {first}: {some(names)}. "
                "They are counted at the times that they have."
            )
        named |= wrong
    yield from _at_once(frames, folders, folder)
