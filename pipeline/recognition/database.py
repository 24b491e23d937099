"""`taught.sqlite`: a recogniser's examples, a row each, and the rest of what it knows in one more row."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from pipeline.errors import PcocError
from pipeline.heads.metric import Metric, Scatter, Unlabelled
from pipeline.model.network import Model
from pipeline.model.settings import FinetuneSettings
from pipeline.recognition.classifier import Calibration, Fitted
from pipeline.recognition.examples import Example, Examples
from pipeline.recognition.knowledge import Finetuned, Knowledge
from pipeline.recognition.settings import CalibrationSettings
from pipeline.schema import Settings

# Labels, groups and sources are JSON, which can hold any name that a file can have.
TABLES = """
create table state (id text, revision integer, record text, tensors blob);
create table examples (role text, label text, id text, grp text, source text, features blob, unique (id, role, label));
create table thumbnails (id text primary key, jpeg blob);
"""
_ROLES = ("examples", "separate")
Version = tuple[str, int]  # A recogniser's id, and how often it has been written.


class _Record(Settings):
    base: dict[str, int]
    settings: CalibrationSettings
    fitted: Fitted | None
    on_sphere: bool
    finetune: FinetuneSettings | None
    unlabelled: float | None  # How many residuals its scatter counts as.


@contextmanager
def opened(file: Path) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    if not file.is_file():
        raise PcocError(f"{file} is missing. Copy the whole folder again.")
    try:
        with closing(sqlite3.connect(file, timeout=60)) as database, database:
            database.execute("begin")
            pages, size = (database.execute(f"pragma {name}").fetchone()[0] for name in ("page_count", "page_size"))
            if not pages or file.stat().st_size < pages * size:
                raise PcocError(f"{file} is truncated or damaged. Copy it again.")
            yield database
    except sqlite3.OperationalError:  # A full disk, say, which says nothing against the file.
        raise
    except sqlite3.DatabaseError:
        raise PcocError(f"{file} is truncated or damaged. Copy it again.") from None


def version(database: sqlite3.Connection) -> Version:
    return database.execute("select id, revision from state").fetchone()


def thumbnail(database: sqlite3.Connection, image: str) -> bytes | None:
    return (database.execute("select jpeg from thumbnails where id = ?", [image]).fetchone() or [None])[0]


def _examples(database: sqlite3.Connection, role: str) -> Examples:
    rows = database.execute(
        "select label, id, features, grp, source from examples where role = ? order by rowid", [role]
    )
    return Examples.of(
        Example(json.loads(label), image, np.frombuffer(features, "<f4"), json.loads(group), json.loads(source))
        for label, image, features, group, source in rows
    )


def read(database: sqlite3.Connection, model: Model) -> Knowledge:
    text, blob = database.execute("select record, tensors from state").fetchone()
    record, t = _Record.model_validate(json.loads(text)), safetensors.torch.load(blob)
    return Knowledge(
        model=model,
        base=record.base,
        examples=_examples(database, "examples"),
        separate=_examples(database, "separate"),
        unlabelled=None
        if record.unlabelled is None
        else Unlabelled(t["mean"], Scatter(t["factor"], record.unlabelled)),
        finetuned=Finetuned.of(model, t, record.finetune) if record.finetune else None,
        settings=record.settings,
        calibration=Calibration(Metric(t["centre"], t["axes"], t["gains"], record.on_sphere), record.fitted)
        if record.fitted
        else None,
    )


def write(
    database: sqlite3.Connection,
    stored: Knowledge,
    now: Knowledge,
    new_version: Version,
    thumbnail_of: Callable[[Example], bytes | None],
) -> None:
    """Turns a database that holds `stored` into one that holds `now`. Only the examples that differ are written."""
    for role in _ROLES:
        removed, changed = getattr(now, role).changes_since(getattr(stored, role))
        gone = [(image, role, json.dumps(label)) for label, image in removed]
        database.executemany("delete from examples where id = ? and role = ? and label = ?", gone)
        database.executemany(
            "insert into examples values (?, ?, ?, ?, ?, ?) "
            "on conflict do update set grp = excluded.grp, source = excluded.source",
            (
                (
                    role,
                    json.dumps(e.label),
                    e.id,
                    json.dumps(e.group),
                    json.dumps(e.source),
                    e.features.astype("<f4").tobytes(),
                )
                for e in changed
            ),
        )
        database.executemany(
            "replace into thumbnails values (?, ?)", ((e.id, j) for e in changed if (j := thumbnail_of(e)))
        )
        unused = "delete from thumbnails where id = :id and not exists (select 1 from examples where id = :id)"
        database.executemany(unused, [{"id": image} for _, image in removed])
    tensors: dict[str, torch.Tensor] = dict(now.finetuned.output.state_dict()) if now.finetuned else {}
    if metric := now.calibration and now.calibration.metric:
        tensors |= {"centre": metric.centre, "axes": metric.axes, "gains": metric.gains}
    if now.unlabelled:
        tensors |= {"mean": now.unlabelled.mean, "factor": now.unlabelled.scatter.factor}
    record = _Record(
        base=now.base,
        settings=now.settings,
        fitted=now.calibration.fitted if now.calibration else None,
        on_sphere=bool(metric and metric.on_sphere),
        finetune=now.finetuned.settings if now.finetuned else None,
        unlabelled=now.unlabelled.scatter.count if now.unlabelled else None,
    )
    blob = safetensors.torch.save(
        {name: value.clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    )
    database.execute("delete from state")
    database.execute("insert into state values (?, ?, ?, ?)", [*new_version, json.dumps(record.model_dump()), blob])
