"""The one way from images to backbone features: device, precision, batching and the cache."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pipeline.console import warn
from pipeline.images.decoding import (
    DECODER,
    FIRST_FRAME,
    Content,
    Copy,
    Cut,
    UnreadableImage,
    content_digest,
    decode,
    header,
    taken_in,
)
from pipeline.images.framing import frame
from pipeline.locations import digest, home
from pipeline.model import runtime
from pipeline.model.cache import EmbeddingCache
from pipeline.model.compute import Compute
from pipeline.model.files import weights_digest
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings
from pipeline.model.shortcuts import Shortcuts
from pipeline.schema import Framing
from pipeline.sources.in_memory import Picture, picture_content

BATCH = 32
LARGE_JPEG = 2**19  # Bytes. Only such a file is worth decoding at a reduced size.
_FRAMES = f"{FIRST_FRAME}, in some files. If they are channels, teach a new recogniser with --channels."
_CROPPED = "Some pictures are so long that this model's crop shows under half of them. See --framing whole."


@dataclass(frozen=True)
class Embedded:
    hash: str  # Of the pixels that the encoder sees.
    features: np.ndarray  # (width,)
    content: str | None = None  # A hash of its file and its box, if it has a file.
    model: Model | None = field(default=None, repr=False, compare=False)  # That embedded it.

    @property
    def id(self) -> str:
        return self.content or self.hash


class _Prepared(NamedTuple):
    found: Embedded | np.ndarray | UnreadableImage  # How far the image got.
    content: str | None = None
    key: bytes | None = None  # In the cache.


Known = Callable[[str], np.ndarray | None]  # The features of pixels with this hash, if they need not be computed.


def pixel_hash(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:32]


def stacked(images: Sequence[Embedded]) -> Tensor:
    return torch.from_numpy(np.stack([image.features for image in images]))


def signature(model: Model, precision: object) -> str:
    """Changes with anything that changes an image's features."""
    view = model.config.model_dump(include={"backbone", "framing", "average_turns", "mean", "std"})
    view |= model.config.model_dump(include={"middle_layers", "intake"}, exclude_defaults=True)
    return digest(weights_digest(model.backbone), view, precision, DECODER)


def identity(model: Model) -> str:
    """Changes with anything that changes an answer."""
    config = model.config.model_dump(exclude={"origin"})
    return digest(weights_digest(model), weights_digest(model.served), config)


