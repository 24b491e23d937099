"""Hugging Face image Parquet."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import PcocError
from pipeline.images.decoding import UnreadableImage
from pipeline.sources.files import read_file
from pipeline.sources.items import PART_IMAGES, NamedFile, Part, Source, split_of
from pipeline.sources.names import class_name
from pipeline.sources.safe_pickle import describe_start
from pipeline.sources.settings import FindingSettings

USUAL_IMAGE_COLUMNS = ("image", "img")


@contextmanager
def opened_parquet(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        # A buffer keeps a large row group from being read at once.
        with pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        raise PcocError(f"{file} is not readable Parquet: {describe_start(file) or error}") from None


def column_named(file: Path | str, schema: pa.Schema, given: str | None, usual: tuple[str, ...], flag: str) -> str:
    present = {name.casefold(): name for name in schema.names}
    wanted = (given,) if given else usual
    for name in wanted:
        if name.casefold() in present:
            return name if name in schema.names else present[name.casefold()]
    raise PcocError(f"{file} has no column {' or '.join(wanted)}, only {', '.join(schema.names)}. Use {flag}.")


def image_column(file: Path | str, schema: pa.Schema, given: str | None) -> str:
    column = column_named(file, schema, given, USUAL_IMAGE_COLUMNS, "--image-column")
    kind = schema.field(column).type
    if not (pa.types.is_struct(kind) or "binary" in str(kind)):
        raise PcocError(f"{file} must have image files in {column!r}.")
    return column


def _class_names(schema: pa.Schema, column: str) -> list[str] | None:
    info = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    return info.get("info", {}).get("features", {}).get(column, {}).get("names")


def _name(file: Path, value: Any, names: list[str] | None) -> str | None:
    if isinstance(value, float):  # pandas stores whole numbers so when one is missing.
        value = int(value) if value.is_integer() else None if value != value else value
    if value is None or value == -1:
        return None
    if isinstance(value, int) and names:
        if not 0 <= value < len(names):
            raise PcocError(f"{file} has the label {value}, but its schema names only {len(names)} classes.")
        # ImageNet has two classes named "crane".
        return class_name(names[value] + (f" ({value})" if names.count(names[value]) > 1 else ""))
    return class_name(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)) or None


def read_labels(file: Path, parquet: pq.ParquetFile, given: str | None) -> list[str | None]:
    column = column_named(file, parquet.schema_arrow, given, ("label", "fine_label"), "--label-column")
    if pa.types.is_nested(parquet.schema_arrow.field(column).type):
        raise PcocError(f"{file} must have one label an image in {column!r}.")
    values = parquet.read([column]).column(0).to_pylist()
    names = _class_names(parquet.schema_arrow, column)
    meaning = {value: _name(file, value, names) for value in set(values)}
    return [meaning[value] for value in values]


def cell_image(cell: Any, read: Callable[[str], bytes | UnreadableImage]) -> tuple[bytes | UnreadableImage, str | None]:
    """A cell's image file, and the path that it names. If it has only the path, `read` fetches the file."""
    content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if content is None:
        content = read(path) if path else UnreadableImage("no image data")
    return content, path


def _read(file: Path, column: str, groups: list[int], row: int) -> Iterator[NamedFile]:
    with opened_parquet(file) as parquet:
        for batch in parquet.iter_batches(64, groups, [column], use_threads=False):
            for cell in batch.column(0).to_pylist():
                content, path = cell_image(cell, lambda linked: read_file(file.parent / linked))
                name = f"{file.name} row {row}" + (f" {path}" if path else "")
                yield name, content
                row += 1


def _parts(root: Path, files: list[Path], settings: FindingSettings, labelled: bool) -> list[Part]:
    parts = []
    for file in files:
        with opened_parquet(file) as parquet:
            image = image_column(file, parquet.schema_arrow, settings.image_column)
            labels: list[str | None] = [""] * parquet.metadata.num_rows
            if labelled:
                labels = read_labels(file, parquet, getattr(settings, "label_column", None))
            sizes = [parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)]
        groups = []
        start = 0
        stop = 0
        for group, size in enumerate(sizes):
            groups.append(group)
            stop += size
            if stop - start >= PART_IMAGES or group == len(sizes) - 1:
                parts.append(Part(labels[start:stop], split_of(file, root), partial(_read, file, image, groups, start)))
                groups = []
                start = stop
    return parts


def parquet_source(root: Path, files: list[Path], settings: FindingSettings, labelled: bool) -> Source:
    return Source(str(files[0] if len(files) == 1 else root), files, partial(_parts, root, files, settings, labelled))
