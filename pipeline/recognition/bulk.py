"""Predicts one piece of a large source into one Parquet file, which is written whole or not at all."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.data.images import UnreadableImage
from pipeline.data.pieces import Pieces
from pipeline.model.embedder import Embedded, Embedder, stacked
from pipeline.model.settings import ComputeSettings
from pipeline.recognition.answers import predictions
from pipeline.recognition.classifier import Classifier
from pipeline.recognition.export.rows import Row
from pipeline.storage import Location

_COLUMNS = {
    "path": pa.string(),
    "row": pa.int64(),
    "label": pa.string(),
    "p_novel": pa.float64(),
    "nearest": pa.string(),
    "p_nearest": pa.float64(),
    "error": pa.string(),
}


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@dataclass(frozen=True)
class Bulk:
    classifier: Classifier
    pieces: Pieces
    out: Location
    embeddings: bool
    top: int

    def load(self, settings: ComputeSettings) -> Callable[[int], int]:
        return partial(self._write, Embedder.serving(self.classifier.model, settings))

    def _schema(self) -> pa.Schema:
        top = {"top": pa.list_(pa.struct({"label": pa.string(), "probability": pa.float64()}))} if self.top else {}
        return pa.schema({**_COLUMNS, **top, **({"embedding": pa.list_(pa.float32())} if self.embeddings else {})})

    def _write(self, embedder: Embedder, number: int) -> int:
        """Returns the number of rows written."""
        rows: list[dict[str, Any]] = []

        def contents() -> Iterator[bytes | UnreadableImage]:
            for found in self.pieces.read(number):
                rows.append({"path": found.file.encode(errors="backslashreplace").decode(), "row": found.row})
                yield found.content

        results = list(embedder.pictures(contents(), quick=True))
        read = [(row, found) for row, found in zip(rows, results, strict=True) if isinstance(found, Embedded)]
        for row, found in zip(rows, results, strict=True):
            row["error"] = str(found) if isinstance(found, UnreadableImage) else None
        if read:
            verdicts = self.classifier.classify(stacked([found for _, found in read]))
            for (row, found), one in zip(read, predictions(self.classifier.labels, verdicts), strict=True):
                row.update(Row(row["path"], one, top=self.top).fields(), embedding=found.features)
        sink = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows, self._schema()), sink)
        (self.out / part_name(number)).write(sink.getvalue())
        return len(rows)
