"""Backbone features of a store's images, computed once and kept for backbones that are not trained."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from pipeline.data.ingest import Mapper
from pipeline.data.pixels import Pixels
from pipeline.model.compute import Compute
from pipeline.model.files import weights_digest
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings
from pipeline.storage import Location, digest

ROWS_A_TASK = 512


def _extract(model: Model, pixels: Pixels, settings: ComputeSettings, rows: np.ndarray) -> np.ndarray:
    compute = Compute.start(settings)
    compute.place(model)
    features = model.extract(pixels.batches(rows), compute).numpy()
    model.cpu()
    return features


def extract_features(
    model: Model,
    pixels: Pixels,
    rows: np.ndarray,
    settings: ComputeSettings,
    mapper: Mapper = map,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> np.ndarray:
    """(N,) rows to (N, width)."""
    pieces = [rows[start : start + ROWS_A_TASK] for start in range(0, len(rows), ROWS_A_TASK)]
    found = []
    for features in mapper(partial(_extract, model, pixels, settings), pieces):
        found.append(features)
        progress(sum(map(len, found)), len(rows))
    return np.concatenate(found)


@dataclass(frozen=True)
class FeatureFile:
    """Cached features, where every worker can read them. Calling it picks rows."""

    location: Location

    @classmethod
    def of(cls, root: Location, model: Model, pixels: Pixels, rows: np.ndarray, precision: str) -> "FeatureFile":
        view = model.config.model_dump(include={"backbone", "framing", "mean", "std"})
        images = (pixels.store.manifest.fingerprint, pixels.split, hashlib.sha256(rows.tobytes()).hexdigest())
        return cls(root / "cache" / f"features-{digest(weights_digest(model.backbone), view, images, precision)}.npy")

    def write(self, features: np.ndarray) -> None:
        file = io.BytesIO()
        np.save(file, features)
        self.location.write(file.getbuffer())

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.take(_load(self.location), rows, axis=0)


@lru_cache(maxsize=4)
def _load(location: Location) -> np.ndarray:
    return np.load(location.path, mmap_mode="r") if location.local else np.load(io.BytesIO(location.read()))
