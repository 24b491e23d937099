"""Finds the patch features of images to judge."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from pipeline.heads.constants import FALSE_ALARMS
from pipeline.images.decoding import Box, Content, Copy, Cut, UnreadableImage, taken_in
from pipeline.inspection.detector import Detector
from pipeline.inspection.heat import Heat
from pipeline.inspection.inspector import Inspector
from pipeline.inspection.patches import AT_ONCE, close_looks, close_square, patches
from pipeline.inspection.tiling import Size, own_tiling, tilings_like
from pipeline.knowledge.embedding import Results
from pipeline.knowledge.patch_features import PatchFeatures
from pipeline.model.embedder import Embedded, Embedder
from pipeline.schema import Intake
from pipeline.sources.items import Item

T = TypeVar("T")
V = TypeVar("V", bound="Trimmed | None")
Closely = Callable[[PatchFeatures], bool]  # Whether an image is worth a close look.


class Trimmed(NamedTuple):
    picture: Image.Image
    size: Size  # Of the whole.
    seen: Box  # The picture's place in that.


@dataclass(frozen=True, kw_only=True)
class Examined(Embedded):
    patches: PatchFeatures = field(repr=False)
    size: Size
    seen: Box


def trimmed(content: Content, intake: Intake | None) -> Trimmed:
    edges = intake or Intake()
    if isinstance(content, Cut | Copy):
        edges = edges.untrimmed
    picture = taken_in(content, edges)
    right = edges.left + picture.width
    bottom = edges.top + picture.height
    return Trimmed(picture, (right + edges.right, bottom + edges.bottom), (edges.left, edges.top, right, bottom))


def in_batches(pictures: Iterable[tuple[T, V]]) -> Iterator[list[tuple[T, V]]]:
    """Of tiles enough to keep all threads at work."""
    batch = []
    tiles = 0
    for key, view in pictures:
        batch.append((key, view))
        tiles += own_tiling(view.picture.size).tiles if isinstance(view, Trimmed) else 1
        if tiles >= AT_ONCE:
            yield batch
            batch = []
            tiles = 0
    if batch:
        yield batch


def _misfit(kept: PatchFeatures) -> float:
    assert kept.context
    return kept.context.distances.mean().item()


@lru_cache(2)
def _by_goods_alone(inspector: Inspector) -> Detector:
    """It places the close look, so that this is the same whichever defects are taught."""
    return Detector(inspector, (), FALSE_ALARMS)


def examine(
    embedder: Embedder, inspector: Inspector, pictures: Sequence[Image.Image], closely: Closely = lambda kept: True
) -> list[PatchFeatures]:
    """A picture that may be at either of two scales is taken at the one at which it is more like the good parts."""
    runner = embedder.for_patches
    bank = inspector.bank
    choices = [tilings_like(picture.size, inspector.tilings) for picture in pictures]
    tiled = [(picture, tiling) for picture, own in zip(pictures, choices, strict=True) for tiling in own]
    grids = patches(runner, tiled, bank.patches.shape[-1])
    found = [min((bank.search(next(grids), tiling) for tiling in own), key=_misfit) for own in choices]

    squares: dict[int, np.ndarray] = {}
    for place, (picture, kept) in enumerate(zip(pictures, found, strict=True)):
        if closely(kept):
            heat = Heat(_by_goods_alone(inspector).heat(kept), picture.size, (0, 0, *picture.size))
            squares[place] = close_square(runner, picture, heat.peak(), heat.values.shape[1])
    for place, close in zip(squares, close_looks(runner, list(squares.values())), strict=True):
        found[place] = replace(found[place], close=close)
    return found


def with_patches(embedder: Embedder, inspector: Inspector, results: Results, closely: Closely) -> Results:
    def decoded() -> Iterator[tuple[tuple[Item, Embedded | UnreadableImage], Trimmed | None]]:
        for item, found in results:
            if isinstance(found, UnreadableImage) or isinstance(item.content, UnreadableImage):
                yield (item, found), None
                continue
            try:
                yield (item, found), trimmed(item.content, embedder.model.config.intake)
            except UnreadableImage as error:
                yield (item, error), None

    for batch in in_batches(decoded()):
        pictures = [view.picture for _, view in batch if view]
        features = iter(examine(embedder, inspector, pictures, closely) if pictures else ())
        for (item, found), view in batch:
            if view and isinstance(found, Embedded):
                found = Examined(**vars(found), patches=next(features), size=view.size, seen=view.seen)
            yield item, found
