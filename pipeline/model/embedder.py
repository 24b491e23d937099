"""The one way from images to backbone features: device, precision, batching and the cache."""

import hashlib
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pipeline.console import warn
from pipeline.data.framing import frame
from pipeline.data.images import DECODER, FIRST_FRAME, UnreadableImage, decode
from pipeline.data.pictures import Picture, content
from pipeline.model.cache import EmbeddingCache
from pipeline.model.compute import Compute
from pipeline.model.files import weights_digest
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings
from pipeline.model.shortcuts import Shortcuts
from pipeline.schema import Framing
from pipeline.storage import digest, home

BATCH = 32
LARGE_JPEG = 2**19  # Bytes. Only such a file is worth decoding at a reduced size.
_CROPPED = "Some pictures are so long that this model's crop shows under half of them. See --framing whole."


@dataclass(frozen=True)
class Embedded:
    hash: str  # Of the pixels that the encoder sees, so a file, its copy and its PIL image are one and the same.
    features: np.ndarray  # (width,)


_Prepared = tuple[bytes | None, Embedded | np.ndarray | UnreadableImage]  # A cache key, and how far the image got.


def stacked(images: Sequence[Embedded]) -> Tensor:
    return torch.from_numpy(np.stack([image.features for image in images]))


def signature(model: Model, precision: object) -> str:
    """Changes with anything that changes an image's features."""
    view = model.config.model_dump(include={"backbone", "framing", "average_turns", "mean", "std"})
    return digest(weights_digest(model.backbone), view, precision, DECODER)


class Embedder:
    """The model's backbone must be on `compute`'s device. With `cache`, files' features are kept under PCOC_HOME."""

    def __init__(self, model: Model, compute: Compute, cache: bool = False) -> None:
        self.model, self.compute = model, compute
        self._said: set[str] = set()
        self._lock = threading.Lock()
        self._signatures: dict[Framing, bytes] = {}
        self.cache = EmbeddingCache(home() / "cache" / "embeddings.sqlite") if cache else None
        self._shortcuts = Shortcuts() if (compute.device.type, compute.dtype) == ("cpu", torch.bfloat16) else None

    @classmethod
    def serving(cls, model: Model, settings: ComputeSettings, cache: bool = False) -> "Embedder":
        """Puts the backbone on the device, and leaves the layers after it on the CPU.

        Precision `auto` reduces only a hub backbone's, and not that of a model of format 1, which answers as it did.
        """
        hub = bool(model.config.architecture)
        if settings.precision == "auto" and not (hub and model.config.format_version > 1):
            settings = settings.model_copy(update={"precision": "float32"})
        compute = Compute.start(settings)
        compute.place(model.eval().requires_grad_(False).backbone)
        model.mean, model.std = model.mean.to(compute.device), model.std.to(compute.device)
        return cls(model, compute, cache and hub)

    @torch.no_grad()
    def pixels(self, batches: Iterable[np.ndarray]) -> Tensor:
        """Framed uint8 images to features (N, width) on the CPU. BatchNorm never uses the batch's statistics."""
        model, device = self.model, self.compute.device
        training = [module for module in model.modules() if module.training]
        model.eval()
        piece = 512 if device.type == "cuda" else max(4, 2**17 // model.config.framing.size**2)  # Fits a CPU's cache.
        found = []
        for images in (images for batch in batches for images in torch.from_numpy(batch).split(piece)):
            with self._shortcuts or nullcontext():
                found.append(model.encode(images.to(device), self.compute).cpu())
        for module in training:
            module.training = True
        return torch.cat(found) if found else torch.empty(0, model.config.width)

    def pictures(
        self,
        pictures: Iterable[Picture | UnreadableImage],
        known: Mapping[str, np.ndarray] | None = None,
        quick: bool = False,
    ) -> Iterator[Embedded | UnreadableImage]:
        """One result a picture, in order. The next batch is decoded while this one is encoded.

        `known` holds features by hash that need not be computed again. `quick` decodes large JPEG files at a reduced
        size. That changes their hashes, so it is not for images that will be taught.
        """
        remaining, quick = iter(pictures), quick and self.model.config.format_version > 1
        with ThreadPoolExecutor(min(8, torch.get_num_threads())) as decoders, ThreadPoolExecutor(1) as reader:

            def next_batch() -> list[_Prepared]:
                sources = list(map(content, islice(remaining, BATCH)))
                lazy = any(isinstance(source, Image.Image) for source in sources)  # Two may share one open file.
                return list((map if lazy else decoders.map)(partial(self._prepare, quick), sources))

            pending = reader.submit(next_batch)
            while batch := pending.result():
                pending = reader.submit(next_batch)
                yield from self._finish(batch, known or {})

    def _key(self, file: bytes, reduced: bool) -> bytes:
        framing = self.model.config.framing  # It can change once, when the first images choose it.
        with self._lock:
            if framing not in self._signatures:
                self._signatures[framing] = signature(self.model, self.compute.dtype).encode()
        return hashlib.sha256(file).digest() + self._signatures[framing] + b"reduced" * reduced

    def _prepare(self, quick: bool, source: bytes | Image.Image | UnreadableImage) -> _Prepared:
        if isinstance(source, UnreadableImage):
            return None, source
        reduced = quick and isinstance(source, bytes) and len(source) > LARGE_JPEG and source.startswith(b"\xff\xd8")
        key = self._key(source, reduced) if self.cache and isinstance(source, bytes) else None
        if self.cache and key and (entry := self.cache.get(key)):
            return None, Embedded(entry[0], np.frombuffer(entry[1], np.float32))
        framing = self.model.config.framing
        enough = round(1.5 * framing.size / framing.crop_fraction) if reduced else None
        try:
            return key, self._framed(decode(source, enough))
        except UnreadableImage as error:
            return None, error

    def _framed(self, image: Image.Image) -> np.ndarray:
        framing = self.model.config.framing
        cut = framing.mode == "crop" and max(image.size) > 2.5 * min(image.size)
        losses = {f"{FIRST_FRAME}, in some files.": image.info.get("frames", 1) > 1, _CROPPED: cut}
        with self._lock:
            for message in (message for message, lost in losses.items() if lost and message not in self._said):
                self._said.add(message)
                warn(message)
        return frame(image, framing)

    def _finish(self, batch: list[_Prepared], known: Mapping[str, np.ndarray]) -> list[Embedded | UnreadableImage]:
        framed = {i: found for i, (_, found) in enumerate(batch) if isinstance(found, np.ndarray)}
        hashes = {i: hashlib.sha256(pixels.tobytes()).hexdigest()[:32] for i, pixels in framed.items()}
        fresh = {hashes[i]: pixels for i, pixels in framed.items() if hashes[i] not in known}
        features = dict(zip(fresh, self.pixels([np.stack(list(fresh.values()))] if fresh else []).numpy(), strict=True))
        done = {i: Embedded(name, features[name] if name in features else known[name]) for i, name in hashes.items()}
        if self.cache and done:
            self.cache.put({key: (e.hash, e.features.tobytes()) for i, e in done.items() if (key := batch[i][0])})
        return [done[i] if isinstance(found, np.ndarray) else found for i, (_, found) in enumerate(batch)]
