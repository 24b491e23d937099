"""A store: Parquet shards of encoded images, grouped by class, and a manifest that is written last."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import PcocError
from pipeline.locations import Location
from pipeline.schema import Settings, Stored, parse_stored

MANIFEST = "manifest.json"
UNFINISHED = "_unfinished"  # Ingest's working folder.
SHARD_NAME = re.compile(r"(train|val|test)-\d{5,}-[0-9a-f]{8}\.parquet")
SCHEMA = pa.schema([("image", pa.binary()), ("label", pa.string()), ("source", pa.string())])


def is_store(location: Location) -> bool:
    """Some sources have a manifest.json of their own, but no shards named as ours are."""
    if not location.local:
        return True
    folder = Path(location.path)
    ours = (folder / UNFINISHED).is_dir() or any(SHARD_NAME.fullmatch(f.name) for f in folder.glob("*.parquet"))
    return ours or ((folder / MANIFEST).is_file() and b'"fingerprint"' in (folder / MANIFEST).read_bytes())


class Shard(Settings):
    file: str
    rows: int
    size: int


class SplitRecord(Settings):
    """The shards hold the classes' images one class after another, in this order."""

    classes: dict[str, int] = {}
    shards: list[Shard] = []


class Manifest(Stored):
    fingerprint: str  # Of the images, labels and splits.
    source_signature: str  # Of the source's file names, sizes and times, and of the ingest settings.
    max_side: int
    median_side: int
    row_group: int
    splits: dict[str, SplitRecord]
    notes: list[str] = []


@dataclass(frozen=True)
class ClassRows:
    """Class k owns rows starts[k] to starts[k] + counts[k]. With an `order`, those are places in it."""

    names: list[str]
    starts: np.ndarray
    counts: np.ndarray
    order: np.ndarray | None = None

    @classmethod
    def labelled(cls, labels: np.ndarray) -> "ClassRows":
        """Of rows in any order, from each one's number of a class, or -1."""
        rows = np.flatnonzero(labels >= 0)
        numbers, counts = np.unique(labels[rows], return_counts=True)
        return replace(cls.packed(list(map(str, numbers)), counts), order=rows[labels[rows].argsort(stable=True)])

    @classmethod
    def packed(cls, names: list[str], counts: np.ndarray) -> "ClassRows":
        return cls(names, np.cumsum(counts) - counts, counts)

    def __len__(self) -> int:
        return len(self.names)

    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.counts)

    def rows(self) -> np.ndarray:
        return self.at(np.arange(self.counts.sum()) + (self.starts - self.compact().starts)[self.labels()])

    def at(self, places: np.ndarray) -> np.ndarray:
        return places if self.order is None else self.order[places]

    def compact(self) -> "ClassRows":
        """The same classes, in an array that holds `rows()` alone."""
        return ClassRows.packed(self.names, self.counts)

    def first(self, limit: int | None) -> "ClassRows":
        return self if limit is None else replace(self, counts=np.minimum(self.counts, limit))

    def select(self, indices: np.ndarray) -> "ClassRows":
        return ClassRows([self.names[k] for k in indices], self.starts[indices], self.counts[indices], self.order)

    def without_last(self, held: int) -> "ClassRows":
        if held and self.counts.min() < held + 2:
            k = self.counts.argmin()
            raise PcocError(
                f"--hold-out {held} leaves too little of class {self.names[k]!r}, which has "
                f"{self.counts[k]} images. Lower it."
            )
        return replace(self, counts=self.counts - held)

    def held_out(self, held: int, split: str) -> "ClassRows":
        """The last `held` images of each class: their first half validates and their second half tests."""
        half = held // 2
        skip, count = (0, half) if split == "val" else (half, held - half)
        return replace(self, starts=self.starts + self.counts - held + skip, counts=np.full(len(self), count))


@dataclass(frozen=True)
class Store:
    location: Location
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> "Store":
        file = location / MANIFEST
        if not file.exists():
            if UNFINISHED in location.names():
                raise PcocError(f"The ingest into {location} did not finish. Run it again.")
            raise PcocError(f"{location} is not a store: there is no {file}.")
        return cls(location, parse_stored(Manifest, file.read(), file))

    def classes(self, split: str) -> ClassRows:
        counts = self.manifest.splits[split].classes
        return ClassRows.packed(list(counts), np.array(list(counts.values()), dtype=np.int64))

    def check(self, *splits: str) -> None:
        for shard in (shard for split in splits for shard in self.manifest.splits[split].shards):
            size = (self.location / shard.file).size()
            if size != shard.size:
                state = "missing" if size is None else f"damaged: it has {size:,} bytes, not {shard.size:,}"
                raise PcocError(f"The shard {self.location / shard.file} is {state}. {_REMEDY}")

    @cached_property
    def _ends(self) -> dict[str, np.ndarray]:
        return {name: np.cumsum([s.rows for s in split.shards]) for name, split in self.manifest.splits.items()}

    def read(self, split: str, rows: np.ndarray, column: str = "image") -> Iterator[tuple[int, bytes]]:
        """Yields (position in `rows`, value), reading only the row groups that hold them."""
        owners = np.searchsorted(self._ends[split], rows, side="right")
        for owner in np.unique(owners):
            shard = self.manifest.splits[split].shards[owner]
            positions = np.flatnonzero(owners == owner)
            within = rows[positions] - (self._ends[split][owner] - shard.rows)
            groups, offsets = np.divmod(within, self.manifest.row_group)
            try:
                with (self.location / shard.file).open() as file:
                    parquet = pq.ParquetFile(file, page_checksum_verification=True)
                    for group in np.unique(groups):
                        values = parquet.read_row_group(group, [column], use_threads=False).column(0)
                        for i in np.flatnonzero(groups == group):
                            yield positions[i], values[offsets[i]].as_py()
            except (pa.ArrowException, OSError) as error:
                cause = str(error).splitlines()[0]
                raise PcocError(f"Cannot read the shard {self.location / shard.file} ({cause}). {_REMEDY}") from None


_REMEDY = "Restore it, or ingest the source again with --overwrite."
