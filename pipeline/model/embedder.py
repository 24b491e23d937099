"""The one way from images to backbone features: device, precision, batching and the cache."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
from pipeline.schema import Framing
from pipeline.storage import digest, home

BATCH = 32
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
        self._signatures: dict[Framing, bytes] = {}
        self.cache = EmbeddingCache(home() / "cache" / "embeddings.sqlite") if cache else None

    @torch.no_grad()
    def pixels(self, batches: Iterable[np.ndarray]) -> Tensor:
        """Framed uint8 images to features (N, width) on the CPU. BatchNorm never uses the batch's statistics."""
        model, device = self.model, self.compute.device
        training = [module for module in model.modules() if module.training]
        model.eval()
        piece = 512 if device.type == "cuda" else max(4, 2**17 // model.config.framing.size**2)  # Fits a CPU's cache.
        found = [
            model.encode(images.to(device), self.compute).cpu()
            for batch in batches
            for images in torch.from_numpy(batch).split(piece)
        ]
        for module in training:
            module.training = True
        return torch.cat(found) if found else torch.empty(0, model.config.width)

    def pictures(
        self, pictures: Iterable[Picture | UnreadableImage], known: Mapping[str, np.ndarray] | None = None
    ) -> Iterator[Embedded | UnreadableImage]:
        """One result a picture, in order. The next batch is decoded while this one is encoded.

        `known` holds features by hash that need not be computed again.
        """
        remaining = iter(pictures)
        with ThreadPoolExecutor(1) as decoder:
            pending = decoder.submit(self._prepare, remaining)
            while batch := pending.result():
                pending = decoder.submit(self._prepare, remaining)
                yield from self._finish(batch, known or {})

    def key(self, file: bytes) -> bytes:
        framing = self.model.config.framing  # It can change once, when the first images choose it.
        if framing not in self._signatures:
            self._signatures[framing] = signature(self.model, self.compute.dtype).encode()
        return hashlib.sha256(file).digest() + self._signatures[framing]

    def _prepare(self, remaining: Iterator[Picture | UnreadableImage]) -> list[_Prepared]:
        prepared: list[_Prepared] = []
        for picture in islice(remaining, BATCH):  # One at a time, since each may be hundreds of megabytes.
            source = content(picture)
            key = self.key(source) if self.cache and isinstance(source, bytes) else None
            if self.cache and key and (entry := self.cache.get(key)):
                prepared.append((None, Embedded(entry[0], np.frombuffer(entry[1], np.float32))))
            elif isinstance(source, UnreadableImage):
                prepared.append((None, source))
            else:
                try:
                    prepared.append((key, self._framed(decode(source))))
                except UnreadableImage as error:
                    prepared.append((None, error))
        return prepared

    def _framed(self, image: Image.Image) -> np.ndarray:
        framing = self.model.config.framing
        cut = framing.mode == "crop" and max(image.size) > 2.5 * min(image.size)
        losses = {f"{FIRST_FRAME}, in some files.": image.info.get("frames", 1) > 1, _CROPPED: cut}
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
