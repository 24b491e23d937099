"""Finds bursts: the frames that one camera took within seconds. It works on columns, since there may be millions."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.sources.dates import CLOCK
from pipeline.sources.items import Facts

WITHIN = 10  # Seconds from one frame of a burst to the next.
LONGEST = 60  # Frames. Wind can keep a camera going for hours, and one verdict would not do for that.
REST = 120  # Seconds without a frame, which end a spell.
STREAM = 20  # Frames. A camera whose spells are mostly longer sees one object after another, and not visits.


def numbered(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Equal values share a number, and an empty cell has -1."""
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return whole.dictionary_encode().indices.fill_null(-1).to_numpy().astype(np.int64)


def clock_seconds(times: pa.Array) -> np.ndarray:
    """Since 1970, as the clock showed them, whatever its zone."""
    return pc.utf8_slice_codeunits(times, 0, CLOCK).cast(pa.timestamp("s")).cast(pa.int64()).to_numpy()


def in_seconds(times: pa.Array, cameras: np.ndarray) -> np.ndarray:
    """To compare one camera's times by. Their zones count only if all of them have one."""
    zones = pc.utf8_slice_codeunits(times, CLOCK).dictionary_encode()
    offsets = [datetime.fromisoformat(f"2000-01-01T00:00{zone}").utcoffset() for zone in zones.dictionary.to_pylist()]
    ahead = np.array([np.nan if one is None else one.total_seconds() for one in offsets])[zones.indices.to_numpy()]
    without_zone = np.bincount(cameras, np.isnan(ahead))[cameras] > 0
    return clock_seconds(times) - np.where(without_zone, 0, ahead).astype(np.int64)


def _first_frames(cameras: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """For each of N files, the first one of its burst, or -1."""
    order = np.lexsort((seconds, cameras))
    camera = cameras[order]
    pause = np.where(np.diff(camera, prepend=-1) == 0, np.diff(seconds[order], prepend=0), np.inf)

    spells = np.flatnonzero(pause > REST)
    long = np.diff(spells, append=len(order)) > STREAM
    is_stream = 2 * np.bincount(camera[spells], long) >= np.bincount(camera[spells])

    places = np.arange(len(order))
    in_its_run = places - np.maximum.accumulate(np.where(pause > WITHIN, places, 0))
    starts = np.flatnonzero(in_its_run % LONGEST == 0)
    sizes = np.diff(starts, append=len(order))
    first = np.empty(len(order), np.int64)
    first[order] = np.repeat(np.where((sizes > 1) & ~is_stream[camera[starts]], order[starts], -1), sizes)
    return first


def burst_names(files: pa.Array, cameras: pa.Array, times: pa.Array) -> pa.Array:
    """For each row, a name that its burst shares, or null. A row with a camera has a time. Boxes share their file."""
    rows = np.flatnonzero(cameras.is_valid().to_numpy(zero_copy_only=False))
    first = np.full(len(files), -1)
    if len(rows):
        _, distinct, file = np.unique(numbered(files)[rows], return_index=True, return_inverse=True)
        own = rows[distinct]
        camera = numbered(cameras.take(own))
        found = _first_frames(camera, in_seconds(times.take(own), camera))
        first[rows] = np.where(found >= 0, own[found], -1)[file]
    taken = pa.array(first, mask=first < 0)
    return pc.binary_join_element_wise(cameras.take(taken), times.take(taken), " ")


def bursts_of(files: Sequence[str], facts: Sequence[Facts]) -> list[str | None]:
    """Each image's burst: the one that it is known to be of, or else one that its camera and time show."""
    if not any(own.camera for own in facts):
        return [own.burst for own in facts]
    names = pa.array([file.encode(errors="backslashreplace") or str(n) for n, file in enumerate(files)], pa.binary())
    cameras = pa.array([own.camera for own in facts], pa.string())
    times = pa.array([own.time for own in facts], pa.string())
    found = burst_names(names, cameras, times).dictionary_encode()
    shared = [*found.dictionary.to_pylist(), None]
    return [
        own.burst or shared[n] for own, n in zip(facts, found.indices.fill_null(-1).to_numpy().tolist(), strict=True)
    ]
