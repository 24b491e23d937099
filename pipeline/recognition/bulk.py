"""Predicts one piece of a large source into one Parquet file, which is written whole or not at all."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.counting.estimates import LIKELIEST
from pipeline.counting.samples import sample_of
from pipeline.data.images import UnreadableImage
from pipeline.data.listing import Listed
from pipeline.data.pieces import PIECE, Pieces, Reader
from pipeline.data.sources.parts import box_text
from pipeline.model.embedder import Embedded, Embedder, signature
from pipeline.model.settings import ComputeSettings
from pipeline.recognition import answers, looking, reading
from pipeline.recognition.export.rows import Row
from pipeline.recognition.knowledge import Knowledge
from pipeline.storage import Location

RECORD, DONE = "_pcoc.json", "_SUCCESS"  # Parquet readers pass over names that start with an underscore.
ENCODER = b"pcoc.encoder"  # In a file's metadata: the signature of the model that made its embeddings.
WITHOUT_IMAGES = b"pcoc.samples_without_images"  # There too, since they have no row.
RANKING = pa.list_(pa.struct({"label": pa.string(), "probability": pa.float64()}))
_FIRST = {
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


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


def records(
    knowledge: Knowledge, results: Iterable[tuple[Listed, Embedded | UnreadableImage]], root: str, top: int = 0
) -> Iterator[dict[str, Any]]:
    """A row an image, readable or not. Folders below `root` are samples."""
    remaining = iter(results)
    while batch := list(islice(remaining, PIECE)):
        found = zip(*answers.predict(knowledge, [one for _, one in batch if isinstance(one, Embedded)]), strict=True)
        for image, one in batch:
            path, facts = image.name.encode(errors="backslashreplace").decode(), image.facts
            row = {"path": path, "box": box_text(image.box) or None, "confirmed": image.label or None}
            known = {"sample": facts.sample or sample_of(image.name, root), "date": facts.date, "volume": facts.volume}
            if isinstance(one, UnreadableImage):
                yield {**row, **known, "error": str(one)}
                continue
            answer, unusual = next(found)
            likeliest = [{"label": label, "probability": p} for label, p in answer.top(LIKELIEST)]
            own = {"id": knowledge.examples.id_of(one), "likeliest": likeliest, "embedding": one.features}
            yield {**row, **known, **own, **Row(path, answer, top=top).fields(), "unusual": unusual, "error": None}


@dataclass(frozen=True)
class Bulk:
    knowledge: Knowledge
    pieces: Pieces
    out: Location
    embeddings: bool
    top: int
    without_images: dict[str, int]

    def load(self, settings: ComputeSettings) -> Callable[[int], int]:
        return partial(
            self._write, Embedder.serving(self.knowledge.model, settings), Reader(self.pieces), self._schema()
        )

    def _schema(self) -> pa.Schema:
        columns = _FIRST | ({"top": RANKING} if self.top else {})
        columns |= ({"embedding": pa.list_(pa.float32())} if self.embeddings else {}) | FOR_COUNTING
        columns |= {"taxon": pa.string()} if self.knowledge.classes.lineages else {}
        columns |= {"p_defect": pa.float64(), "defect_box": pa.string()} if self.knowledge.inspector else {}
        metadata = {ENCODER: signature(self.knowledge.model, None), WITHOUT_IMAGES: json.dumps(self.without_images)}
        return pa.schema(columns, metadata)

    def _write(self, embedder: Embedder, reader: Reader, schema: pa.Schema, number: int) -> int:
        """Returns the number of rows written."""
        places, knowledge = [], self.knowledge

        def images() -> Iterator[Listed]:
            for image, place in reader.read(number):
                places.append(place)
                yield image

        results = looking.looked(embedder, reading.embed(embedder, images(), knowledge, quick=True), knowledge)
        found = list(records(knowledge, results, self.pieces.root, self.top))
        rows, sink = [{**row, "row": place} for row, place in zip(found, places, strict=True)], pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows, schema), sink)
        (self.out / part_name(number)).write(sink.getvalue())
        return len(rows)
