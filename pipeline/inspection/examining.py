"""Finds the patch features of images to judge, and of the taught ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from tempfile import TemporaryFile

import numpy as np
import torch
from PIL import Image

from pipeline.console import progress, some
from pipeline.errors import PcocError
from pipeline.images.decoding import Box, Content, Copy, Cut, UnreadableImage, taken_in
from pipeline.inspection.bank import Bank, typical
from pipeline.inspection.heat import Heat
from pipeline.inspection.patches import close_look, patches
from pipeline.knowledge.embedding import Results
from pipeline.knowledge.examples import Example
from pipeline.knowledge.patch_features import PatchFeatures
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded, Embedder
from pipeline.schema import Intake
from pipeline.sources.items import Item

FindItems = Callable[[Sequence[Example]], Iterator[Item]]  # Reads taught images again.


@dataclass(frozen=True, kw_only=True)
class Examined(Embedded):
    patches: PatchFeatures = field(repr=False)
    heat: Heat = field(repr=False)


def good_parts(knowledge: Knowledge) -> dict[str, int]:
    """By image id, a number that the images of one burst share."""
    if not knowledge.inspects:
        return {}
    goods = sorted((e for e in knowledge.examples if knowledge.classes[e.label].good), key=lambda e: e.id)
    bursts = {e.id: (e.label, e.group) if knowledge.settings.groups and e.group else e.id for e in goods}
    if len(set(bursts.values())) < 2:
        bursts = {image: image for image in bursts}
    numbers: dict[object, int] = {}
    return {image: numbers.setdefault(burst, len(numbers)) for image, burst in bursts.items()}


def _trimmed(content: Content, intake: Intake | None) -> tuple[Image.Image, tuple[int, int], Box]:
    """The picture, the size of the whole, and the picture's place in it."""
    edges = intake or Intake()
    if isinstance(content, Cut | Copy):
        edges = edges.untrimmed
    picture = taken_in(content, edges)
    right = edges.left + picture.width
    bottom = edges.top + picture.height
    return picture, (right + edges.right, bottom + edges.bottom), (edges.left, edges.top, right, bottom)


def _examine(embedder: Embedder, bank: Bank, content: Content) -> tuple[PatchFeatures, Heat]:
    picture, size, seen = _trimmed(content, embedder.model.config.intake)
    grid = patches(embedder.for_patches, picture)
    distances, found = bank.search(grid.flatten(0, 1))
    heat = Heat(distances.view(grid.shape[:2]).numpy(), size, seen)
    return replace(found, close=close_look(embedder.for_patches, picture, heat.peak(), grid.shape[1])), heat


def with_patches(embedder: Embedder, bank: Bank, results: Results) -> Results:
    for item, found in results:
        if isinstance(found, Embedded) and not isinstance(item.content, UnreadableImage):
            try:
                features, heat = _examine(embedder, bank, item.content)
                found = Examined(found.hash, found.features, found.content, found.model, patches=features, heat=heat)
            except UnreadableImage as error:
                found = error
        yield item, found


def _contents(find: FindItems, examples: list[Example]) -> Iterator[tuple[str, Content]]:
    """By image id. It refuses at the end, if any cannot be found."""
    missing = []
    for item, example in zip(progress(find(examples), len(examples), "Inspected"), examples, strict=True):
        if isinstance(item.content, UnreadableImage):
            missing.append(f"{item.name} ({item.content})")
        elif not missing:
            yield example.id, item.content
    if missing:
        raise PcocError(
            f"Inspection needs the pictures of all taught images, and lacks {some(missing, 3)}. "
            "Teach them again with copies, or remove them. Nothing was changed."
        )


def with_taught_patches(knowledge: Knowledge, embedder: Embedder, find: FindItems) -> Knowledge:
    """With the patches of every taught image, and of no other. Every change to a recogniser ends with this."""
    goods = good_parts(knowledge)
    wanted = knowledge.examples.by_id if len(goods) > 1 else {}
    kept = {
        image: own
        for image, own in knowledge.patches.items()
        if image in wanted and bool(len(own.typical)) == (image in goods)
    }
    fresh = [held[0] for image, held in wanted.items() if image not in kept]
    if not fresh:
        return knowledge if len(kept) == len(knowledge.patches) else replace(knowledge, patches=kept)
    new_goods = [example for example in fresh if example.id in goods]
    offers = {image: kept[image].typical for image in goods if image in kept}
    with TemporaryFile() as waiting:  # For the bank, which needs all of them. They would not fit in memory.
        for image, content in _contents(find, new_goods):
            x = patches(embedder.for_patches, _trimmed(content, embedder.model.config.intake)[0]).flatten(0, 1)
            offers[image] = typical(x, len(goods))
            np.save(waiting, x.half().numpy())
        waiting.seek(0)
        bank = Bank.of([offers[image] for image in goods], list(goods.values()))
        for example in new_goods:
            found = bank.search(torch.from_numpy(np.load(waiting)), goods[example.id])[1]
            kept[example.id] = replace(found, typical=offers[example.id])
    for image, content in _contents(find, [example for example in fresh if example.id not in goods]):
        kept[image] = _examine(embedder, bank, content)[0]
    return replace(knowledge, patches=kept)
