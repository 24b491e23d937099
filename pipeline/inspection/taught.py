"""Keeps the patch features of a recogniser's taught images in step with its labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np
import torch

from pipeline.console import progress, some, warn
from pipeline.errors import PcocError
from pipeline.images.decoding import UnreadableImage
from pipeline.inspection.bank import Bank, typical
from pipeline.inspection.examining import Trimmed, examine, in_batches, trimmed
from pipeline.inspection.inspector import Inspector, inspector, tilings_of
from pipeline.inspection.patches import patches
from pipeline.inspection.tiling import Tiling, tiling_of_good
from pipeline.knowledge.examples import Example
from pipeline.knowledge.patch_features import PatchFeatures
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedder
from pipeline.sources.items import Item

FindItems = Callable[[Sequence[Example]], Iterator[Item]]  # Reads taught images again.
Pictures = Iterator[list[tuple[str, Trimmed]]]  # In batches, with their images' ids.


def _numbered(knowledge: Knowledge, examples: list[Example]) -> dict[str, int]:
    """By image id, a number that the images of one burst share."""
    ordered = sorted(examples, key=lambda e: e.id)
    bursts = {e.id: (e.label, e.group) if knowledge.settings.groups and e.group else e.id for e in ordered}
    if len(set(bursts.values())) < 2:
        bursts = {image: image for image in bursts}
    numbers: dict[object, int] = {}
    return {image: numbers.setdefault(burst, len(numbers)) for image, burst in bursts.items()}


def good_parts(knowledge: Knowledge) -> dict[str, int]:
    if not knowledge.inspects:
        return {}
    return _numbered(knowledge, [e for e in knowledge.examples if knowledge.classes[e.label].good])


def defective_parts(knowledge: Knowledge) -> dict[str, int]:
    goods = good_parts(knowledge)
    return _numbered(knowledge, [e for e in knowledge.examples if e.id not in goods])


def inspector_of(features: Mapping[str, PatchFeatures], goods: Mapping[str, int]) -> Inspector:
    return inspector(tuple(features[image] for image in goods), tuple(goods.values()))


def _pictures(embedder: Embedder, find: FindItems, examples: list[Example]) -> Pictures:
    """It refuses at the end, if any cannot be found."""
    missing = []

    def found() -> Iterator[tuple[str, Trimmed]]:
        for item, example in zip(progress(find(examples), len(examples), "Inspected"), examples, strict=True):
            if isinstance(item.content, UnreadableImage):
                missing.append(f"{item.name} ({item.content})")
            elif not missing:
                yield example.id, trimmed(item.content, embedder.model.config.intake)

    yield from in_batches(found())
    if missing:
        raise PcocError(
            f"Inspection needs the pictures of all taught images, and lacks {some(missing, 3)}. "
            "Teach them again with copies, or remove them. Nothing was changed."
        )


def _of_new_goods(
    embedder: Embedder, pictures: Pictures, goods: dict[str, int], kept: dict[str, PatchFeatures], width: int
) -> dict[str, PatchFeatures]:
    offers = {image: kept[image].typical for image in goods if image in kept}
    taught = tilings_of(kept[image] for image in offers)
    tilings: dict[str, Tiling] = {}
    with TemporaryFile() as waiting:  # For the bank, which needs all of them. They would not fit in memory.
        for batch in pictures:
            for image, view in batch:
                tilings[image] = tiling_of_good(view.picture.size, taught)
                taught.add(tilings[image])
            grids = patches(embedder.for_patches, [(view.picture, tilings[image]) for image, view in batch], width)
            for (image, _), grid in zip(batch, grids, strict=True):
                offers[image] = typical(grid.flatten(0, 1), len(goods))
                np.save(waiting, grid.half().numpy())
        if not tilings:
            return {}
        waiting.seek(0)
        bank = Bank.of([offers[image] for image in goods], list(goods.values()))
        found = {}
        for image, tiling in tilings.items():
            searched = bank.search(torch.from_numpy(np.load(waiting)), tiling, goods[image])
            found[image] = replace(searched, typical=offers[image])
    return found


def _renewable(knowledge: Knowledge, find: FindItems) -> set[str]:
    """The images whose stored patches lack a context, and whose pictures are at hand."""
    by_id = knowledge.examples.by_id
    old = [by_id[image][0] for image, own in knowledge.patches.items() if not own.context and image in by_id]
    return {e.id for e, item in zip(old, find(old), strict=True) if not isinstance(item.content, UnreadableImage)}


def with_taught_patches(knowledge: Knowledge, embedder: Embedder, find: FindItems) -> Knowledge:
    """With the patches of every taught image, and of no other. Every change to a recogniser ends with this."""
    goods = good_parts(knowledge)
    wanted = knowledge.examples.by_id if len(goods) > 1 else {}
    renewable = _renewable(knowledge, find)
    kept = {
        image: own
        for image, own in knowledge.patches.items()
        if image in wanted and image not in renewable and bool(len(own.typical)) == (image in goods)
    }
    fresh = [held[0] for image, held in wanted.items() if image not in kept]
    if not fresh:
        return knowledge if len(kept) == len(knowledge.patches) else replace(knowledge, patches=kept)

    if renewable:
        warn(f"Examining {len(renewable):,} parts of an earlier release again. `pcoc teach RECOGNIZER` saves that.")
    width = max((own.worst.shape[-1] for own in knowledge.patches.values()), default=0)
    new_goods = _pictures(embedder, find, [example for example in fresh if example.id in goods])
    kept |= _of_new_goods(embedder, new_goods, goods, kept, width)
    for batch in _pictures(embedder, find, [example for example in fresh if example.id not in goods]):
        found = examine(embedder, inspector_of(kept, goods), [view.picture for _, view in batch])
        kept |= {image: own for (image, _), own in zip(batch, found, strict=True)}
    return replace(knowledge, patches=kept)
