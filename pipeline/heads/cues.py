"""What is measured of an image, alone and among others. No cue depends on the number of dimensions.

A view is a set of unit vectors for the same images. C is the number of candidate classes of a query.
"""

import math
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad

from pipeline.heads.constants import CENTRING, DIMENSIONS, HOPS, NEIGHBOURS
from pipeline.heads.crowds import density
from pipeline.heads.metric import Metric, Scatter, balanced_centre
from pipeline.heads.neighbours import nearest
from pipeline.heads.statistics import Evidence
from pipeline.heads.support import Support, totals

PAIR_CUES, TASK_CUES = 7, 4  # Of one view.
_VALUES = 2**22  # Bounds the array of cosines to all taught images.


def _mean_and_spread(values: Tensor, weights: Tensor) -> Tensor:
    weights = weights / weights.sum().clamp(min=1e-6)
    mean = weights @ values
    return torch.stack([mean, 3 * (weights @ (values - mean).square() + 1e-4).sqrt()])


def margins(values: Tensor) -> Tensor:
    """How far each of the last axis's values lies above the best of the others. A lone one's rival is 0."""
    top = pad(values, (0, 1)).topk(2).values if values.shape[-1] < 2 else values.topk(2).values
    return values - torch.where(values == top[..., :1], top[..., 1:], top[..., :1])


