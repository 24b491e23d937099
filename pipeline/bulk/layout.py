"""The files and columns of a bulk prediction."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import PcocError
from pipeline.locations import Location

BULK_RECORD = "_pcoc.json"  # Parquet readers pass over names that start with an underscore.
DONE = "_SUCCESS"
ENCODER = b"pcoc.encoder"  # In a file's metadata: the signature of the model that made its embeddings.
WITHOUT_IMAGES = b"pcoc.samples_without_images"  # There too, since they have no row.
RANKING = pa.list_(pa.struct({"label": pa.string(), "probability": pa.float64()}))
PREDICTED = {
    "path": pa.string(),
    "row": pa.int64(),
    "label": pa.string(),
    "p_novel": pa.float64(),
    "nearest": pa.string(),
    "p_nearest": pa.float64(),
    "error": pa.string(),
}
FOR_COUNTING = {
    **dict.fromkeys(("id", "box", "sample", "date", "confirmed"), pa.string()),
    "volume": pa.float64(),
    "likeliest": RANKING,
    "unusual": pa.float64(),
}
FOR_VISITS = {
    "time": pa.string(),
    "frame": pa.int64(),
    **dict.fromkeys(("detected", "burst", "camera", "media_id"), pa.string()),
    "also_confirmed": pa.list_(pa.string()),
}
LIKELIEST = 8  # The classes that are kept of an image. A million images would not fit with all of them.
BULK_SCHEMA = pa.schema(
    {**dict.fromkeys(("path", "label", "error"), pa.string()), "p_novel": pa.float64(), **FOR_COUNTING, **FOR_VISITS}
)


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@contextmanager
def parquet_at(file: Location) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as opened:
            yield pq.ParquetFile(opened)
    except (pa.ArrowException, OSError) as error:
        raise PcocError(f"{file} is not readable Parquet: {error}") from None


def judged(table: pa.Table) -> pa.Table:
    """Its rows that are neither unreadable nor kept apart."""
    return table.filter(table["p_novel"].is_valid())


def is_bulk(source: Location) -> bool:
    return source.uri.lower().endswith(".parquet") if source.exists() else (source / BULK_RECORD).exists()
