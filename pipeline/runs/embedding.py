"""Embeds the images that a job needs, with progress, and reuses what a fixed backbone has embedded before."""

import time

import numpy as np
import torch

from pipeline.console import say
from pipeline.data.ingest import Mapper
from pipeline.data.pixels import Pixels
from pipeline.data.store import ClassRows, Store
from pipeline.evaluation.features import FeatureFile, extract_features
from pipeline.model.network import Model
from pipeline.runs.inputs import storage_root
from pipeline.runs.settings import OnModel, Training


def _extract(model: Model, pixels: Pixels, rows: np.ndarray, config: OnModel | Training, mapper: Mapper) -> np.ndarray:
    say(f"Embedding {len(rows):,} {pixels.split} images")
    shown = time.monotonic()

    def progress(done: int, total: int) -> None:
        nonlocal shown
        if time.monotonic() - shown > 20:
            say(f"  {done:,} of {total:,}")
            shown = time.monotonic()

    return extract_features(model, pixels, rows, config, mapper, progress)


def cached_features(
    model: Model,
    store: Store,
    split: str,
    classes: ClassRows,
    config: OnModel | Training,
    mapper: Mapper = map,
) -> FeatureFile:
    pixels, rows = Pixels(store, split, model.config.framing), classes.rows()
    file = FeatureFile.of(storage_root(config.storage), model, pixels, rows, config.precision)
    if not file.location.exists():
        file.write(_extract(model, pixels, rows, config, mapper))
    return file


def features(model: Model, store: Store, split: str, classes: ClassRows, config: OnModel) -> torch.Tensor:
    """The classes' images in order: (N, width). Only a hub backbone is slow and lasting enough to cache."""
    store.check(split)
    rows = classes.rows()
    if model.config.architecture:
        return torch.from_numpy(cached_features(model, store, split, classes, config)(np.arange(len(rows))))
    return torch.from_numpy(_extract(model, Pixels(store, split, model.config.framing), rows, config, map))
