"""Embeds a store's images for a job, and keeps what a hub backbone has embedded for later jobs."""

import os
from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch

from pipeline.console import progress, say
from pipeline.data.embeddings import Embeddings
from pipeline.data.store import ClassRows, Store
from pipeline.distributed.patience import Loader, patiently
from pipeline.distributed.settings import PoolSettings
from pipeline.evaluation.features import FeatureFile, store_embedder
from pipeline.model.embedder import Embedder
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings
from pipeline.runs.inputs import storage_root
from pipeline.runs.settings import OnModel, Training

ROWS_A_PIECE = 256
WORTH_A_CLUSTER = 1000  # Images. Fewer are embedded sooner than Ray starts.


def on_pool(loader: Loader, pieces: Sequence[Any], pool: PoolSettings, compute: ComputeSettings) -> Iterable[Any]:
    if pool.no_ray:
        return map(partial(patiently, loader(compute)), pieces)
    from pipeline.distributed.pool import pool_map

    return pool_map(loader, pieces, pool, compute)


def _extract(model: Model, store: Store, split: str, rows: np.ndarray, config: OnModel | Training) -> np.ndarray:
    say(f"Embedding {len(rows):,} {split} images")
    given = config.model_dump(include={*PoolSettings.model_fields})
    if not (os.environ.get("RAY_ADDRESS") or (model.config.architecture and len(rows) >= WORTH_A_CLUSTER)):
        given["no_ray"] = True
    if isinstance(config, Training) and not config.autoscale:
        given["workers"] = None  # That is how many train. All can embed.
    pieces = [rows[start : start + ROWS_A_PIECE] for start in range(0, len(rows), ROWS_A_PIECE)]
    found = on_pool(partial(store_embedder, model, store, split), pieces, PoolSettings(**given), config)
    return np.concatenate(list(progress(found, len(rows), "Embedded", len)))


def _with_cached(model: Model, store: Store, split: str, rows: np.ndarray, config: OnModel | Training) -> np.ndarray:
    """A store keeps a small file as it is, so the commands for a recogniser may have embedded it already."""
    embedder, found = (
        Embedder.serving(deepcopy(model), config, cache=True),
        np.empty((len(rows), model.config.width), "f"),
    )
    missing = []
    for i, file in store.read(split, rows):
        if (features := embedder.cached(file)) is None:
            missing.append(i)
        else:
            found[i] = features
    if missing:
        found[sorted(missing)] = _extract(model, store, split, rows[sorted(missing)], config)
    return found


def frozen_features(
    model: Model, store: Store, config: OnModel | Training, split: str, classes: ClassRows, own_files: bool = False
) -> FeatureFile:
    rows = classes.rows()
    file = FeatureFile.of(storage_root(config.storage), model, store, split, rows, config.precision)
    if not file.location.exists():
        file.write((_with_cached if own_files else _extract)(model, store, split, rows, config))
    return file


def features(model: Model, store: Store, parts: list[tuple[str, ClassRows]], config: OnModel) -> torch.Tensor:
    """The images of each (split, classes) in order: (N, width). Only a hub backbone is slow enough to cache."""
    found = []
    for split, classes in parts:
        store.check(split)
        if isinstance(store, Embeddings):
            found.append(store.vectors[split][classes.rows()])
        elif model.config.architecture:
            found.append(frozen_features(model, store, config, split, classes)(np.arange(classes.counts.sum())))
        else:
            found.append(_extract(model, store, split, classes.rows(), config))
    return torch.from_numpy(np.concatenate(found))
