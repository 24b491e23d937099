"""A recogniser's labelled images, as class folders or as Hugging Face image Parquet."""

import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from pipeline.console import encodable, printable, some, warn
from pipeline.errors import PcocError
from pipeline.knowledge.examples import Example
from pipeline.locations import new_folder, replacing
from pipeline.recognizer.api import Recognizer
from pipeline.reports.file_names import free_name
from pipeline.sources.folders import folder_name, write_class_list

_TEXTS = ("label", "id", "group", "sample", "date", "confirmed_by", "confirmed_at", "source")
_SCHEMA = pa.schema(
    {
        "image": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        **dict.fromkeys(_TEXTS, pa.string()),
        "box": pa.list_(pa.int64()),
    }
)


def _files(recognizer: Recognizer) -> Iterator[tuple[Example, str, bytes]]:
    """Each image's file name and content: the original if it is still there, and otherwise the copy."""
    examples = recognizer.examples()
    missing = []
    for example, (name, content) in zip(examples, recognizer.files(examples), strict=True):
        if not isinstance(content, bytes):
            missing.append(name)
            continue
        with Image.open(io.BytesIO(content)) as image:
            ending = {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2"}.get(str(image.format), str(image.format).lower())
        yield example, f"{folder_name(printable(PurePath(name).stem) or example.id)}.{ending}", content
    if len(missing) == len(examples):
        raise PcocError("None of the taught images can be found: their files are gone, and no copies were kept.")
    if missing:
        warn(f"Left out {len(missing):,} images that cannot be found: {some(missing)}.")


def as_folders(recognizer: Recognizer, out: Path) -> None:
    with new_folder(out) as draft:
        write_class_list(draft, recognizer.labels)
        for example, name, content in _files(recognizer):
            place = draft.joinpath(*map(folder_name, filter(None, (example.label, example.group))))
            place.mkdir(parents=True, exist_ok=True)
            free_name(place, name).write_bytes(content)


def as_parquet(recognizer: Recognizer, out: Path) -> None:
    def row(example: Example, name: str, content: bytes) -> dict[str, object]:
        texts = {key: (text := getattr(example, key)) and encodable(text) for key in _TEXTS}
        return {"image": {"bytes": content, "path": name}, **texts, "box": example.box}

    rows = (row(*found) for found in _files(recognizer))
    with replacing(out) as draft, pq.ParquetWriter(draft, _SCHEMA) as writer:
        while batch := list(islice(rows, 100)):
            writer.write_table(pa.Table.from_pylist(batch, _SCHEMA))
