"""Cuts a very large source of unlabelled images into pieces, which any worker can then read by their number."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from pipeline.bulk.layout import parquet_at
from pipeline.console import some, warn
from pipeline.errors import PcocError
from pipeline.images.decoding import UnreadableImage
from pipeline.locations import Location
from pipeline.sources.dispatch import is_list
from pipeline.sources.files import MAX_FILE_BYTES, PARQUET_SUFFIXES, TOO_LARGE, is_clutter, is_media, read_file, walk
from pipeline.sources.items import Entry, Facts, Item, Region, read_images
from pipeline.sources.listing import list_files, root_of
from pipeline.sources.parquet import cell_image, image_column
from pipeline.sources.recordings import as_recorded
from pipeline.sources.settings import FindingSettings

PIECE = 128
_PLAN = pa.schema(
    {
        "file": pa.binary(),
        "column": pa.string(),
        "start": pa.int64(),
        "stop": pa.int64(),
        "entry": pa.string(),
        "apart": pa.bool_(),
    }
)


def _stamp(path: Path) -> tuple[int, int] | None:
    return ((state := path.stat()).st_size, state.st_mtime_ns) if os.path.exists(path) else None


def _files(source: Location) -> Iterator[tuple[Location, object]]:
    """In order of name, one folder in memory at a time. Each comes with a stamp that changes when it is rewritten."""
    if source.local:
        for path in walk(Path(source.path)) if os.path.isdir(source.path) else [Path(source.path)]:
            yield Location(str(path)), _stamp(path)
        return
    selector = pyarrow.fs.FileSelector(source.path, allow_not_found=True)
    infos = [source.fs.get_file_info(source.path)] if source.exists() else source.fs.get_file_info(selector)
    for info in sorted((info for info in infos if not is_clutter(info.base_name)), key=lambda info: info.path):
        inner = Location(f"{source.uri.partition('://')[0]}://{info.path}")
        yield from [(inner, (info.size, info.mtime_ns))] if info.is_file else _files(inner)


def _column_and_rows(file: Location, given: str | None) -> tuple[str, int]:
    with parquet_at(file) as parquet:
        return image_column(file.uri, parquet.schema_arrow, given), parquet.metadata.num_rows


@dataclass(frozen=True)
class Pieces:
    plan: bytes  # Parquet with a row group a piece, since a million names as Python strings would fill the driver.
    count: int
    images: int
    fingerprint: str
    root: str

    @classmethod
    def _listed(cls, source: Path, settings: FindingSettings) -> "Pieces":
        """An image's boxes stay in one piece."""
        listing = list_files(str(source), settings)
        entries = [*listing.entries, *listing.apart]
        sink = pa.BufferOutputStream()
        state = hashlib.sha256()
        with pq.ParquetWriter(sink, _PLAN, compression="zstd", write_statistics=False) as plan:
            waiting = []
            for place, (entry, following) in enumerate(zip_longest(entries, entries[1:])):
                told = json.dumps([entry.label, entry.facts, entry.region, entry.problem])
                file = os.fsencode(os.path.abspath(entry.path))
                waiting.append({"file": file, "entry": told, "apart": place >= len(listing.entries)})
                state.update(repr((waiting[-1], _stamp(entry.path))).encode())
                if not following or (len(waiting) >= PIECE and following.path != entry.path):
                    plan.write_table(pa.Table.from_pylist(waiting, _PLAN))
                    waiting = []
        return cls._planned(sink, len(entries), state.hexdigest(), root_of(source, entries))

    @classmethod
    def _planned(cls, sink: pa.BufferOutputStream, images: int, state: str, root: str) -> "Pieces":
        content = sink.getvalue().to_pybytes()
        return cls(content, pq.read_metadata(pa.BufferReader(content)).num_row_groups, images, state[:16], root)

    @classmethod
    def of(cls, source: Location, settings: FindingSettings, without: Location) -> "Pieces":
        if source.local and not os.path.exists(source.path):
            raise PcocError(f"There is no file or folder {source}.")
        if source.local and is_list(Path(source.path)):
            return cls._listed(Path(source.path), settings)
        settings.warn_idle(
            "on a source of images or Parquet", "images", "min_confidence", "detected", "encoding", "bursts"
        )
        sink = pa.BufferOutputStream()
        state = hashlib.sha256()
        images = 0
        others: list[str] = []
        waiting = []
        problems: list[str] = []
        with pq.ParquetWriter(sink, _PLAN, compression="zstd", write_statistics=False) as plan:
            for file, stamp in _files(source):
                if file.uri.startswith(f"{without}/") or settings.excludes(Path(file.path), Path(source.path)):
                    continue
                name = os.fsencode(file.uri)
                if is_media(Path(file.path)):
                    waiting.append({"file": name})
                    images += 1
                elif file.uri.lower().endswith(PARQUET_SUFFIXES):
                    try:
                        found, rows = _column_and_rows(file, settings.image_column)
                    except PcocError as error:
                        problems.append(str(error))
                        continue
                    for start in range(0, rows, PIECE):
                        span = {"file": name, "column": found, "start": start, "stop": min(start + PIECE, rows)}
                        plan.write_table(pa.Table.from_pylist([span], _PLAN))
                    images += rows
                else:
                    others.append(file.uri)
                    continue
                state.update(repr((name, stamp)).encode())
                if len(waiting) == PIECE:
                    plan.write_table(pa.Table.from_pylist(waiting, _PLAN))
                    waiting = []
            if waiting:
                plan.write_table(pa.Table.from_pylist(waiting, _PLAN))
        if not images:
            raise PcocError(problems[0] if problems else f"{source} holds no images.")
        if problems:
            warn(f"Left out {len(problems):,} Parquet files. {some(problems, 3)}")
        if others:
            warn(f"Ignored {len(others):,} files that are named neither as images nor as Parquet: {some(others, 2)}.")
        return cls._planned(
            sink, images, state.hexdigest(), source.uri.rpartition("/")[0] if source.exists() else source.uri
        )


