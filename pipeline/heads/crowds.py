"""Cues on where an inbox's crowd is, and whether a taught class accounts for it.

A large cluster far from the taught images may be a new class, or a variety of a known class that is most of the inbox.
The taught images tell which: those of a common class lie in the midst of the inbox, with many of its images nearer to
them than their own classmates are.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.heads.constants import POLLED
from pipeline.heads.support import Support, totals

IMAGE_CUES = 4
CLASS_CUES = 7
INBOX_CUES = CLASS_CUES + 8
CROWD_CUES = IMAGE_CUES + CLASS_CUES + INBOX_CUES


def _polled(rows: Tensor) -> Tensor:
    return rows[:: -(-len(rows) // POLLED)]


def density(x: Tensor) -> Tensor:
    """(N, 2): each unit vector's mean cosine to the nearest twentieth of the others, and to the nearest quarter."""
    rows = torch.arange(len(x), device=x.device)
    found = []
    polled = _polled(rows)
    near, wide = (math.ceil(share * (len(polled) - 1)) for share in (0.05, 0.25))
    for part in rows.split(4096):
        top = (x[part] @ x[polled].T).masked_fill(part[:, None] == polled, -1).topk(wide).values
        found.append(torch.stack([top[:, :near].mean(1), top.mean(1)], 1))
    return torch.cat(found)


def _by_class(support: Support, values: Tensor) -> Tensor:
    return totals(support.weights * values, support.labels, support.classes) / support.counts


def _claimed(support: Support, taught: Tensor, inbox: Tensor) -> Tensor:
    """(S,): the share of the inbox that is nearer to a taught image than its classmates are, on average.

    That is about half of its class's share. An image with no classmate is given the others' distance.
    """
    own = (taught * support.classmates(taught)).sum(1) / (support.counts[support.labels] - 1).clamp(min=1)
    usual = (own[support.can_leave_out].sum() + 0.3) / (support.can_leave_out.sum() + 1)
    nearer = taught @ inbox.T - torch.where(support.can_leave_out, own, usual)[:, None]
    return ((50 * nearer).sigmoid().sum(1) + 0.5) / (len(inbox) + 1)


@dataclass(frozen=True)
class Crowd:
    images: Tensor  # (Q, IMAGE_CUES)
    classes: Tensor  # (K, CLASS_CUES)
    inbox: Tensor  # (INBOX_CUES,)

    @classmethod
    @torch.no_grad()
    def of(cls, support: Support, taught: Tensor, x: Tensor, dense: Tensor, known: Tensor, score: Tensor) -> "Crowd":
        """`taught` and `x` are unit vectors. The rest is of the inbox's images `x`, as they were judged alone."""
        polled = _polled(x)
        belief = known.exp()
        level = 2 * (score / 6).tanh()
        middle = polled.mean(0)
        sizes = belief.sum(0)
        shares = (sizes + 0.5 / support.classes) / (len(x) + 0.5)

        claimed = _by_class(support, _claimed(support, taught, polled).log())
        nearer_to_middle = (50 * ((taught @ middle)[:, None] - polled @ middle)).sigmoid().mean(1)
        central = _by_class(support, nearer_to_middle)
        fit = (level @ belief + level.mean()) / (sizes + 1)
        own = [shares.log() / 2 + 1, 3 * shares, claimed / 2 + 1, 4 * claimed.exp(), 4 * central - 2, 2 * fit]
        classes = torch.stack([*own, 2 / support.counts], 1)

        standardised = (dense - dense.mean(0)) / (dense.std(0, correction=0) + 0.02)
        images = torch.cat([standardised, 3 * (x @ middle)[:, None], (belief @ shares).log()[:, None] / 2 + 1], 1)

        of_largest = normalize(shares**3, p=1, dim=0) @ classes
        whole = [3 * middle.norm(), 3 * shares @ shares, claimed.amax() / 2 + 1, claimed.mean() / 2 + 2]
        whole += [4 * central.amax() - 2, 2 * level.mean()]
        counts = x.new_tensor([math.log(min(len(x), POLLED)) / 2 - 2, math.log(support.classes) / 2])
        return cls(images, classes, torch.cat([of_largest, torch.stack(whole), counts]))

    def pairs(self, candidates: Tensor) -> Tensor:
        """(Q, C, ·): all of them, for each image and each of its candidate classes."""
        others = torch.cat([self.images, self.inbox.expand(len(self.images), -1)], 1)
        return torch.cat([self.classes[candidates], others[:, None].expand(-1, candidates.shape[1], -1)], 2)
