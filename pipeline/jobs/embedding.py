"""The one way from a store to backbone features. They are kept for later jobs."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pipeline.console import progress, say
from pipeline.distributed.patience import Loader, patiently
from pipeline.distributed.settings import PoolSettings
from pipeline.evaluation.features import FeatureFile, store_embedder
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings
from pipeline.runs.settings import OnModel, Training, storage_root
from pipeline.store.embeddings import Embeddings
from pipeline.store.store import ClassRows, Store

ROWS_A_PIECE = 128
WORTH_A_CLUSTER = 1000  # Images. Fewer are embedded sooner than Ray starts.
Parts = Sequence[tuple[str, ClassRows]]  # Splits, each with some of its classes.


def on_pool(loader: Loader, pieces: Sequence[Any], pool: PoolSettings, compute: ComputeSettings) -> Iterable[Any]:
    if pool.no_ray:
        return map(partial(patiently, loader(compute)), pieces)
    from pipeline.distributed.pool import pool_map

    return pool_map(loader, pieces, pool, compute)


def pool_for(model: Model, images: int, config: OnModel | Training) -> PoolSettings:
    given = config.model_dump(include={*PoolSettings.model_fields})
    if not (os.environ.get("RAY_ADDRESS") or (model.config.architecture and images >= WORTH_A_CLUSTER)):
        given["no_ray"] = True
    if isinstance(config, Training) and not config.autoscale:
        given["workers"] = None  # That is how many train. All can embed.
    return PoolSettings(**given)


def _extract(model: Model, store: Store, split: str, rows: np.ndarray, config: OnModel | Training) -> np.ndarray:
    if isinstance(store, Embeddings):
        return store.vectors[split][rows]
    say(f"Embedding {len(rows):,} {split} images")
    pieces = [rows[start : start + ROWS_A_PIECE] for start in range(0, len(rows), ROWS_A_PIECE)]
    found = on_pool(partial(store_embedder, model, store, split), pieces, pool_for(model, len(rows), config), config)
    return np.concatenate(list(progress(found, len(rows), "Embedded", len)))


def store_features(model: Model, store: Store, parts: Parts, config: OnModel | Training) -> FeatureFile:
    """A row for each image of the parts, in order."""
    rows = [(split, classes.rows()) for split, classes in parts]
    file = FeatureFile.of(storage_root(config.storage), model, store, rows, config.precision)
    if not file.location.exists():
        store.check(*(split for split, _ in parts))
        file.write(np.concatenate([_extract(model, store, split, own, config) for split, own in rows]))
    return file
