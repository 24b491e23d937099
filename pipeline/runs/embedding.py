"""Embeds a store's images for a job, and keeps what a hub backbone has embedded for later jobs."""

import numpy as np
import torch

from pipeline.console import progress, say
from pipeline.data.ingest import Mapper
from pipeline.data.store import ClassRows, Store
from pipeline.evaluation.features import FeatureFile, extract_features
from pipeline.model.network import Model
from pipeline.runs.inputs import mapper, storage_root
from pipeline.runs.settings import OnModel, Training


def _extract(
    model: Model, store: Store, split: str, rows: np.ndarray, config: OnModel | Training, on: Mapper
) -> np.ndarray:
    say(f"Embedding {len(rows):,} {split} images")
    pieces = extract_features(model, store, split, rows, config, on)
    return np.concatenate(list(progress(pieces, len(rows), "Embedded", len)))


def frozen_features(
    model: Model, store: Store, config: OnModel | Training, no_ray: bool, split: str, classes: ClassRows
) -> FeatureFile:
    rows = classes.rows()
    file = FeatureFile.of(storage_root(config.storage), model, store, split, rows, config.precision)
    if not file.location.exists():
        file.write(_extract(model, store, split, rows, config, mapper(no_ray, use_gpus=config.device != "cpu")))
    return file


def features(model: Model, store: Store, parts: list[tuple[str, ClassRows]], config: OnModel) -> torch.Tensor:
    """The images of each (split, classes) in order: (N, width). Only a hub backbone is slow enough to cache."""
    found = []
    for split, classes in parts:
        store.check(split)
        if model.config.architecture:
            found.append(frozen_features(model, store, config, True, split, classes)(np.arange(classes.counts.sum())))
        else:
            found.append(_extract(model, store, split, classes.rows(), config, map))
    return torch.from_numpy(np.concatenate(found))
