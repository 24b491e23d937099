"""Looks at the patches of images, for a recogniser that was taught good parts."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from PIL import Image

from pipeline.console import progress, some
from pipeline.data.images import Box, Content, Copy, Cut, UnreadableImage, taken_in
from pipeline.errors import PcocError
from pipeline.inspection.bank import Bank, Kept, typical
from pipeline.inspection.heat import Heat
from pipeline.inspection.patches import close_look, patches
from pipeline.model.embedder import Embedded, Embedder
from pipeline.recognition import originals, reading
from pipeline.recognition.examples import Example
from pipeline.recognition.knowledge import Knowledge
from pipeline.schema import Intake


@dataclass(frozen=True, kw_only=True)
class Looked(Embedded):
    kept: Kept = field(repr=False)
    heat: Heat = field(repr=False)


def _taken(content: Content, intake: Intake | None) -> tuple[Image.Image, tuple[int, int], Box]:
    """The picture, the size of the whole, and the picture's place in it."""
    edges = Intake() if not intake or isinstance(content, Cut | Copy) else intake
    picture = taken_in(content, edges)
    right, bottom = edges.left + picture.width, edges.top + picture.height
    return picture, (right + edges.right, bottom + edges.bottom), (edges.left, edges.top, right, bottom)


def _inspected(embedder: Embedder, bank: Bank, content: Content) -> tuple[Kept, Heat]:
    picture, size, seen = _taken(content, embedder.model.config.intake)
    grid = patches(embedder, picture)
    distances, kept = bank.search(grid.flatten(0, 1))
    heat = Heat(distances.view(grid.shape[:2]).numpy(), size, seen)
    return replace(kept, close=close_look(embedder, picture, heat.peak(), grid.shape[1])), heat


def looked(embedder: Embedder, results: reading.Results, knowledge: Knowledge) -> reading.Results:
    for image, found in results:
        if knowledge.inspector and isinstance(found, Embedded):
            try:
                kept, heat = _inspected(embedder, knowledge.inspector.bank, image.content)  # type: ignore[arg-type]
                found = Looked(**vars(found), kept=kept, heat=heat)
            except UnreadableImage as error:
                found = error
        yield image, found


def _pictures(folder: Path | None, examples: list[Example]) -> Iterator[Content]:
    missing = []
    for image in progress(originals.listed(folder, examples), len(examples), "Inspected"):
        if isinstance(image.content, UnreadableImage):
            missing.append(image.name)
        elif not missing:
            yield image.content
    if missing:
        raise PcocError(
            f"Inspection needs the pictures of all taught images, and of {some(missing)} {originals.GONE}. "
            "Teach them again with copies, or remove them. Nothing was changed."
        )


def completed(embedder: Embedder, folder: Path | None, knowledge: Knowledge) -> Knowledge:
    """With the patches of every taught image, and of no other. Every change to a recogniser ends with this."""
    goods = knowledge.good_parts
    wanted = knowledge.examples.by_id if len(set(goods.values())) > 1 else {}
    kept = {k: v for k, v in knowledge.patches.items() if k in wanted and bool(len(v.typical)) == (k in goods)}
    if len(kept) == len(wanted) == len(knowledge.patches):
        return knowledge
    fresh = sorted((held[0] for image, held in wanted.items() if image not in kept), key=lambda e: e.id not in goods)
    if not fresh:
        return replace(knowledge, patches=kept)
    found = _pictures(folder, fresh)
    new_goods, offers = [e.id for e in fresh if e.id in goods], {k: kept[k].typical for k in goods if k in kept}
    with TemporaryFile() as waiting:  # For the bank, which needs all of them. They would not fit in memory.
        for image, content in zip(new_goods, found, strict=False):
            x = patches(embedder, _taken(content, embedder.model.config.intake)[0]).flatten(0, 1)
            offers[image] = typical(x, len(goods))
            np.save(waiting, x.half().numpy())
        waiting.seek(0)
        bank = Bank.of([offers[image] for image in goods], list(goods.values()))
        for image in new_goods:
            kept[image] = replace(
                bank.search(torch.from_numpy(np.load(waiting)), goods[image])[1], typical=offers[image]
            )
    kept |= {e.id: _inspected(embedder, bank, one)[0] for one, e in zip(found, fresh[len(new_goods) :], strict=True)}
    return replace(knowledge, patches=kept)