def _content(file: Location) -> bytes | UnreadableImage:
    """A bucket that fails raises, so that the piece is tried again and its images are not written off."""
    if file.local:
        return read_file(Path(file.path))
    size = file.size()
    if size is None or size > MAX_FILE_BYTES:
        return UnreadableImage(TOO_LARGE if size else "no such file")
    return file.read()


def _beside(file: Location, path: str) -> bytes | UnreadableImage:
    return _content(Location.of(os.path.join(os.path.dirname(file.uri), path)))


def _cells(file: Location, column: str, start: int) -> Iterator[pa.Scalar]:
    """From that row to the end."""
    with file.open() as opened:
        parquet = pq.ParquetFile(opened, buffer_size=2**20, pre_buffer=False)
        for group in range(parquet.num_row_groups):
            size = parquet.metadata.row_group(group).num_rows
            if start < size:
                batches = parquet.iter_batches(PIECE, [group], [column], use_threads=False)
                yield from islice((cell for batch in batches for cell in batch.column(0)), start, None)
            start = max(start - size, 0)


def _entry(planned: dict[str, Any]) -> Entry:
    label, facts, box, problem = json.loads(planned["entry"])
    return Entry(Path(os.fsdecode(planned["file"])), label, None, None, Facts(*facts), box and Region(*box), problem)


class Piece(NamedTuple):
    images: Iterator[tuple[Item, int | None]]  # Each with its row, if it is in a Parquet file.
    apart: list[Entry]  # What it lists, and is not to be judged.


class Reader:
    """A row group can only be read from its start, so a worker keeps its place in a file for its next piece."""

    def __init__(self, pieces: Pieces) -> None:
        self._plan = pq.ParquetFile(pa.BufferReader(pieces.plan))
        self._place: tuple[Location, int, Iterator[pa.Scalar]] | None = None

    def read(self, number: int) -> Piece:
        planned = self._plan.read_row_group(number).to_pylist()
        return Piece(self._images(planned), [_entry(row) for row in planned if row["apart"]])

    def _images(self, planned: list[dict[str, Any]]) -> Iterator[tuple[Item, int | None]]:
        if planned[0]["entry"]:
            yield from ((image, None) for image in read_images([_entry(row) for row in planned if not row["apart"]]))
            return
        for row in planned:
            file = Location(os.fsdecode(row["file"]))
            if row["column"] is None:
                yield from ((image, None) for image in as_recorded(Item(file.uri, _content(file))))
            else:
                yield from self._rows(file, row["column"], range(row["start"], row["stop"]))

    def _rows(self, file: Location, column: str, rows: range) -> Iterator[tuple[Item, int]]:
        place = self._place
        self._place = None
        if place and place[0].uri == file.uri and 0 <= rows.start - place[1] <= 64 * PIECE:
            cells = place[2]
            passed = rows.start - place[1]
        else:
            cells = _cells(file, column, rows.start)
            passed = 0
        for row, cell in zip(rows, (cell.as_py() for cell in islice(cells, passed, passed + len(rows))), strict=True):
            content, _ = cell_image(cell, partial(_beside, file))
            yield Item(file.uri, content), row
        self._place = file, rows.stop, cells
