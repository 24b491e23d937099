"""Runs a transformer's frozen blocks once over a store's images, and keeps their tokens for later jobs."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pipeline.console import progress, say
from pipeline.episodes.augment import draw_augmentation
from pipeline.episodes.warp import warp
from pipeline.errors import PcocError
from pipeline.jobs.embedding import on_pool, pool_for, store_features
from pipeline.jobs.settings import MetaTrain
from pipeline.locations import Location, digest
from pipeline.model.compute import Compute
from pipeline.model.network import Model
from pipeline.model.runner import signature
from pipeline.model.settings import ComputeSettings
from pipeline.model.tokens import images_at_once, lower_tokens, token_shape
from pipeline.runs.settings import storage_root
from pipeline.store.pixels import Pixels
from pipeline.store.store import Store
from pipeline.store.tokens import TokenFiles
from pipeline.training.inputs import Caches, ViewedClasses

Piece = tuple[int, int]  # The number of a part, and of a piece of its files.


@torch.no_grad()
def _made(
    model: Model, pixels: Pixels, rows: np.ndarray, files: TokenFiles, piece: int, config: MetaTrain, compute: Compute
) -> np.ndarray:
    """A piece's tokens. They depend on the seed and on the piece's number alone."""
    numbers = files.numbers(piece)
    own = np.searchsorted(files.starts, numbers, side="right") - 1
    distinct, place = np.unique(own, return_inverse=True)
    images = torch.from_numpy(pixels(rows[distinct])[place]).to(compute.device)
    drawn = draw_augmentation(np.random.default_rng([config.seed, piece, 4]), config.augment, len(numbers))
    maps = {name: torch.from_numpy(array).to(compute.device) for name, array in drawn.items()}
    plain = torch.from_numpy(numbers == files.starts[own]).to(compute.device)
    found = []
    at_once = images_at_once(files.shape[0], compute)
    for batch in torch.arange(len(numbers), device=compute.device).split(at_once):
        geometry, colour = (maps[name][batch] if name in maps else None for name in ("geometry", "colour"))
        moved = warp(images[batch], geometry, colour, images.shape[1])
        views = images[batch].where(plain[batch, None, None, None], moved)
        found.append(lower_tokens(model, views, files.top, compute).half().cpu())
    tokens = torch.cat(found)
    if not tokens.isfinite().all():
        raise PcocError("The frozen blocks' tokens do not fit in half precision. Use --frozen, or --no-frozen.")
    return tokens.numpy()


def _maker(
    model: Model,
    store: Store,
    parts: Sequence[ViewedClasses],
    files: list[TokenFiles],
    config: MetaTrain,
    own: ComputeSettings,
) -> Callable[[Piece], np.ndarray]:
    compute = Compute.start(own)
    model = deepcopy(model).eval()
    compute.place(model)

    def make(piece: Piece) -> np.ndarray:
        part, number = piece
        pixels = Pixels(store, parts[part].split, model.config.framing)
        return _made(model, pixels, parts[part].classes.rows(), files[part], number, config, compute)

    return make


def _say_their_size(parts: Sequence[ViewedClasses], files: list[TokenFiles], to_make: int, cache: Location) -> None:
    """`to_make` is in bytes."""
    views = sum(int(one.views.sum()) for one in files)
    images = len({(part.split, row) for part in parts for row in part.classes.rows()})  # Parts may share some.
    size = views * files[0].view_bytes / 2**20
    made = "" if to_make else " They are there already."
    say(f"Tokens of {views:,} views of {images:,} images take {size:,.0f} MiB, and are read from {cache}.{made}")
    if cache.local:
        Path(cache.path).mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(cache.path).free
        if to_make > 0.9 * free:
            raise PcocError(
                f"{cache} has only {free / 2**20:,.0f} MiB free. Choose another --storage, or lower --views, "
                "--frozen-images or --image-size."
            )


def store_tokens(model: Model, store: Store, parts: Sequence[ViewedClasses], config: MetaTrain) -> list[TokenFiles]:
    """For each part, with a row for each of its images, in order. A job that is stopped keeps the pieces it made."""
    assert config.train_blocks
    shape = token_shape(model, config.train_blocks)
    assert shape
    cache = storage_root(config.storage) / "cache"
    blocks = [signature(model, config.precision), config.train_blocks, store.manifest.fingerprint]
    files = []
    for part in parts:
        images = hashlib.sha256(part.classes.rows().tobytes() + part.views.tobytes()).hexdigest()
        augmented = [config.augment, config.seed] if part.views.max() > 1 else []
        folder = cache / f"tokens-{digest(blocks, part.split, images, augmented)}"
        files.append(TokenFiles(folder, config.train_blocks, shape, part.views))
    pieces = [(part, number) for part, own in enumerate(files) for number in own.missing()]
    views = sum(len(files[part].numbers(number)) for part, number in pieces)
    _say_their_size(parts, files, views * files[0].view_bytes, cache)
    if pieces:
        store.check(*(part.split for part in parts))
        maker = partial(_maker, model, store, parts, files, config)
        made = progress(on_pool(maker, pieces, pool_for(model, views, config), config), views, "Made tokens of", len)
        for tokens, (which, number) in zip(made, pieces, strict=True):
            files[which].piece(number).write(tokens.tobytes())
    return files


def caches(store: Store, config: MetaTrain) -> Caches:
    return Caches(
        features=lambda model, parts: store_features(model, store, parts, config),
        tokens=lambda model, parts: store_tokens(model, store, parts, config),
    )
