"""Predicts on very many images with a pool of actors. Each piece becomes one file, so a second run does the rest."""

import os
from pathlib import Path
from typing import Any

import pyarrow.dataset
import pyarrow.parquet

from pipeline.bulk.layout import BULK_RECORD, BULK_SCHEMA, DONE, judged, part_name
from pipeline.bulk.pieces import Pieces
from pipeline.bulk.reading import stored_verdicts
from pipeline.bulk.writing import Bulk
from pipeline.console import progress, say
from pipeline.errors import PcocError
from pipeline.jobs.embedding import on_pool
from pipeline.jobs.settings import PredictBulk
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.settings import CalibrationSettings, RateSettings
from pipeline.locations import Location, digest, user_path
from pipeline.model.embedder import identity
from pipeline.recognizer.api import Recognizer
from pipeline.runs.folders import output_folder
from pipeline.schema import Stored, parse_stored, stored_json
from pipeline.sources.samples import without_images


class BulkRecord(Stored):
    """What a second run must share with the first."""

    images: str
    recogniser: str
    flags: dict[str, Any]


def _identity(predictor: Predictor) -> str:
    """Changes with anything that changes an answer."""
    knowledge = predictor.knowledge
    taught = sorted(example.key for example in knowledge.examples)
    classes = (knowledge.base_names, knowledge.classes.lineages, knowledge.classes.words, sorted(knowledge.patches))
    calibration = knowledge.calibration_in_use.model_dump()
    return digest(identity(knowledge.model), taught, classes, calibration, predictor.promise())


def _claim(out: Location, record: BulkRecord) -> set[str]:
    """Returns the names of the files that an earlier run left."""
    if out.exists():
        raise PcocError(f"{out} is a file, where a folder is needed. Choose another --out.")
    names = set(out.names())
    if BULK_RECORD in names:
        earlier = parse_stored(BulkRecord, (out / BULK_RECORD).read(), out / BULK_RECORD)
        if changed := [name for name in BulkRecord.model_fields if getattr(earlier, name) != getattr(record, name)]:
            raise PcocError(f"The {' and '.join(changed)} changed since {out} was begun. Choose another --out.")
    elif any(not name.startswith(".") for name in names):
        raise PcocError(f"{out} holds other files. Choose a new or empty folder as --out.")
    else:
        (out / BULK_RECORD).write(stored_json(record))
    return names


def _is_whole(part: Location) -> bool:
    """A machine that lost its power may leave an empty file."""
    try:
        with part.open() as file:
            return pyarrow.parquet.read_metadata(file).num_rows > 0
    except pyarrow.ArrowInvalid:
        return False


def _summarise(out: Location, predictor: Predictor) -> None:
    shift = predictor.shift()
    total = 0
    unreadable = 0
    known = 0
    new = 0
    for part in pyarrow.dataset.dataset(out.path, BULK_SCHEMA, "parquet", out.fs).get_fragments():
        rows = part.to_table(BULK_SCHEMA, ["label", "p_novel", "error", "sample", "unusual"], use_threads=False)
        read = judged(rows)
        total += len(rows)
        unreadable += len(rows) - rows["error"].null_count
        known += len(read) - read["label"].null_count
        new += read["label"].null_count
        shift.add(read["sample"].fill_null("").combine_chunks(), stored_verdicts(read))
    apart = total - known - new - unreadable
    others = f", {apart:,} with nothing to judge" if apart else ""
    say(f"{total:,} images: {known:,} known, {new:,} new, {unreadable:,} unreadable{others}.")
    shift.warn()
    say(f"Results: {out}")


def run(config: PredictBulk) -> None:
    out = Location.of(config.out if "://" in config.out else output_folder(config.out))
    predictor = Recognizer.load(config.recognizer, device="cpu").predictor(**config.given(RateSettings))
    knowledge = predictor.knowledge
    if not knowledge.labels:
        raise PcocError(f"{config.recognizer} knows no classes yet. Run `pcoc teach` first.")
    if config.false_alarms:
        predictor.check_promised()
    pieces = Pieces.of(Location.of(config.source), config, without=out)
    flags = config.model_dump(include={"embeddings", "top", "image_column"})
    flags |= knowledge.settings.model_dump(include=set(CalibrationSettings.model_fields))
    there = _claim(out, BulkRecord(images=pieces.fingerprint, recogniser=_identity(predictor), flags=flags))
    left = [
        number
        for number in range(pieces.count)
        if not (part_name(number) in there and _is_whole(out / part_name(number)))
    ]
    if left:
        if DONE in there:
            (out / DONE).delete()
        done = f", of which {pieces.count - len(left):,} are done" if len(left) < pieces.count else ""
        say(f"{pieces.images:,} images in {pieces.count:,} pieces{done}")
        if not config.no_ray:
            from pipeline.distributed.resources import check_nodes

            check_nodes({"pass a bucket or a shared disk as --out": out / BULK_RECORD}, "")
        empty = without_images(pieces.root, config) if os.path.isdir(user_path(config.source)) else {}
        empty.pop(Path(out.path).name, None)
        bulk = Bulk(knowledge, pieces, out, config.embeddings, config.top, empty)
        for _ in progress(on_pool(bulk.load, left, config, config), len(left), "Pieces:"):
            pass
    for name in (name for name in out.names() if name.startswith(".part-") and name.endswith(".draft")):
        (out / name).delete()
    (out / DONE).write(b"")
    _summarise(out, predictor)
