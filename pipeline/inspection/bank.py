"""The bank of good patches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.inspection.layout import layout_of
from pipeline.inspection.tiling import Tiling
from pipeline.knowledge.patch_features import Context, PatchFeatures

BANK = 4000  # Patches. It bounds the time of a search, however many good parts there are.
SKETCH, SHORTLIST = 96, 4  # A search is made in so many dimensions, and its best few are then measured in all.
WORST = 32  # The most unusual patches of an image, from which its score and its type can be found with any later bank.
SAMPLE = 32  # Patches of an image that give its usual distance, with any later bank.
APART = 3  # In patches. Those that are nearer to a patch may be of the same defect.
LOOK = 1.3  # The weight of the close look in a defect's vector. It varies less than the other part does.
EXTENT, TURN = 1, 1.5  # The same of the defect's extent, which is an angle: so many times the log of the spread.
SHARPNESS = 2  # In a defect's vector, a patch weighs e to the power of this times its standardised distance.


def spread_out(x: Tensor, count: int) -> Tensor:
    """So many rows that leave no other far from all of them. They are drawn in rounds, the distant ones first."""
    if len(x) <= count:
        return torch.arange(len(x))
    random = torch.Generator().manual_seed(0)
    sketch = torch.randn(x[0].numel(), 64, generator=random)
    points = normalize(torch.cat([part.flatten(1).float() @ sketch for part in x.split(4096)]))
    distance = torch.ones(len(x))
    chosen = []
    step = max(1, count // 256)
    for start in range(0, count, step):
        race = distance.pow(4).clamp(min=1e-30) / torch.empty(len(x)).exponential_(generator=random)
        chosen.append(race.masked_fill(distance < 0, -1).topk(min(step, count - start)).indices)
        distance = distance.minimum((1 - (points @ points[chosen[-1]].T).amax(1)).clamp(min=0))
        distance[chosen[-1]] = -1
    return torch.cat(chosen)


def typical(patches: Tensor, goods: int) -> Tensor:
    """All good parts together offer about twice the bank takes."""
    return patches[spread_out(patches, max(WORST, 2 * BANK // max(goods, 20)))].half()


def _isolation(patches: Tensor, columns: int, places: Tensor) -> Tensor:
    """How far the patches at these places are from all those elsewhere in the image. A pattern repeats, even one that
    no good part has shown, and a defect seldom does."""
    every = torch.arange(len(patches))
    down = (every // columns - places[:, None] // columns).abs()
    across = (every % columns - places[:, None] % columns).abs()
    beside = down.maximum(across) <= APART
    nearest = [(layer[places] @ layer.T).masked_fill(beside, 0).amax(1) for layer in patches.unbind(1)]
    return (1 - torch.stack(nearest).mean(0)).clamp(min=0)


@dataclass(frozen=True)
class Bank:
    patches: Tensor  # (B, depths, D)
    owners: Tensor  # (B,): the good part, or the burst of them, that each came from.

    @classmethod
    def of(cls, offers: Sequence[Tensor], owners: Sequence[int]) -> "Bank":
        pool = torch.cat(list(offers))
        sizes = torch.tensor([len(offer) for offer in offers])
        rows = spread_out(pool, BANK)
        return cls(pool[rows].float(), torch.tensor(owners).repeat_interleave(sizes)[rows])

    @cached_property
    def _sketches(self) -> list[tuple[Tensor, Tensor]]:
        """For each depth, the directions in which the patches differ most, and the patches in those."""
        layers = self.patches.unbind(1)
        axes = [torch.linalg.eigh(layer.T @ layer)[1][:, -SKETCH:] for layer in layers]
        return [(own, layer @ own) for own, layer in zip(axes, layers, strict=True)]

    def _nearest(self, x: Tensor, depth: int, without: int | None) -> Tensor:
        axes, sketches = self._sketches[depth]
        rough = (x @ axes @ sketches.T).numpy()
        if without is not None:
            rough[:, self.owners.numpy() == without] = -2
        shortlist = []
        for _ in range(SHORTLIST):  # Several times as fast as topk.
            shortlist.append(rough.argmax(1))
            rough[np.arange(len(x)), shortlist[-1]] = -2
        few = self.patches[torch.from_numpy(np.stack(shortlist, 1)), depth]
        return few[torch.arange(len(x)), (few * x[:, None]).sum(2).argmax(1)]

    def nearest(self, x: Tensor, without: int | None = None) -> tuple[Tensor, Tensor]:
        """Each row's mean cosine distance to the nearest good patches, and those patches. Each depth finds its own,
        so that twenty good parts also vouch for new combinations of what they show."""
        found = []
        for part in x.float().split(192):
            found.append(
                torch.stack([self._nearest(own, depth, without) for depth, own in enumerate(part.unbind(1))], 1)
            )
        good = torch.cat(found)
        return (1 - (x.float() * good).sum(2).mean(1)).clamp(min=1e-6), good

    def search(self, grid: Tensor, tiling: Tiling, without: int | None = None) -> PatchFeatures:
        """What is kept of a picture's patches (rows, columns, depths, D)."""
        patches = grid.flatten(0, 1).float()
        distances = self.nearest(patches, without)[0]
        places = distances.topk(min(WORST, len(patches))).indices
        sample = torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))[:SAMPLE]
        context = Context(
            tiling=torch.tensor(tiling),
            distances=distances.view(grid.shape[:2]),
            places=places,
            isolation=_isolation(patches, grid.shape[1], places),
            sample=patches[sample].half(),
            layout=layout_of(grid),
        )
        worst = patches[places].half()
        return PatchFeatures(worst, distances.std(), worst[:0].clone(), torch.empty(0), context)

    def defect(self, kept: PatchFeatures) -> Tensor:
        """How the worst patches differ from their nearest good ones, their extent, and what the place looks like."""
        distance, near = self.nearest(kept.worst)
        weights = (SHARPNESS * distance / kept.spread.clamp(min=1e-6)).softmax(0)
        difference = normalize(weights @ (kept.worst.float() - near).flatten(1), dim=0)
        angle = TURN * kept.spread.clamp(min=1e-6).log()
        extent = torch.stack([angle.cos(), angle.sin()])
        return torch.cat([difference, EXTENT * extent, LOOK * kept.close])
