"""Cuts a very large source of unlabelled images into pieces, which any worker can then read by their number."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from pipeline.console import some, warn
from pipeline.data.images import UnreadableImage
from pipeline.data.sources.parquet import column_named
from pipeline.data.sources.parts import MAX_FILE_BYTES, is_clutter, is_image, read_file, walk
from pipeline.errors import PcocError
from pipeline.storage import Location

PIECE = 128
_PLAN = pa.schema({"file": pa.binary(), "column": pa.string(), "start": pa.int64(), "stop": pa.int64()})


class Found(NamedTuple):
    file: str
    row: int | None  # In a Parquet file.
    content: bytes | UnreadableImage


def _files(source: Location) -> Iterator[tuple[Location, object]]:
    """In order of name, one folder in memory at a time. Each comes with a stamp that changes when it is rewritten."""
    if source.local:
        for path in walk(Path(source.path)) if os.path.isdir(source.path) else [Path(source.path)]:
            state = path.stat() if os.path.exists(path) else None
            yield Location(str(path)), state and (state.st_size, state.st_mtime_ns)
        return
    selector = pyarrow.fs.FileSelector(source.path, allow_not_found=True)
    infos = [source.fs.get_file_info(source.path)] if source.exists() else source.fs.get_file_info(selector)
    for info in sorted((info for info in infos if not is_clutter(info.base_name)), key=lambda info: info.path):
        inner = Location(f"{source.uri.partition('://')[0]}://{info.path}")
        yield from [(inner, (info.size, info.mtime_ns))] if info.is_file else _files(inner)


def _image_column(file: Location, given: str | None) -> tuple[str, int]:
    """Its name, and the number of rows."""
    try:
        with file.open() as opened:
            parquet = pq.ParquetFile(opened)
            schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
    except (pa.ArrowException, OSError) as error:
        raise PcocError(f"{file} is not readable Parquet: {error}") from None
    column = column_named(file.uri, schema, given, ("image", "img"), "--image-column")
    if not (pa.types.is_struct(kind := schema.field(column).type) or "binary" in str(kind)):
        raise PcocError(f"{file} must have image files in {column!r}.")
    return column, rows


@dataclass(frozen=True)
class Pieces:
    plan: bytes  # Parquet with a row group a piece, since a million names as Python strings would fill the driver.
    count: int
    images: int
    fingerprint: str

    @classmethod
    def of(cls, source: Location, column: str | None, without: Location) -> "Pieces":
        if source.local and not os.path.exists(source.path):
            raise PcocError(f"There is no file or folder {source}.")
        sink, state, images, others, waiting = pa.BufferOutputStream(), hashlib.sha256(), 0, 0, []
        problems: list[str] = []
        with pq.ParquetWriter(sink, _PLAN, compression="zstd", write_statistics=False) as plan:
            for file, stamp in _files(source):
                if file.uri.startswith(f"{without}/"):
                    continue
                name = os.fsencode(file.uri)
                if is_image(Path(file.path)):
                    waiting.append({"file": name})
                    images += 1
                elif file.uri.lower().endswith((".parquet", ".pq")):
                    try:
                        found, rows = _image_column(file, column)
                    except PcocError as error:
                        problems.append(str(error))
                        continue
                    for start in range(0, rows, PIECE):
                        span = {"file": name, "column": found, "start": start, "stop": min(start + PIECE, rows)}
                        plan.write_table(pa.Table.from_pylist([span], _PLAN))
                    images += rows
                else:
                    others += 1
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
            warn(f"Ignored {others:,} files that are named neither as images nor as Parquet.")
        content = sink.getvalue().to_pybytes()
        return cls(content, pq.read_metadata(pa.BufferReader(content)).num_row_groups, images, state.hexdigest()[:16])

    def read(self, number: int) -> Iterator[Found]:
        for entry in pq.ParquetFile(pa.BufferReader(self.plan)).read_row_group(number).to_pylist():
            file = Location(os.fsdecode(entry["file"]))
            if entry["column"] is None:
                yield Found(file.uri, None, _content(file))
            else:
                yield from _rows(file, entry["column"], range(entry["start"], entry["stop"]))


def _content(file: Location) -> bytes | UnreadableImage:
    """A bucket that fails raises, so that the piece is tried again and its images are not written off."""
    if file.local:
        return read_file(Path(file.path))
    size = file.size()
    if size is None or size > MAX_FILE_BYTES:
        return UnreadableImage("more than the limit of 1 GiB a file" if size else "no such file")
    return file.read()


def _rows(file: Location, column: str, rows: range) -> Iterator[Found]:
    with file.open() as opened:
        parquet, groups, before, end = pq.ParquetFile(opened, buffer_size=2**20, pre_buffer=False), [], 0, 0
        for group in range(parquet.num_row_groups):
            start, end = end, end + parquet.metadata.row_group(group).num_rows
            if end <= rows.start:
                before = end
            elif start < rows.stop:
                groups.append(group)
        batches = parquet.iter_batches(PIECE, groups, [column], use_threads=False)
        cells = islice((cell for batch in batches for cell in batch.column(0)), rows.start - before, rows.stop - before)
        for row, cell in zip(rows, (cell.as_py() for cell in cells), strict=True):
            content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
            if content is None and path:
                content = _content(Location.of(os.path.join(os.path.dirname(file.uri), path)))
            yield Found(file.uri, row, UnreadableImage("no image data") if content is None else content)
