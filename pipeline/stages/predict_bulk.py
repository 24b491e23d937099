"""Predicts on very many images with a pool of actors. Each piece becomes one file, so a second run does the rest."""

import os
from pathlib import Path
from typing import Any

import pyarrow.dataset
import pyarrow.parquet

from pipeline.console import progress, say
from pipeline.counting.samples import without_images
from pipeline.data.pieces import Pieces
from pipeline.errors import PcocError
from pipeline.model.embedder import signature
from pipeline.model.files import weights_digest
from pipeline.recognition import stored
from pipeline.recognition.bulk import DONE, RECORD, Bulk, part_name
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.promise import check_promised
from pipeline.recognition.settings import InferenceSettings
from pipeline.recognition.shift import Shift
from pipeline.runs.embedding import on_pool
from pipeline.runs.folders import output_folder
from pipeline.runs.recognizers import open_recognizer
from pipeline.schema import Stored, parse_stored, stored_json
from pipeline.stages.settings import PredictBulk
from pipeline.storage import Location, digest, user_path


class Record(Stored):
    """What a second run must share with the first."""

    images: str
    recogniser: str
    flags: dict[str, Any]


def _identity(knowledge: Knowledge) -> str:
    taught, fitted = sorted(example.key for example in knowledge.examples), knowledge.classifier.calibration.fitted
    numbers = fitted.model_dump(exclude={"typical_new"} if fitted.typical_new is None else None)
    if not fitted.classes:  # As before format 4, so that a run that was begun then goes on.
        del numbers["classes"], numbers["known"]["labels"], numbers["known"]["nearest"]
    head = [] if fitted.head else [weights_digest(knowledge.calibration_in_use.served or knowledge.model.served)]
    extras = [knowledge.classes.lineages, knowledge.inspector and knowledge.threshold.value]
    head += [repr(extras)] * any(extras)
    return digest(signature(knowledge.model, None), taught, knowledge.base_names, numbers, *head)


def _claim(out: Location, record: Record) -> set[str]:
    """Returns the names of the files that an earlier run left."""
    if out.exists():
        raise PcocError(f"{out} is a file, where a folder is needed. Choose another --out.")
    names = set(out.names())
    if RECORD in names:
        earlier = parse_stored(Record, (out / RECORD).read(), out / RECORD)
        if changed := [name for name in Record.model_fields if getattr(earlier, name) != getattr(record, name)]:
            raise PcocError(f"The {' and '.join(changed)} changed since {out} was begun. Choose another --out.")
    elif any(not name.startswith(".") for name in names):
        raise PcocError(f"{out} holds other files. Choose a new or empty folder as --out.")
    else:
        (out / RECORD).write(stored_json(record))
    return names


def _is_whole(part: Location) -> bool:
    """A machine that lost its power may leave an empty file."""
    try:
        with part.open() as file:
            return pyarrow.parquet.read_metadata(file).num_rows > 0
    except pyarrow.ArrowInvalid:
        return False


def _summarise(out: Location, knowledge: Knowledge) -> None:
    shift, total, unreadable, new = Shift(knowledge), 0, 0, 0
    for part in pyarrow.dataset.dataset(out.path, stored.SCHEMA, "parquet", out.fs).get_fragments():
        rows = part.to_table(stored.SCHEMA, ["label", "error", "sample", "unusual"], use_threads=False)
        read = rows.filter(rows["error"].is_null())
        total += len(rows)
        unreadable += len(rows) - len(read)
        new += read["label"].null_count
        shift.add(read["sample"].fill_null("").combine_chunks(), *stored.verdicts(read))
    say(f"{total:,} images: {total - unreadable - new:,} known, {new:,} new, {unreadable:,} unreadable.")
    shift.warn()
    say(f"Results: {out}")


def run(config: PredictBulk) -> None:
    out = Location.of(config.out if "://" in config.out else output_folder(config.out))
    knowledge = open_recognizer(config.recognizer, InferenceSettings(device="cpu")).knowledge
    knowledge = knowledge.with_settings(false_alarms=config.false_alarms, novel_rate=config.novel_rate)
    if not knowledge.labels:
        raise PcocError(f"{config.recognizer} knows no classes yet. Run `pcoc teach` first.")
    check_promised(knowledge, config.false_alarms)
    pieces = Pieces.of(Location.of(config.source), config, without=out)
    flags = {**config.model_dump(include={"embeddings", "top", "image_column"})}
    flags |= knowledge.settings.model_dump(include={"false_alarms", "novel_rate", "groups", "calibrate_on"})
    there = _claim(out, Record(images=pieces.fingerprint, recogniser=_identity(knowledge), flags=flags))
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

            check_nodes({"pass a bucket or a shared disk as --out": out / RECORD}, "")
        empty = without_images(pieces.root, config) if os.path.isdir(user_path(config.source)) else {}
        empty.pop(Path(out.path).name, None)
        bulk = Bulk(knowledge, pieces, out, config.embeddings, config.top, empty)
        for _ in progress(on_pool(bulk.load, left, config, config), len(left), "Pieces:"):
            pass
    for name in (name for name in out.names() if name.startswith(".part-") and name.endswith(".draft")):
        (out / name).delete()
    (out / DONE).write(b"")
    _summarise(out, knowledge)
