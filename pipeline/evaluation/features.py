"""Backbone features of a store's images, and the files that keep them."""

import hashlib
import io
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import PcocError
from pipeline.images.decoding import UnreadableImage
from pipeline.locations import Location, digest
from pipeline.model.embedder import Embedder
from pipeline.model.network import Model
from pipeline.model.runner import signature
from pipeline.model.settings import ComputeSettings
from pipeline.store.store import Store


def files_embedder(model: Model, settings: ComputeSettings, what: str) -> Callable[[Iterable[bytes]], np.ndarray]:
    """Puts a copy of the model on the device. The function that it returns maps N files to features (N, width)."""
    embedder = Embedder.serving(deepcopy(model), settings, cache=True)

    def embed(files: Iterable[bytes]) -> np.ndarray:
        features = []
        for found in embedder.pictures(files):
            if isinstance(found, UnreadableImage):
                raise PcocError(f"{what} cannot be read: {found}. Ingest it again.")
            features.append(found.features)
        return np.stack(features)

    return embed


def store_embedder(
    model: Model, store: Store, split: str, settings: ComputeSettings
) -> Callable[[np.ndarray], np.ndarray]:
    """The same for rows (N,) of a store."""
    embed = files_embedder(model, settings, f"An image in the store {store.location}")
    return lambda rows: embed(file for _, file in sorted(store.read(split, rows)))


@dataclass(frozen=True)
class FeatureFile:
    """Cached features, where every worker can read them. Calling it picks rows."""

    location: Location

    @classmethod
    def of(
        cls, root: Location, model: Model, store: Store, rows: Sequence[tuple[str, np.ndarray]], precision: str
    ) -> "FeatureFile":
        images = [store.manifest.fingerprint]
        for split, own in rows:
            images += [split, hashlib.sha256(own.tobytes()).hexdigest()]
        return cls(root / "cache" / f"features-{digest(signature(model, precision), images)}.npy")

    def write(self, features: np.ndarray) -> None:
        file = io.BytesIO()
        np.save(file, features)
        self.location.write(file.getbuffer())

    def whole(self) -> Tensor:
        return torch.from_numpy(np.array(_load(self.location)))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.take(_load(self.location), rows, axis=0)


@lru_cache(maxsize=64)
def _load(location: Location) -> np.ndarray:
    return np.load(location.path, mmap_mode="r") if location.local else np.load(io.BytesIO(location.read()))
