"""Backbone features of a store's images, computed once and kept for backbones that are not trained."""

import hashlib
import io
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from pipeline.data.images import UnreadableImage
from pipeline.data.ingest import Mapper
from pipeline.data.store import Store
from pipeline.errors import PcocError
from pipeline.model.compute import Compute
from pipeline.model.embedder import Embedder, signature
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings
from pipeline.storage import Location, digest

ROWS_A_TASK = 512


def _extract(model: Model, store: Store, split: str, settings: ComputeSettings, rows: np.ndarray) -> np.ndarray:
    compute = Compute.start(settings)
    compute.place(model)
    files = dict(store.read(split, rows))
    embedder, features = Embedder(model, compute, cache=bool(model.config.architecture)), []
    for found in embedder.pictures(files[i] for i in range(len(rows))):
        if isinstance(found, UnreadableImage):
            raise PcocError(f"An image in the store {store.location} cannot be read: {found}. Ingest it again.")
        features.append(found.features)
    model.cpu()
    return np.stack(features)


def extract_features(
    model: Model, store: Store, split: str, rows: np.ndarray, settings: ComputeSettings, mapper: Mapper = map
) -> Iterable[np.ndarray]:
    """Rows (N,) to features (N, width), piece by piece."""
    pieces = [rows[start : start + ROWS_A_TASK] for start in range(0, len(rows), ROWS_A_TASK)]
    return mapper(partial(_extract, model, store, split, settings), pieces)


@dataclass(frozen=True)
class FeatureFile:
    """Cached features, where every worker can read them. Calling it picks rows."""

    location: Location

    @classmethod
    def of(
        cls, root: Location, model: Model, store: Store, split: str, rows: np.ndarray, precision: str
    ) -> "FeatureFile":
        images = (store.manifest.fingerprint, split, hashlib.sha256(rows.tobytes()).hexdigest())
        return cls(root / "cache" / f"features-{digest(signature(model, precision), images)}.npy")

    def write(self, features: np.ndarray) -> None:
        file = io.BytesIO()
        np.save(file, features)
        self.location.write(file.getbuffer())

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.take(_load(self.location), rows, axis=0)


@lru_cache(maxsize=4)
def _load(location: Location) -> np.ndarray:
    return np.load(location.path, mmap_mode="r") if location.local else np.load(io.BytesIO(location.read()))
