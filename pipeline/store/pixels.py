"""Decoded images by row: from a memory map on this node if one fits, else from the store's row groups."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from pipeline.images.decoding import DECODER, decode
from pipeline.images.framing import frame
from pipeline.locations import digest, home, remove_drafts, replacing
from pipeline.schema import Framing
from pipeline.sources.settings import SPLITS
from pipeline.store.store import Store

BATCH_BYTES = 2**25


@dataclass(frozen=True)
class Pixels:
    """One split's images, framed. Both ways of reading give the same values."""

    store: Store
    split: str
    framing: Framing
    cache_gib: float = 0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """(N,) to (N, size, size, 3) in uint8."""
        cache = self._cache()
        return self._decode(rows) if cache is None else np.take(cache, rows, axis=0)

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, BATCH_BYTES // (3 * self.framing.size**2))
        return (self(rows[start : start + step]) for start in range(0, len(rows), step))

    def _decode(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), self.framing.size, self.framing.size, 3), np.uint8)
        for position, content in self.store.read(self.split, rows):
            images[position] = frame(decode(content), self.framing)
        return images

    def _cache(self) -> np.ndarray | None:
        count = sum(shard.rows for shard in self.store.manifest.splits[self.split].shards)
        shape = (count, self.framing.size, self.framing.size, 3)
        size = int(np.prod(shape))
        if size > self.cache_gib * 2**30:
            return None
        key = digest(self.store.manifest.fingerprint, self.framing.model_dump(), DECODER)
        path = home() / "cache" / f"pixels-{key}-{self.split}.u8"
        if not _whole(path, size):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not _whole(path, size):
                    if size > 0.8 * shutil.disk_usage(path.parent).free:
                        return None
                    remove_drafts(path)
                    with replacing(path) as draft, draft.open("wb") as file:
                        for batch in Pixels(self.store, self.split, self.framing).batches(np.arange(count)):
                            file.write(batch.data)
        return _mapped(path, shape)


def _whole(path: Path, size: int) -> bool:
    return path.exists() and path.stat().st_size == size


@lru_cache(maxsize=8)
def _mapped(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(np.memmap(path, np.uint8, "r", shape=shape))


def sample_pictures(store: Store) -> Iterator[Image.Image]:
    """A few pictures, spread over the first split that has any."""
    split = next(split for split in SPLITS if len(store.classes(split)))
    rows = np.unique(np.linspace(0, store.classes(split).counts.sum() - 1, 32).astype(int))
    yield from (decode(content) for _, content in store.read(split, rows))
