"""Reads what bulk prediction wrote, so that counting and discovery need not embed the images again."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from pipeline.bulk.layout import BULK_SCHEMA, DONE, ENCODER, WITHOUT_IMAGES, judged, parquet_at
from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.knowledge.examples import Example
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.results import JudgedAlone, Sorting
from pipeline.knowledge.state import Knowledge
from pipeline.knowledge.transductive import sort
from pipeline.knowledge.words import Vocabulary
from pipeline.locations import Location
from pipeline.model.runner import signature
from pipeline.sources.bursts import burst_names
from pipeline.sources.samples import sample_names

_AT_ONCE = 2**15  # Rows.
_OF_AN_IMAGE = ["path", "box", "id", "sample", "time", "frame", "detected", "burst", "camera", "confirmed"]


def _in_schema(table: pa.Table) -> pa.Table:
    """A file may lack columns, and has then only its best class, or its `top` ones."""
    names = table.column_names
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if table["row"].null_count < len(table):
        row = pc.binary_join_element_wise(table["path"], table["row"].cast(pa.string()), ", row ")
        columns["path"] = pc.coalesce(row, table["path"])
    if "likeliest" not in names:
        best = [table[name].combine_chunks() for name in ("nearest", "p_nearest")]
        single = pa.ListArray.from_arrays(
            np.arange(len(table) + 1), pa.StructArray.from_arrays(best, ["label", "probability"])
        )
        columns["likeliest"] = table["top"] if "top" in names else single
    return pa.table([columns.get(f.name, pa.nulls(len(table), f.type)).cast(f.type) for f in BULK_SCHEMA], BULK_SCHEMA)


def _files(source: Location) -> list[Location]:
    return [source] if source.exists() else [source / n for n in sorted(source.names()) if n.startswith("part-")]


def _batches(source: Location) -> Iterator[list[pa.Table]]:
    """Files that are alike, some at a time."""
    if not (source.exists() or (source / DONE).exists()):
        raise PcocError(f"The bulk prediction in {source} is not finished. Run its command again.")
    waiting: list[pa.Table] = []
    for file in _files(source):
        with parquet_at(file) as parquet:
            if not {"path", "row", "p_novel", "nearest", "p_nearest", "error"} <= {*parquet.schema_arrow.names}:
                raise PcocError(f"{file} is not a result of `pcoc predict-bulk`. Run that on it first.")
            table = parquet.read(use_threads=False)
        if waiting and (sum(map(len, waiting)) >= _AT_ONCE or not table.schema.equals(waiting[0].schema, True)):
            yield waiting
            waiting = []
        waiting.append(table)
    yield from filter(None, [waiting])


def read_bulk(source: Location, knowledge: Knowledge) -> Iterator[tuple[pa.Table, Tensor | None]]:
    """Rows in `BULK_SCHEMA`, and the features of the readable ones, if they are known to be from this model."""
    own = signature(knowledge.model, None).encode()
    for tables in _batches(source):
        table = pa.concat_tables(tables)
        features = None
        if "embedding" in table.column_names and (table.schema.metadata or {}).get(ENCODER) == own:
            values = np.concatenate([chunk.flatten().to_numpy() for chunk in table["embedding"].chunks])
            features = torch.from_numpy(values).view(-1, knowledge.model.config.width)
        yield _in_schema(table.select([n for n in table.column_names if n != "embedding"]).combine_chunks()), features


def samples_without_images(source: Location) -> dict[str, int]:
    """As `samples.without_images` found them in the predicted folder."""
    with _files(source)[-1].open() as file:
        return json.loads((pq.read_schema(file).metadata or {}).get(WITHOUT_IMAGES, "{}"))


def with_bursts(table: pa.Table, by_time: bool = True) -> pa.Table:
    """A piece cannot find the bursts of a folder, which may go on in the next one."""
    if not by_time:
        return table
    found = burst_names(*(table[name].combine_chunks() for name in ("path", "camera", "time")))
    return table.drop_columns(["burst", "camera"]).append_column("burst", pc.coalesce(table["burst"], found))


def stored_verdicts(table: pa.Table) -> JudgedAlone:
    """Of readable rows."""
    return JudgedAlone(table["label"].is_null().to_numpy(), table["unusual"].to_numpy())


def class_numbers(knowledge: Knowledge, column: pa.ChunkedArray, labels: dict[str, str]) -> np.ndarray:
    """Of the `labels` of a column's values: -1 where there is none, and K for one that is no class."""
    numbers = knowledge.numbers
    places = pc.index_in(column, pa.array(list(labels), pa.string())).fill_null(-1).to_numpy()
    return np.array([*(numbers.get(label, len(numbers)) for label in labels.values()), -1])[places]


def taught_as(knowledge: Knowledge, examples: Iterable[Example], ids: pa.ChunkedArray) -> np.ndarray:
    return class_numbers(knowledge, ids, {i: e.label for e in examples for i in (e.id, e.content or e.id)})


def discover_stored(
    predictor: Predictor, source: Location, coarseness: float, vocabulary: Vocabulary | None
) -> Sorting:
    knowledge = predictor.knowledge
    if predictor.inspects:
        raise PcocError("An inspection needs patches, which bulk prediction does not keep. Pass the images.")
    tables = []
    pieces = []
    unreadable = 0
    apart = 0
    for table, features in read_bulk(source, knowledge):
        if features is None:
            raise PcocError(
                f"{source} has no embeddings that are marked as this recogniser's model's. "
                "Run `pcoc predict-bulk --embeddings` with this recogniser first."
            )
        tables.append(judged(table).select(_OF_AN_IMAGE))
        pieces.append(features)
        unreadable += len(table) - table["error"].null_count
        apart += table["error"].null_count - len(features)
    if not sum(map(len, pieces)):
        raise PcocError(f"None of the images of {source} could be read.")
    if unreadable:
        warn(f"Left out {unreadable:,} files that could not be read. The column `error` in {source} says why.")
    if apart:
        warn(f"Left out {apart:,} rows of people, vehicles and frames with no box.")
    images = with_bursts(pa.concat_tables(tables))
    features = torch.cat(pieces)
    pieces.clear()
    taught = torch.from_numpy(taught_as(knowledge, knowledge.examples, images["id"]))
    found = sort(knowledge, features, coarseness, taught=taught)
    predictor.shift().add(sample_names(images["path"], images["sample"]), found.alone).warn()
    groups = vocabulary.named(found.groups, features.numpy()) if vocabulary else found.groups
    return replace(found, groups=groups, images=images.drop_columns("sample"))
