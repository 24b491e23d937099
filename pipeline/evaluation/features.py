"""Backbone features of a store's images, computed once and kept for backbones that are not trained."""

import hashlib
import io
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pipeline.data.images import UnreadableImage
from pipeline.data.store import Store
from pipeline.errors import PcocError
from pipeline.model.embedder import Embedder, signature
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings
from pipeline.storage import Location, digest


def store_embedder(
    model: Model, store: Store, split: str, settings: ComputeSettings
) -> Callable[[np.ndarray], np.ndarray]:
    """Puts a copy of the model on the device. The function that it returns maps rows (N,) to features (N, width)."""
    embedder = Embedder.serving(deepcopy(model), settings, cache=True)

    def embed(rows: np.ndarray) -> np.ndarray:
        files, features = dict(store.read(split, rows)), []
        for found in embedder.pictures(files[i] for i in range(len(rows))):
            if isinstance(found, UnreadableImage):
                raise PcocError(f"An image in the store {store.location} cannot be read: {found}. Ingest it again.")
            features.append(found.features)
        return np.stack(features)

    return embed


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
