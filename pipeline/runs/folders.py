"""A job's identity: its folders, whether it is new or resumed, and its one MLflow run."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.guard import claim_folder, output_path
from pipeline.locations import Location, digest, home
from pipeline.model.network import Origin
from pipeline.runs import tracking
from pipeline.runs.settings import Job, storage_root
from pipeline.schema import Stored, parse_stored, stored_json
from pipeline.store.store import Store
from pipeline.store.summary import store_name, summary
from pipeline.tuning.settings import HEAD_VALUES

RECORD = "run.json"
CONFIG_FILE = "config.yaml"
_PLACES = {"out", "run_name", "storage"}
# These may change when a run is resumed. The data and the model are compared by content instead of by path.
_FREE = {
    "workers",
    "parallel",
    "autoscale",
    "max_failures",
    "no_ray",
    "threads",
    "device",
    "keep_freed_memory",
    "cache_gib",
}
_FREE |= {"checkpoint_seconds", "log_every", "chunk_size", "data", "init", "model", "images"}
_FREE |= {"head", "domains", "val_domains", "backbones", "strays", "unlabelled"}


class Record(Stored):
    job: str
    name: str
    run_id: str
    folder: str  # Of the checkpoints.
    settings: dict[str, Any]
    source_run: str | None = None  # The run whose model this one started from.
    finished: bool = False


@dataclass(frozen=True)
class Running:
    out: Path
    folder: Location  # Every node can reach it.
    tracker: tracking.Run


def output_folder(out: str) -> Path:
    path = output_path(out, "--out")
    if not path.is_absolute() and "working_dir_files" in os.getcwd():
        # A job submitted with --working-dir runs in a temporary copy, which would take the results with it.
        return home() / path
    return path.absolute()


def _refuse_changes(record: Record, job: str, settings: dict[str, Any], place: Any) -> None:
    if record.job != job:
        raise PcocError(f"{place} belongs to a {record.job} run. Choose another --out or --run-name.")
    # A setting that a later version added is not in the record, and does not count as changed.
    changed = [
        f"{key} ({old!r}, now {settings[key]!r})"
        for key, old in record.settings.items()
        if settings.get(key, old) != old
    ]
    if changed:
        further = " To train its model further, pass it as --init." if job.endswith("train") else ""
        raise PcocError(
            f"{place} holds a run with other settings: {', '.join(changed)}. "
            f"Choose another --out or --run-name.{further}"
        )


def _first_record(files: list[Location], job: str, settings: dict[str, Any]) -> Record | None:
    records = {file: parse_stored(Record, file.read(), file) for file in files if file.exists()}
    for file, record in records.items():
        _refuse_changes(record, job, settings, file.uri.removesuffix(f"/{RECORD}"))
    return next(iter(records.values()), None)


def earlier_record(config: Job) -> Record | None:
    """Of this run, if it has begun before."""
    files = [storage_root(config.storage) / "runs" / config.run_name / RECORD] if config.run_name else []
    files += [Location.of(output_folder(config.out) / RECORD)] if config.out else []
    return next((parse_stored(Record, file.read(), file) for file in files if file.exists()), None)


def earlier_model(config: Job) -> str | None:
    """The model that this run took by default when it began, which need not be the newest any more."""
    record = earlier_record(config)
    return record.source_run if record else None


@contextmanager
def job_run(
    job: str,
    config: Job,
    stores: Sequence[Store],
    inputs: dict[str, str],
    results: Sequence[str],
    source: Origin | None,
) -> Iterator[Running | None]:
    """Yields None if this run has finished before and the first of its `results`, the files it writes, is there.

    `inputs` has the fingerprint of the model that the job starts from, and `source` is that model's origin.
    """
    first, *others = (store.manifest.fingerprint for store in stores)
    inputs = {"data_fingerprint": digest(first, *others) if others else first, **inputs}
    name = config.run_name or f"{job}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    folder = storage_root(config.storage) / "runs" / name
    out = output_folder(config.out) if config.out else home() / "runs" / name
    everything = config.model_dump(mode="json", exclude=_PLACES)
    settings = {**{key: value for key, value in everything.items() if key not in _FREE}, **inputs}
    (home() / "locks").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(home() / "locks" / digest(out.resolve())).acquire(timeout=0)
    except Timeout:
        raise PcocError(f"Another job is writing to {out}. Wait for it, or choose another --out.") from None
    with lock:
        record = _first_record([folder / RECORD, Location.of(out / RECORD)], job, settings)
        if not (out / RECORD).exists():
            claim_folder(out, [CONFIG_FILE, *results])
        if record and record.finished and (out / results[0]).exists():
            say(f"This run is finished. Its results are in {out}.")
            yield None
            return
        out.mkdir(parents=True, exist_ok=True)
        tracker = record and tracking.Run.resume(record.run_id)
        if record:
            name = record.name
            folder = storage_root(config.storage) / "runs" / record.name
            if not (folder / RECORD).exists():  # If it is, the run may have moved there with its home.
                folder = Location(record.folder)
            say(f"Resuming the run {name}.")
        if not tracker:
            link = {"pcoc.source_run": source.run_id} if source else {}
            data = f"{len(stores)} domains" if others else store_name(stores[0])
            shown = config.run_name or f"{job} on {data}" + (f": {out.name}" if config.out else "")
            own = {"pcoc.job": job, "pcoc.name": config.run_name or out.name, **link}
            # A head's values are logged by the job, which knows the head that they are for.
            params = {key: value for key, value in config.in_force().items() if key not in {*_PLACES, *HEAD_VALUES}}
            tracker = tracking.Run.start(shown, params | inputs, own)
            for s in stores:
                tracker.log_dataset(store_name(s), s.manifest.fingerprint, s.location.uri, summary(s), job)
        record = Record(
            job=job,
            name=name,
            run_id=tracker.id,
            folder=folder.uri,
            settings=settings,
            source_run=source.run_id if source else None,
        )
        try:
            _save(record, out, folder)
            if not (out / CONFIG_FILE).exists():  # One that is there may have been edited since.
                Location.of(out / CONFIG_FILE).write(yaml.safe_dump(everything).encode())
            tracker.log_files([out / CONFIG_FILE])
            yield Running(out, folder, tracker)
            tracker.end("FINISHED")
        except BaseException as error:
            tracker.end("FAILED" if isinstance(error, Exception) else "KILLED")
            if not isinstance(error, Exception):
                say(f"\nStopped. To go on, repeat the command with --out {out}")
            raise
        _save(record.model_copy(update={"finished": True}), out, folder)
        view = tracking.where() if tracking.where().startswith("http") else "`pcoc ui`"
        say(f"Results: {out}\nMLflow run: {tracker.id} (open {view})")


def _save(record: Record, out: Path, folder: Location) -> None:
    for file in (folder / RECORD, Location.of(out / RECORD)):
        file.write(stored_json(record))
