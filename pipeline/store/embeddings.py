"""Ready-made embeddings and their labels, from a Parquet file or a recogniser, which jobs read as a store."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.console import say, warn
from pipeline.errors import PcocError
from pipeline.locations import Location
from pipeline.sources.files import PARQUET_SUFFIXES
from pipeline.sources.items import split_named
from pipeline.sources.parquet import USUAL_IMAGE_COLUMNS, opened_parquet, read_labels
from pipeline.sources.settings import SPLITS, SourceSettings
from pipeline.store.splits import assign_splits
from pipeline.store.store import Manifest, SplitRecord, Store

COLUMNS = ("embedding", "embeddings", "features")
MAX_BYTES = 2**31


def _names(schema: pa.Schema) -> dict[str, str]:
    return {name.strip().casefold(): name for name in schema.names}


def holds_embeddings(file: Path) -> bool:
    """A file that has images too is read as images."""
    if not (file.is_file() and file.suffix.lower() in PARQUET_SUFFIXES):
        return False
    with opened_parquet(file) as parquet:
        names = _names(parquet.schema_arrow).keys()
    return bool(names & set(COLUMNS)) and not names & set(USUAL_IMAGE_COLUMNS)


def _matrix(file: Path, column: pa.ChunkedArray) -> np.ndarray:
    try:
        lengths = pc.unique(pc.list_value_length(column)).to_pylist()
        values = pc.list_flatten(column).cast(pa.float32(), safe=False).to_numpy()
    except pa.ArrowException:
        raise PcocError(f"Each embedding in {file} must be a list of numbers, not {column.type}.") from None
    if len(lengths) != 1 or not lengths[0] or not np.isfinite(values).all():
        raise PcocError(f"The embeddings in {file} must all have one length, with no missing or infinite value.")
    return values.reshape(len(column), -1)


def _manifest(content: bytes, counts: dict[str, dict[str, int]]) -> Manifest:
    return Manifest(
        fingerprint=hashlib.sha256(content).hexdigest()[:16],
        source_signature="",
        max_side=0,
        median_side=0,
        row_group=0,
        splits={split: SplitRecord(classes=counts.get(split, {})) for split in SPLITS},
    )


@dataclass(frozen=True)
class Embeddings(Store):
    vectors: dict[str, np.ndarray]  # By split, in the order of its classes.
    sources: dict[str, list[str]]

    @classmethod
    def of(cls, file: Path, settings: SourceSettings) -> "Embeddings":
        with opened_parquet(file) as parquet:
            names = _names(parquet.schema_arrow)
            column = next(names[name] for name in COLUMNS if name in names)
            if file.stat().st_size > MAX_BYTES:
                raise PcocError(f"{file} is over the limit of 2 GiB for embeddings. Evaluate on a sample.")
            labels = read_labels(file, parquet, settings.label_column)
            table = parquet.read()
        matrix = _matrix(file, table[column])
        given, paths = (
            table[names[name]].to_pylist() if name in names else [None] * len(table) for name in ("split", "path")
        )
        if unknown := {str(word) for word in given if word is not None and not split_named(str(word))}:
            raise PcocError(f"{file} has the split {min(unknown)!r}. Use train, val or test.")
        if None in labels:
            warn(f"Left out {labels.count(None):,} embeddings that have no label.")
        rows = defaultdict[str, list[int]](list)
        found = defaultdict[str, set[str | None]](set)
        for row, name in enumerate(labels):
            if name is not None:
                rows[name].append(row)
                found[name].add(split_named(str(given[row])))
        # Nothing is trained, so all classes can validate or test.
        shares = {"val_share": 1 / 3, "test_share": 2 / 3}
        unset = {key: share for key, share in shares.items() if not settings.model_fields_set & shares.keys()}
        assigned, notes = assign_splits(found, settings.model_copy(update=unset if not any(given) else {}))
        for note in notes:
            say(note)
        classes = {split: [name for name in sorted(rows) if assigned[name] == split] for split in SPLITS}
        # Shuffled, since a limit such as --val-images takes the first of each class.
        rng = np.random.default_rng(0)
        order = {split: [int(i) for name in classes[split] for i in rng.permutation(rows[name])] for split in SPLITS}
        counts = {split: {name: len(rows[name]) for name in classes[split]} for split in SPLITS}
        manifest = _manifest(matrix.tobytes() + repr((classes, order)).encode(), counts)
        sources = {split: [str(paths[i] or "") for i in order[split]] for split in SPLITS}
        return cls(Location.of(file), manifest, {split: matrix[order[split]] for split in SPLITS}, sources)

    @classmethod
    def for_validation(cls, where: Path, labels: list[str], matrix: np.ndarray, sources: list[str]) -> "Embeddings":
        """Every class is a validation class."""
        order = np.argsort(labels, kind="stable")
        counts = {"val": dict(sorted(Counter(labels).items()))}
        manifest = _manifest(matrix.tobytes() + repr(labels).encode(), counts)
        return cls(Location.of(where), manifest, {"val": matrix[order]}, {"val": [sources[row] for row in order]})

    @property
    def width(self) -> int:
        return self.vectors["test"].shape[1]

    def read(self, split: str, rows: np.ndarray, column: str = "source") -> Iterator[tuple[int, bytes]]:
        """There are no images to read, only the names in a `path` column."""
        return ((position, self.sources[split][row]) for position, row in enumerate(rows))
