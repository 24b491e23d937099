"""The one way from pictures to a model's features: decoding, framing for each of its parts, batching and the cache."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pipeline.console import warn
from pipeline.images.decoding import (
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
from pipeline.locations import digest
from pipeline.model import runtime
from pipeline.model.cache import EmbeddingCache
from pipeline.model.compute import Compute
from pipeline.model.files import weights_digest
from pipeline.model.network import Model, side_by_side
from pipeline.model.runner import BATCH, Runner
from pipeline.model.settings import ComputeSettings
from pipeline.schema import Framing, Intake
from pipeline.sources.in_memory import Picture, picture_content

LARGE_JPEG = 2**19  # Bytes. Only such a file is worth decoding at a reduced size.
_FRAMES = f"{FIRST_FRAME}, in some files. If they are channels, teach a new recogniser with --channels."
_CROPPED = "Some pictures are so long that this model's crop shows under half of them. See --framing whole."
_BEYOND = "Some images are all black or all white on this recogniser's scale. Teach a new one with other --levels."


@dataclass(frozen=True)
class Embedded:
    hash: str  # Of the pixels that the encoder sees.
    features: np.ndarray  # (width,)
    content: str | None = None  # A hash of its file and its box, if it has a file.
    model: Model | None = field(default=None, repr=False, compare=False)  # That embedded it.

    @property
    def id(self) -> str:
        return self.content or self.hash


class _View(NamedTuple):
    """An image as one part of the model sees it. It has the features, or else the pixels to compute them from."""

    hash: str
    features: np.ndarray | None = None
    pixels: np.ndarray | None = None
    key: bytes | None = None  # In the cache.


class _Prepared(NamedTuple):
    views: list[_View]
    content: str | None

    @property
    def hash(self) -> str:
        own = [view.hash for view in self.views]
        return own[0] if len(own) == 1 else hashlib.sha256("".join(own).encode()).hexdigest()[:32]


Known = Callable[[str], np.ndarray | None]  # The features of pixels with this hash, if they need not be computed.


def pixel_hash(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:32]


def _is_blank(image: Image.Image) -> bool:
    extremes = np.array(image.getextrema())
    return bool(extremes.max() <= 16 or extremes.min() == 255)


def stacked(images: Sequence[Embedded]) -> Tensor:
    return torch.from_numpy(np.stack([image.features for image in images]))


def identity(model: Model) -> str:
    """Changes with anything that changes an answer."""
    config = model.config.model_dump(exclude={"origin"})
    return digest(weights_digest(model), weights_digest(model.served), config)


class Embedder:
    """The model's backbone must be on `compute`'s device. With `cache`, files' features are kept under PCOC_HOME.

    They are kept by part, so a joined model shares them with each of its backbones alone.
    """

    def __init__(self, model: Model, compute: Compute, cache: bool = False, convert: bool = False) -> None:
        self.model = model
        self.compute = compute
        self.cache = EmbeddingCache.usual() if cache else None
        self._convert = convert
        self._said: set[str] = set()
        self._lock = threading.Lock()
        self._runners: dict[tuple[Framing, Intake | None], list[Runner]] = {}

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

    @property
    def runners(self) -> list[Runner]:
        """One for each part."""
        view = self.model.config.framing, self.model.config.intake  # The first images can change each of them.
        with self._lock:
            if view not in self._runners:
                self._runners[view] = [Runner(part, self.compute, self._convert) for part in self.model.parts()]
        return self._runners[view]

    @property
    def for_patches(self) -> Runner:
        return self.runners[self.model.config.for_detail]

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

            def next_batch() -> list[_Prepared | UnreadableImage]:
                sources = list(map(picture_content, islice(remaining, BATCH)))
                lazy = any(isinstance(source, Image.Image) for source in sources)  # Two may share one open file.
                return list((map if lazy else decoders.map)(partial(self._prepare, quick), sources))

            pending = reader.submit(next_batch)
            while batch := pending.result():
                pending = reader.submit(next_batch)
                done = iter(self._finish([one for one in batch if isinstance(one, _Prepared)], known))
                yield from (next(done) if isinstance(one, _Prepared) else one for one in batch)

    def _prepare(self, quick: bool, source: Content | UnreadableImage) -> _Prepared | UnreadableImage:
        try:
            return source if isinstance(source, UnreadableImage) else self._cached_or_framed(quick, source)
        except UnreadableImage as error:
            return error

    def _key(self, runner: Runner, file: bytes | None, way: bytes) -> bytes | None:
        if not (self.cache and file):
            return None
        with self._lock:  # The first thread hashes the weights.
            return file + runner.signature.encode() + way

    def _cached(self, key: bytes | None) -> _View | None:
        entry = self.cache.get(key) if self.cache and key else None
        if entry and np.isfinite(features := np.frombuffer(entry[1], np.float32)).all():
            return _View(entry[0], features)
        return None

    def _cached_or_framed(self, quick: bool, source: Content) -> _Prepared:
        runners = self.runners
        framings = [runner.model.config.framing for runner in runners]
        intake = self.model.config.intake
        file = content_digest(source)
        reduced = quick and isinstance(source, bytes) and len(source) > LARGE_JPEG and source.startswith(b"\xff\xd8")
        told = header(source) if isinstance(source, bytes) else None
        ways = {b"reduced": reduced, b"copy": intake and isinstance(source, Copy), b"alpha": told and told.transparent}
        keys = [self._key(runner, file, b"".join(way for way, taken in ways.items() if taken)) for runner in runners]
        views = list(map(self._cached, keys))
        if told:
            self._warn_of_losses(framings, told.size, 1 if intake and intake.channels else told.frames)
        if not all(views):
            enough = round(1.5 * max(own.size / own.crop_fraction for own in framings)) if reduced else None
            image = taken_in(source, intake) if intake else decode(source, enough)
            if not told:
                self._warn_of_losses(framings, image.size, image.info.get("frames", 1))
            if intake and intake.levels and _is_blank(image):
                self._say(_BEYOND)
            for part in (part for part, view in enumerate(views) if not view):
                pixels = frame(image, framings[part])
                views[part] = _View(pixel_hash(pixels), None, pixels, keys[part])
        return _Prepared(list(filter(None, views)), file.hex()[:32] if file else None)

    def _warn_of_losses(self, framings: list[Framing], size: tuple[int, int], frames: int) -> None:
        cut = all(framing.mode == "crop" for framing in framings) and max(size) > 2.5 * min(size)
        if frames > 1:
            self._say(_FRAMES)
        if cut:
            self._say(_CROPPED)

    def _say(self, message: str) -> None:
        with self._lock:
            if message not in self._said:
                self._said.add(message)
                warn(message)

    def _features(self, runner: Runner, views: Sequence[_View]) -> Tensor:
        """(N, the part's width). Those that it has to compute go into the cache."""
        fresh = {view.hash: view.pixels for view in views if view.pixels is not None}
        batches = [np.stack(list(fresh.values()))] if fresh else []
        computed = dict(zip(fresh, runner.pixels(batches).numpy(), strict=True))
        entries = {view.key: (view.hash, computed[view.hash].tobytes()) for view in views if view.key}
        if self.cache and entries:
            self.cache.put(entries)
        features = [computed[view.hash] if view.features is None else view.features for view in views]
        return torch.from_numpy(np.stack(features))

    def _finish(self, batch: list[_Prepared], known: Known) -> list[Embedded | UnreadableImage]:
        features = [known(one.hash) for one in batch]
        unknown = [place for place, own in enumerate(features) if own is None]
        if unknown:
            by_part = zip(*(batch[place].views for place in unknown), strict=True)
            joined = side_by_side([self._features(*pair) for pair in zip(self.runners, by_part, strict=True)])
            for place, own in zip(unknown, joined.numpy(), strict=True):
                features[place] = own
        broken = UnreadableImage("the model's features of it are not finite numbers")
        return [
            Embedded(one.hash, own, one.content, self.model) if own is not None and np.isfinite(own).all() else broken
            for one, own in zip(batch, features, strict=True)
        ]
