"""The bank of good patches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.knowledge.patch_features import PatchFeatures

BANK = 4000  # Patches. It bounds the time of a search, however many good parts there are.
SKETCH, SHORTLIST = 96, 4  # A search is made in so many dimensions, and its best few are then measured in all.
WORST = 32  # The most unusual patches of an image, from which its score and its type can be found with any later bank.
TOP = 2  # An image's score is the mean distance of this many patches. More would dilute a small defect.
LOOK = 1.3  # The weight of the close look in a defect's vector. It varies less than the other part does.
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

    def nearest(self, x: Tensor, without: int | None = None) -> tuple[Tensor, Tensor]:
        """Each row's mean cosine distance to the nearest good patches, and those patches. Each depth finds its own,
        so that twenty good parts also vouch for new combinations of what they show."""
        found = []
        for part in x.float().split(256):
            near = []
            for depth, (axes, sketches) in enumerate(self._sketches):
                rough = part[:, depth] @ axes @ sketches.T
                rough = rough if without is None else rough.masked_fill(self.owners == without, -2)
                few = self.patches[:, depth][rough.topk(SHORTLIST).indices]
                near.append(few[torch.arange(len(few)), (few @ part[:, depth, :, None]).argmax(1)[:, 0]])
            found.append(torch.stack(near, 1))
        return (1 - (x.float() * (good := torch.cat(found))).sum(2).mean(1)).clamp(min=1e-6), good

    def search(self, patches: Tensor, without: int | None = None) -> tuple[Tensor, PatchFeatures]:
        """All distances, and what is kept."""
        distance = self.nearest(patches, without)[0]
        worst = patches[distance.topk(min(WORST, len(distance))).indices].half()
        return distance, PatchFeatures(worst, distance.std(), worst[:0].clone(), torch.empty(0))

    def score(self, kept: PatchFeatures, without: int | None = None) -> float:
        return self.nearest(kept.worst, without)[0].topk(TOP).values.mean().item()

    def defect(self, kept: PatchFeatures) -> Tensor:
        """How the worst patches differ from their nearest good ones, and what the place looks like."""
        distance, near = self.nearest(kept.worst)
        weights = (SHARPNESS * distance / kept.spread.clamp(min=1e-6)).softmax(0)
        difference = normalize(weights @ (kept.worst.float() - near).flatten(1), dim=0)
        return torch.cat([difference, LOOK * kept.close])
