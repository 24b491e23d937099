"""Predicts one piece of a large source into one Parquet file, which is written whole or not at all."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.bulk.layout import (
    ENCODER,
    FOR_COUNTING,
    FOR_VISITS,
    LIKELIEST,
    PREDICTED,
    RANKING,
    WITHOUT_IMAGES,
    part_name,
)
from pipeline.bulk.pieces import PIECE, Pieces, Reader
from pipeline.console import encodable
from pipeline.images.decoding import UnreadableImage
from pipeline.inspection.predictor import predictor_for
from pipeline.knowledge.embedding import Results
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.state import Knowledge
from pipeline.locations import Location
from pipeline.model.embedder import Embedded, Embedder
from pipeline.model.runner import signature
from pipeline.model.settings import ComputeSettings
from pipeline.sources.items import NOTHING, Entry, Item, box_text
from pipeline.sources.samples import sample_of


def _of_item(item: Item, root: str) -> dict[str, Any]:
    facts = item.facts
    return {
        "path": encodable(item.name),
        "box": box_text(item.box) or None,
        "confirmed": item.label or None,
        "also_confirmed": facts.also or None,
        "sample": facts.sample or sample_of(item.name, root),
        **{name: getattr(facts, name) for name in ("date", "volume", "time", "frame", "detected", "burst", "camera")},
        "media_id": facts.media_id,
    }


def apart_record(entry: Entry, root: str) -> dict[str, Any]:
    """Of what is listed and not judged."""
    item = Item(str(entry.path), b"", entry.label or "", None, entry.facts)
    category = None if entry.facts.detected == NOTHING else entry.facts.detected
    return _of_item(item, root) | {"label": category, "error": entry.problem}


def bulk_records(predictor: Predictor, results: Results, root: str, top: int = 0) -> Iterator[dict[str, Any]]:
    """A row an image, readable or not. Folders below `root` are samples."""
    while batch := list(islice(results, PIECE)):
        predictions = iter(predictor.predict([found for _, found in batch if isinstance(found, Embedded)]))
        for item, found in batch:
            if isinstance(found, UnreadableImage):
                yield _of_item(item, root) | {"error": str(found)}
                continue
            answer = next(predictions)
            yield _of_item(item, root) | {
                "error": None,
                "id": predictor.knowledge.id_of(found),
                "embedding": found.features,
                "label": answer.label,
                "p_novel": answer.p_novel,
                "nearest": answer.nearest,
                "p_nearest": answer.p_nearest,
                "top": answer.ranking(top),
                "likeliest": answer.ranking(LIKELIEST),
                "unusual": None if math.isnan(answer.unusual) else answer.unusual,
                "taxon": answer.taxon,
                "p_defect": answer.p_defect,
                "defect_box": box_text(answer.defect_box),
            }


@dataclass(frozen=True)
class Bulk:
    knowledge: Knowledge
    pieces: Pieces
    out: Location
    embeddings: bool
    top: int
    without_images: dict[str, int]

    def load(self, settings: ComputeSettings) -> Callable[[int], int]:
        embedder = Embedder.serving(self.knowledge.model, settings)
        predictor = predictor_for(self.knowledge)
        return partial(self._write, embedder, predictor, Reader(self.pieces), self._schema(predictor))

    def _schema(self, predictor: Predictor) -> pa.Schema:
        columns = dict(PREDICTED)
        if self.top:
            columns["top"] = RANKING
        if self.embeddings:
            columns["embedding"] = pa.list_(pa.float32())
        columns |= FOR_COUNTING
        if self.knowledge.classes.lineages:
            columns["taxon"] = pa.string()
        if predictor.inspects:
            columns |= {"p_defect": pa.float64(), "defect_box": pa.string()}
        columns |= FOR_VISITS
        metadata = {ENCODER: signature(self.knowledge.model, None), WITHOUT_IMAGES: json.dumps(self.without_images)}
        return pa.schema(columns, metadata)

    def _write(self, embedder: Embedder, predictor: Predictor, reader: Reader, schema: pa.Schema, number: int) -> int:
        """Returns the number of rows written."""
        piece = reader.read(number)
        places = []

        def items() -> Iterator[Item]:
            for item, place in piece.images:
                places.append(place)
                yield item

        results = predictor.look(embedder, items(), quick=True, features=self.embeddings)
        found = list(bulk_records(predictor, results, self.pieces.root, self.top))
        rows = [{**row, "row": place} for row, place in zip(found, places, strict=True)]
        rows += [apart_record(entry, self.pieces.root) for entry in piece.apart]
        sink = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows, schema), sink)
        (self.out / part_name(number)).write(sink.getvalue())
        return len(rows)