class Embedder:
    """The model's backbone must be on `compute`'s device. With `cache`, files' features are kept under PCOC_HOME."""

    def __init__(self, model: Model, compute: Compute, cache: bool = False, convert: bool = False) -> None:
        self.model = model
        self.compute = compute
        self._to_convert = convert
        self._converting = threading.Lock()
        self._compiled: runtime.Compiled | None = None
        self._said: set[str] = set()
        self._lock = threading.Lock()
        self._signatures: dict[Framing, str] = {}
        self.cache = EmbeddingCache(home() / "cache" / "embeddings.sqlite") if cache else None
        self._shortcuts = Shortcuts() if (compute.device.type, compute.dtype) == ("cpu", torch.bfloat16) else None

    @classmethod
    def serving(cls, model: Model, settings: ComputeSettings, cache: bool = False) -> "Embedder":
        """Puts the backbone on the device, and leaves the layers after it on the CPU.

        Precision `auto`, OpenVINO and the cache are only for a hub backbone.
        """
        hub = bool(model.config.architecture)
        if settings.precision == "auto" and not hub:
            settings = settings.model_copy(update={"precision": "float32"})
        compute = Compute.start(settings)
        compute.place(model.eval().requires_grad_(False).backbone)
        model.mean = model.mean.to(compute.device)
        model.std = model.std.to(compute.device)
        return cls(model, compute, cache and hub, hub and compute.device.type == "cpu" and runtime.available())

    def _runtime(self) -> runtime.Compiled | None:
        with self._converting:
            if self._to_convert:
                self._compiled = runtime.compiled(self.model, self.compute.dtype, self._signature())
                self._to_convert = False
        return self._compiled

    @torch.no_grad()
    def pixels(self, batches: Iterable[np.ndarray]) -> Tensor:
        """Framed uint8 images to features (N, width) on the CPU. BatchNorm never uses the batch's statistics."""
        model = self.model
        device = self.compute.device
        training = [module for module in model.modules() if module.training]
        model.eval()
        piece = 512 if device.type == "cuda" else max(4, 2**17 // model.config.framing.size**2)  # Fits a CPU's cache.
        found = []
        for batch in map(torch.from_numpy, batches):
            compiled = self._runtime()
            for images in batch.split(BATCH if compiled else piece):
                with self._shortcuts or nullcontext():
                    features = model.encode(images.to(device), self.compute, compiled).cpu()
                if self.compute.dtype != torch.float32 and not features.isfinite().all():  # float16 overflows early.
                    features = model.encode(images.to(device), replace(self.compute, dtype=torch.float32)).cpu()
                found.append(features)
        for module in training:
            module.training = True
        return torch.cat(found) if found else torch.empty(0, model.config.width)

    @torch.no_grad()
    def maps(self, squares: np.ndarray, depths: Sequence[float]) -> list[Tensor]:
        """As `Model.maps`, on the CPU."""
        images = torch.from_numpy(squares).to(self.compute.device)
        found = self.model.maps(images, self.compute, depths)
        if not all(one.isfinite().all() for one in found):
            found = self.model.maps(images, replace(self.compute, dtype=torch.float32), depths)
        return [one.cpu() for one in found]

    def pictures(
        self,
        pictures: Iterable[Picture | Cut | UnreadableImage],
        known: Known = lambda name: None,
        quick: bool = False,
    ) -> Iterator[Embedded | UnreadableImage]:
        """One result a picture, in order. The next batch is decoded while this one is encoded.

        `quick` decodes large JPEG files at a reduced size. That changes their features a little, so it is not for
        images that will be taught.
        """
        remaining = iter(pictures)
        quick = quick and not self.model.config.intake
        with ThreadPoolExecutor(min(8, torch.get_num_threads())) as decoders, ThreadPoolExecutor(1) as reader:

            def next_batch() -> list[_Prepared]:
                sources = list(map(picture_content, islice(remaining, BATCH)))
                lazy = any(isinstance(source, Image.Image) for source in sources)  # Two may share one open file.
                return list((map if lazy else decoders.map)(partial(self._prepare, quick), sources))

            pending = reader.submit(next_batch)
            while batch := pending.result():
                pending = reader.submit(next_batch)
                yield from self._finish(batch, known)

    def _signature(self) -> str:
        framing = self.model.config.framing  # It can change once, when the first images choose it.
        with self._lock:
            if framing not in self._signatures:
                self._signatures[framing] = signature(self.model, self.compute.dtype)
        return self._signatures[framing]

    def _key(self, file: bytes, way: bytes) -> bytes:
        return file + self._signature().encode() + way

    def _prepare(self, quick: bool, source: Content | UnreadableImage) -> _Prepared:
        try:
            return _Prepared(source) if isinstance(source, UnreadableImage) else self._cached_or_framed(quick, source)
        except UnreadableImage as error:
            return _Prepared(error)

    def _cached_or_framed(self, quick: bool, source: Content) -> _Prepared:
        framing = self.model.config.framing
        intake = self.model.config.intake
        file = content_digest(source)
        reduced = quick and isinstance(source, bytes) and len(source) > LARGE_JPEG and source.startswith(b"\xff\xd8")
        told = header(source) if isinstance(source, bytes) else None
        ways = {b"reduced": reduced, b"copy": intake and isinstance(source, Copy), b"alpha": told and told.transparent}
        key = self._key(file, b"".join(way for way, taken in ways.items() if taken)) if self.cache and file else None
        entry = self.cache.get(key) if self.cache and key else None
        name = file.hex()[:32] if file else None
        if told:
            self._warn_of_losses(told.size, 1 if intake and intake.channels else told.frames)
        if entry and np.isfinite(features := np.frombuffer(entry[1], np.float32)).all():
            return _Prepared(Embedded(entry[0], features, name, self.model))
        enough = round(1.5 * framing.size / framing.crop_fraction) if reduced else None
        image = taken_in(source, intake) if intake else decode(source, enough)
        if not told:
            self._warn_of_losses(image.size, image.info.get("frames", 1))
        return _Prepared(frame(image, framing), name, key)

    def _warn_of_losses(self, size: tuple[int, int], frames: int) -> None:
        cut = self.model.config.framing.mode == "crop" and max(size) > 2.5 * min(size)
        with self._lock:
            for message, lost in {_FRAMES: frames > 1, _CROPPED: cut}.items():
                if lost and message not in self._said:
                    self._said.add(message)
                    warn(message)

    def _finish(self, batch: list[_Prepared], known: Known) -> list[Embedded | UnreadableImage]:
        framed = {i: one.found for i, one in enumerate(batch) if isinstance(one.found, np.ndarray)}
        hashes = {i: pixel_hash(pixels) for i, pixels in framed.items()}
        fresh = {hashes[i]: pixels for i, pixels in framed.items() if known(hashes[i]) is None}
        computed = dict(zip(fresh, self.pixels([np.stack(list(fresh.values()))] if fresh else []).numpy(), strict=True))
        features: dict[int, Any] = {i: computed.get(name, known(name)) for i, name in hashes.items()}
        finite = {i: z for i, z in features.items() if np.isfinite(z).all()}
        done = {i: Embedded(hashes[i], z, batch[i].content, self.model) for i, z in finite.items()}
        if self.cache and done:
            self.cache.put({key: (e.hash, e.features.tobytes()) for i, e in done.items() if (key := batch[i].key)})
        broken = UnreadableImage("the model's features of it are not finite numbers")
        return [done.get(i, broken) if isinstance(one.found, np.ndarray) else one.found for i, one in enumerate(batch)]
