"""Turns a source into a store, in two passes whose tasks each hold a bounded number of bytes.

The labels alone decide every image's place. The first pass reads each part of the source once, checks
its images and writes them in runs sorted by place. The second joins each shard from one slice of each run.
"""

import hashlib
import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.console import encodable, some
from pipeline.errors import PcocError
from pipeline.images.decoding import Cut, UnreadableImage, decode, encode, for_store
from pipeline.locations import Location
from pipeline.schema import stored_json
from pipeline.sources.items import Part, Source
from pipeline.sources.settings import SPLITS, SourceSettings
from pipeline.store.splits import assign_splits
from pipeline.store.store import MANIFEST, SCHEMA, SHARD_NAME, UNFINISHED, Manifest, Shard, SplitRecord, Store

Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""Like `map`: results in order, from this process or from Ray Data."""

REPORT = "report.json"
RUN_BYTES = SHARD_BYTES = 2**26
SHARD_ROWS = 4096
ROW_GROUP = 16  # Small, because an episode wants only a few images of each class.
_RECORD = np.dtype(
    [
        ("place", "i8"),
        ("part", "i4"),
        ("run", "i4"),
        ("offset", "i8"),
        ("size", "i8"),
        ("side", "i4"),
        ("hash", "S16"),
    ]
)


@dataclass(frozen=True)
class _Plan:
    classes: list[tuple[str, str]]  # (split, name), in the store's order.
    places: list[np.ndarray]  # For each part, each image's position in the store; -1 without a label.
    labels: np.ndarray  # The class at each position.
    notes: list[str]


def _plan(parts: list[Part], settings: SourceSettings) -> _Plan:
    found: dict[str, set[str | None]] = defaultdict(set)
    for part in parts:
        for label in set(part.labels):
            if label is not None:
                found[label].add(part.split)
    assigned, notes = assign_splits(found, settings)
    classes = sorted(((split, name) for name, split in assigned.items()), key=lambda c: (SPLITS.index(c[0]), c[1]))
    numbers: dict[str | None, int] = {None: -1, **{name: k for k, (_, name) in enumerate(classes)}}
    labels = np.array([numbers[label] for part in parts for label in part.labels], dtype=np.int64)
    # Shuffled within a class, so that its first or last images are a fair sample of it.
    order = np.lexsort((np.random.default_rng(0).random(len(labels)), labels))[(labels < 0).sum() :]
    places = np.full(len(labels), -1)
    places[order] = np.arange(len(order))
    if len(order) < len(labels):
        notes.append(f"Left out {len(labels) - len(order):,} images that have no label.")
    return _Plan(classes, np.split(places, np.cumsum([len(p.labels) for p in parts])[:-1]), labels[order], notes)


def _write_runs(work: Location, settings: SourceSettings, job: Any) -> tuple[np.ndarray, list[str], Counter[str]]:
    number, read, places = job
    records: list[tuple[Any, ...]] = []
    pending: list[tuple[int, bytes, int, bytes]] = []
    losses: Counter[str] = Counter()
    unreadable = []
    held = 0
    run = 0

    def flush() -> None:
        pending.sort()
        offset = 0
        for place, entry, side, content_hash in pending:
            records.append((place, number, run, offset, len(entry), side, content_hash))
            offset += len(entry)
        (work / f"{number}-{run}").write(b"".join(entry for _, entry, _, _ in pending))
        pending.clear()

    for place, (name, content) in zip(places, read(), strict=True):
        if place < 0:
            continue
        try:
            if isinstance(content, UnreadableImage):
                raise content
            content = encode(decode(content)) if isinstance(content, Cut) else bytes(content)
            image, side, lost = for_store(content, settings.max_side, settings.bgr)
        except UnreadableImage as error:
            unreadable.append(f"{name}: {error}")
            continue
        losses.update(lost)
        entry = json.dumps(name).encode() + b"\n" + image
        pending.append((place, entry, side, hashlib.sha256(image).digest()[:16]))
        held += len(entry)
        if held > RUN_BYTES:
            flush()
            held = 0
            run = run + 1
    flush()
    return np.array(records, _RECORD), unreadable, losses


def _write_shard(store: Location, work: Location, job: Any) -> Shard:
    file, records, labels = job
    entries = [b""] * len(records)
    runs = defaultdict(list)
    for i, key in enumerate(records[["part", "run"]].tolist()):
        runs[key].append(i)
    offsets = records["offset"].tolist()
    sizes = records["size"].tolist()
    for (part, run), members in runs.items():
        start = offsets[members[0]]
        with (work / f"{part}-{run}").open() as source:
            block = source.read_at(offsets[members[-1]] + sizes[members[-1]] - start, start)
        for i in members:
            entries[i] = block[offsets[i] - start : offsets[i] - start + sizes[i]]
    names, images = zip(*(entry.split(b"\n", 1) for entry in entries), strict=True)
    sources = [json.loads(name).encode(errors="backslashreplace") for name in names]
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table([images, labels, sources], schema=SCHEMA),
        sink,
        row_group_size=ROW_GROUP,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    content = sink.getvalue()
    (store / file).write(content)
    return Shard(file=file, rows=len(records), size=content.size)


def _cuts(sizes: np.ndarray) -> Iterable[slice]:
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        stop = min(start + SHARD_ROWS, int(np.searchsorted(ends, ends[start] + SHARD_BYTES, side="right")))
        yield slice(start, stop)
        start = stop


def _twins(store: Store, hashes: np.ndarray, labels: np.ndarray, classes: list[tuple[str, str]]) -> list[list[str]]:
    """Groups of identical images that sit in more than one class."""
    order = np.lexsort((labels, hashes))
    clash = (hashes[order][1:] == hashes[order][:-1]) & (np.diff(labels[order]) != 0)
    involved = np.flatnonzero(np.isin(hashes, hashes[order][1:][clash]))
    groups = defaultdict(list)
    start = 0
    for split in SPLITS:
        stop = start + int(store.classes(split).counts.sum())
        rows = involved[(involved >= start) & (involved < stop)]
        for position, source in store.read(split, rows - start, "source"):
            groups[hashes[rows[position]]].append(f"{source!s} ({split}, {classes[labels[rows[position]]][1]})")
        start = stop
    return list(groups.values())


def ingest(source: Source, target: Location, settings: SourceSettings, mapper: Mapper = map) -> Store:
    """Writes the store. One that is already there stays whole until the new manifest replaces its own."""
    signature = source.signature(settings)
    parts = source.parts()
    plan = _plan(parts, settings)
    if not len(plan.labels):
        raise PcocError(f"{source.name} holds no labelled images.")
    attempt = uuid.uuid4().hex[:8]
    work = target / UNFINISHED / attempt
    (work / "started").write(b"")

    jobs = [(i, part.read, places) for i, (part, places) in enumerate(zip(parts, plan.places, strict=True))]
    results = list(mapper(partial(_write_runs, work, settings), jobs))
    unreadable = [line for _, lines, _ in results for line in lines]
    records = np.concatenate([found for found, _, _ in results])
    if not len(records):
        (target / UNFINISHED).delete()
        raise PcocError(f"None of the images in {source.name} can be read: {some(unreadable, 3)}.")
    records = records[records["place"].argsort()]
    labels = plan.labels[records["place"]]

    names = np.array([name for _, name in plan.classes], dtype=object)
    in_split = np.array([split for split, _ in plan.classes])
    counts = np.bincount(labels, minlength=len(names))
    shard_jobs = []
    for split in SPLITS:
        rows = np.flatnonzero((in_split == split)[labels])
        for i, cut in enumerate(_cuts(records["size"][rows])):
            shard_jobs.append((f"{split}-{i:05}-{attempt}.parquet", records[rows[cut]], names[labels[rows[cut]]]))
    shards = list(mapper(partial(_write_shard, target, work), shard_jobs))
    splits = {
        split: SplitRecord(
            classes={names[k]: int(counts[k]) for k in np.flatnonzero((in_split == split) & (counts > 0))},
            shards=[shard for shard in shards if shard.file.startswith(split)],
        )
        for split in SPLITS
    }
    contents = json.dumps([split.classes for split in splits.values()]).encode() + records["hash"].tobytes()
    manifest = Manifest(
        fingerprint=hashlib.sha256(contents).hexdigest()[:16],
        source_signature=signature,
        max_side=settings.max_side,
        median_side=int(np.median(records["side"])),
        row_group=ROW_GROUP,
        splits=splits,
    )
    twins = _twins(Store(target, manifest), records["hash"], labels, plan.classes)
    losses = [f"{loss}: {count:,} images." for loss, count in sum((r[2] for r in results), Counter[str]()).items()]
    notes = source.notes + plan.notes + losses + _findings(unreadable, source.skipped, twins)
    manifest = manifest.model_copy(update={"notes": notes})
    report = {"unreadable": unreadable, "skipped": source.skipped, "identical": twins}
    _publish(target, manifest, report)
    return Store(target, manifest)


def _findings(unreadable: list[str], skipped: list[str], twins: list[list[str]]) -> list[str]:
    kinds = {
        "Unreadable files, left out": unreadable,
        "Other files, left out": skipped,
        "Identical images in more than one class or split, all kept": [" = ".join(g[:3]) for g in twins],
    }
    notes = [f"{kind}: {len(found):,} ({some(found, 2)}). See {REPORT}." for kind, found in kinds.items() if found]
    return [encodable(note) for note in notes]


def _publish(target: Location, manifest: Manifest, report: dict[str, Any]) -> None:
    (target / REPORT).write(json.dumps(report, indent=1).encode())
    (target / MANIFEST).write(stored_json(manifest))
    current = {shard.file for split in manifest.splits.values() for shard in split.shards}
    for name in target.names():
        if name == UNFINISHED or (SHARD_NAME.fullmatch(name) and name not in current):
            (target / name).delete()