@dataclass(frozen=True)
class View:
    """The taught classes in one view."""

    x: Tensor  # (S, D): the taught images.
    members: Tensor  # (K, M)
    sums: Tensor  # (K, D)
    directions: Tensor  # (K, D)
    tightness: Tensor  # (K,): the cosine of a left-out image to the rest of its class.
    task: Tensor  # (4,): the mean and spread of that cosine, and of the one to the nearest other class.

    @classmethod
    def of(cls, support: Support, x: Tensor, sums: Tensor | None = None) -> "View":
        labels = support.labels
        weights = support.weights * support.can_leave_out
        own = (x * normalize(support.classmates(x), eps=1e-4)).sum(1)
        known = _mean_and_spread(own, weights / support.counts[labels].sqrt())
        sums = support.sums(x) if sums is None else sums
        directions = normalize(sums)
        some = slice(None, None, -(-len(x) // 512))
        rival = (x[some] @ directions.T).scatter(1, labels[some, None], -1).amax(1) * (support.classes > 1)
        size = support.classes  # The task's mean counts as one more image of each class.
        tightness = (totals(weights * own, labels, size) + known[0]) / (totals(weights, labels, size) + 1)
        task = torch.cat([known, _mean_and_spread(rival, support.weights[some].clamp(max=1))])
        return cls(x, support.members, sums, directions, tightness, task)

    def cues(self, query: Tensor, candidates: Tensor) -> Tensor:
        """(Q, C, 7): the cosines to a class's mean and to its nearest image, and how they compare with others."""
        mean = (query @ self.directions.T).gather(1, candidates)
        member = (query @ self.x.T).gather(1, self.members[candidates].flatten(1))
        member = member.unflatten(1, (candidates.shape[1], -1)).amax(2)
        tightness = self.tightness[candidates]
        rival = self.task[2]
        usual = (mean - rival) / ((self.task[0] - rival).abs() + 0.1)
        standardised = ((mean - tightness) / (2 * self.task[1] + 0.03)).tanh()
        leads = 2 * margins(mean), 2 * margins(member)
        return 2 * torch.stack([mean, member, *leads, tightness, usual / 2, standardised], 2)

    def rows_at_once(self) -> int:
        return max(1, _VALUES // max(len(self.x), 1024))


def _clarity(views: list[View], left_out: float) -> Tensor:
    """(10,): in each view, the logarithms of the gap from the own class to the next and of the two spreads. They fade
    as fewer images could be `left_out` to measure them."""
    own, own_spread, rival, rival_spread = torch.stack([view.task for view in views], 1)
    logs = torch.cat([(own - rival).clamp(min=0) + 0.1, own_spread, rival_spread + 0.05]).log() + 1.2
    return pad(3 * logs, (0, 1), value=1) * left_out / (left_out + 8)


@dataclass(frozen=True)
class Alone:
    """What is fitted to the taught images, to judge any other by itself. The first view is that of Eq. 5 to 9."""

    support: Support
    metrics: tuple[Metric, ...]
    views: tuple[View, ...]
    lengths: Tensor  # (views,): the usual length of a taught image, before it is made a unit vector.
    task: Tensor
    clarity: Tensor

    @classmethod
    def of(cls, support: Support) -> "Alone":
        """The views: whitened within classes, whitened within and between them, and as the encoder gave them."""
        classes = support.classes
        within = support.scatter
        unlabelled = support.unlabelled
        centre = support.means.mean(0) * classes / (classes + 1)
        between = Scatter((support.means - centre) * support.counts.clamp(max=5).sqrt()[:, None], classes - 1)
        if unlabelled and classes > 1:
            centre = unlabelled.mean.to(centre) / CENTRING
        if unlabelled:
            within += unlabelled.scatter
        metrics = (within.metric(CENTRING * centre), (within + between).metric(CENTRING * centre), Metric(0 * centre))
        views = []
        lengths = []
        for metric in metrics:
            x = metric(support.z)
            lengths.append(x.norm(dim=1).mean().clamp(min=1e-6))
            views.append(View.of(support, normalize(x), support.sums(x) / lengths[-1]))
        left_out = float(support.weights @ support.can_leave_out.to(centre))
        residuals = support.scatter.count
        sizes = [math.log(classes) / 2, 1 / classes, 4 / (left_out + 4), math.log1p(within.count) / 4]
        sizes += [residuals / (within.count + 1), float((1 / support.counts).mean())]
        # Whitening has seen the taught images, and flatters them by about as much as it shortens them.
        flattery = 2 * (torch.stack(lengths[:2]) / lengths[2]).log()
        task = torch.cat([*(2 * view.task for view in views), flattery, centre.new_tensor(sizes)])
        return cls(support, metrics, tuple(views), torch.stack(lengths), task, _clarity(views, left_out))

    def evidence(self, z: Tensor) -> Evidence:
        """For Eq. 8 and 9, with a variance of 1 in each of `DIMENSIONS`."""
        x = normalize(self.metrics[0](z))
        sums = self.views[0].sums
        squares = (sums.square().sum(1)[None], x @ sums.T, torch.ones_like(x[:, :1]))
        sum_sq, dot, z_sq = (DIMENSIONS * values for values in squares)
        return Evidence(self.support.counts[None], sum_sq, dot, z_sq, DIMENSIONS)

    def cues(self, z: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Those of each query and candidate (Q, C, ·), and those of each query (Q, ·)."""
        mapped = [metric(z) for metric in self.metrics]
        pairs = [view.cues(normalize(x), candidates) for view, x in zip(self.views, mapped, strict=True)]
        lengths = (torch.stack([x.norm(dim=1) for x in mapped], 1) / self.lengths + 1e-3).log().clamp(-1, 1)
        shots = self.support.counts[candidates][..., None]
        images = torch.cat([4 * lengths, self.task.expand(z.shape[0], -1)], 1)
        return torch.cat([*pairs, 2 / shots, 2 / shots.sqrt()], 2), images


@dataclass(frozen=True)
class Graph:
    """The taught images, and after them an inbox's, each linked to its nearest neighbours.

    It has seen no label, so a taught image is like any other of its class, and can stand in for a known one.
    """

    z: Tensor  # (N, D)
    centre: Tensor
    scatter: Scatter
    views: tuple[Tensor, ...]  # Whitened by neighbours' residuals; then smoothed over one hop, and over all.
    near: Tensor  # (N, J)
    weights: Tensor  # (N, J), with a sum of 1.
    edges: Tensor  # (N, J, ·): cues of each link.
    nodes: Tensor  # (N, ·): cues of each image.
    density: Tensor  # (N, ·)

    @classmethod
    def of(cls, support: Support, inbox: Tensor) -> "Graph":
        """It needs two images in all."""
        z = torch.cat([support.z, inbox])
        centre = balanced_centre(z, support.means) * (0.9 if support.classes < 2 else 1)
        scatter = Scatter.among_neighbours(z, z - centre)
        whitened = scatter.metric(centre)(z)
        x = normalize(whitened)
        cosines, near = nearest(x, NEIGHBOURS)
        mutual = (near[near] == torch.arange(len(z), device=z.device)[:, None, None]).any(2).to(z.dtype)
        ranks = torch.arange(near.shape[1], device=z.device).expand_as(near) / NEIGHBOURS
        weights = normalize((mutual + 0.1) * (-2 * ranks).exp(), p=1)
        around = embedding_bag(near, x, per_sample_weights=weights, mode="sum")
        once = normalize(x + 2 * around)
        far = spread(once, near, weights)
        profile = pad(cosines, (0, NEIGHBOURS - near.shape[1]))[:, [0, 2, 5, NEIGHBOURS - 1]]
        lengths = whitened.norm(dim=1).clamp(min=1e-6)
        own = [mutual.mean(1), around.norm(dim=1), far.norm(dim=1), 2 * (lengths / lengths.mean()).log().clamp(-1, 1)]
        nodes = 2 * torch.cat([profile, torch.stack(own, 1)], 1)
        nodes = torch.cat([nodes, nodes[:, :7].mean(0).expand(len(z), -1)], 1)
        edges = torch.stack([3 * cosines, 5 * (cosines - cosines[:, :1]), 5 * (cosines - cosines[near, -1]), mutual], 2)
        views = (x, once, normalize(far))
        edges = torch.cat([edges, ranks[..., None]], 2)
        return cls(z, centre, scatter, views, near, weights, edges, nodes, density(x.detach()))

    def cues(self, support: Support, taught: Tensor, asked: Tensor, candidates: Tensor) -> tuple[Tensor, ...]:
        """With `support` at the rows `taught`: the cues of the rows `asked` and their candidates (Q, C, ·), those of
        the rows alone (Q, ·), and all rows in a view that is whitened within the taught classes too."""
        informed = normalize((self.scatter + support.scatter).metric(self.centre)(self.z))
        pairs = []
        tasks = []
        for x in (informed, *self.views[1:]):
            view = View.of(support, x[taught])
            parts = zip(asked.split(view.rows_at_once()), candidates.split(view.rows_at_once()), strict=True)
            pairs.append(torch.cat([view.cues(x[rows], among) for rows, among in parts]))
            tasks.append(2 * view.task)
        # Label propagation, in units of what each image would get if all labels were spread evenly.
        seeds = self.z.new_zeros(len(self.z), support.classes)
        seeds[taught, support.labels] = support.weights * len(self.z) / support.classes / support.counts[support.labels]
        first = embedding_bag(self.near, seeds, per_sample_weights=self.weights, mode="sum")
        reached = [first[asked], spread(first, self.near, self.weights)[asked]]
        pairs += [(labels.gather(1, candidates)[..., None] + 0.02).log() / 2 for labels in reached]
        totals = [(labels.sum(1, True) + 0.02).log() / 2 for labels in reached]
        sizes = self.z.new_tensor([math.log(len(asked)) / 3, math.log(len(asked) / len(taught)) / 2])
        task = torch.cat([*tasks, sizes]).expand(len(asked), -1)
        return torch.cat(pairs, 2), torch.cat([self.nodes[asked], *totals, task], 1), informed


def spread(values: Tensor, near: Tensor, weights: Tensor) -> Tensor:
    """Diffuses the rows of `values` along the graph. Each hop keeps a tenth of where it started."""

    def hop(now: Tensor, _: int) -> Tensor:
        return embedding_bag(near, now, per_sample_weights=weights, mode="sum").lerp(values, 0.1)

    return reduce(hop, range(HOPS), values)
