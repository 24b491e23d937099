"""Puts new images into groups: Ward's tree proposes merges, and the served head's α, β and Σε judge them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.constants import DIMENSIONS, NEIGHBOURS
from pipeline.heads.cues import Graph, View
from pipeline.heads.neighbours import components, nearest
from pipeline.heads.network import ServedHead
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.support import Support


def merge_log_odds(head: PosteriorHead, counts: Tensor, sum_sq: Tensor, dot: Tensor, clusters: Tensor) -> Tensor:
    """Of one class against two: Eq. 8 integrated over the class mean and tempered, and Eq. 6 and 7.

    `counts` and `sum_sq` (2, M) are n and ‖S‖² of unit vectors, `dot` is S·S', and `clusters` counts those left after.
    """
    alpha = head.alpha
    noise = head.noise_var
    prior = head.prior_var

    def log_weight(n: Tensor, sum_sq: Tensor) -> Tensor:
        fit = sum_sq / (noise * (n + noise / prior)) - torch.log1p(n * prior / noise)
        return DIMENSIONS / 2 / head.temperature * fit + torch.lgamma(n - alpha) - torch.lgamma(1 - alpha)

    apart = log_weight(counts, sum_sq).sum(0) + (head.beta + alpha * clusters).log()
    return log_weight(counts.sum(0), sum_sq.sum(0) + 2 * dot) - apart


def _ward(x: Tensor) -> np.ndarray:
    """(N − 1, 2): the clusters of each merge. Merge m makes cluster N + m. Only neighbours' clusters are tried."""
    from scipy.sparse import coo_array
    from sklearn.cluster import ward_tree

    near = nearest(x, NEIGHBOURS)[1].cpu().numpy()
    links = np.stack([np.arange(len(x)).repeat(near.shape[1]), near.ravel()])
    firsts = np.unique(components(links, len(x)), return_index=True)[1]
    links = np.c_[links, np.stack([firsts[:-1], firsts[1:]])]  # The tree needs one connected graph.
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), (len(x), len(x)))
    return ward_tree(x.cpu().numpy(), connectivity=graph)[0]


@dataclass(frozen=True)
class Tree:
    """M merges of M + 1 images, and what is measured of each."""

    children: np.ndarray  # (M, 2)
    counts: Tensor  # (2, M), the smaller cluster first.
    sum_sq: Tensor  # (2, M)
    dot: Tensor  # (M,)
    cues: Tensor  # (M, ·)

    @classmethod
    @torch.no_grad()
    def of(cls, graph: Graph, support: Support, rows: Tensor, p_novel: Tensor) -> "Tree":
        """Of two or more of the graph's `rows`."""
        children = _ward(graph.views[1][rows])
        sizes = _summed(children, p_novel.new_ones(len(rows)))
        children = np.take_along_axis(children, sizes[children].argsort(dim=1, stable=True).cpu().numpy(), 1)
        counts = sizes[children.T]
        cues = []
        measured = []
        for x in graph.views:
            sums = _summed(children, x[rows])
            sum_sq = sums.square().sum(1)[children.T]
            dot = (sums[children[:, 0]] * sums[children[:, 1]]).sum(1)
            between = dot / counts.prod(0)
            within = (sum_sq - counts + between) / (counts * (counts - 1) + 1)
            cosine = dot / sum_sq.prod(0).sqrt().clamp(min=1e-6)
            cues += [2 * torch.stack([cosine, between, *within], 1)]
            measured.append((sum_sq, dot))
        own = _summed(children, torch.stack([2 * p_novel, graph.nodes[rows, 1]], 1))[children.T] / counts[..., None]
        task = [graph.nodes[rows, :4].mean(0), p_novel.new_tensor([math.log(len(rows)) / 3, support.classes > 0])]
        for x in graph.views[:2]:  # How tight and how far apart the taught classes are.
            task.append(2 * View.of(support, x[: len(support.z)]).task if support.classes else x.new_zeros(4))
        later = (torch.arange(len(children), device=rows.device) / len(children))[:, None]
        cues += [*own, counts.log().T / 2, later, torch.cat(task).expand(len(children), -1)]
        return cls(children, counts, *measured[1], torch.cat(cues, 1))

    def log_odds(self, head: ServedHead) -> Tensor:
        """(M,): that a merge's two clusters are one class. A class's images are no independent draws, so the first
        term's evidence counts only by its logarithm once it is large."""
        clusters = torch.arange(len(self.dot), 0, -1).to(self.dot)
        first = merge_log_odds(head.posterior, self.counts, self.sum_sq, self.dot, clusters).asinh()
        return first + head.merges(self.cues)[:, 0]

    def agreement(self, labels: Tensor) -> Tensor:
        """(M,): the cosine between the two clusters' counts of each true class, which training aims at."""
        found = _summed(self.children, torch.nn.functional.one_hot(labels.unique(return_inverse=True)[1]).float())
        first, second = found[self.children.T]
        return torch.cosine_similarity(first, second).clamp(max=1)

    def cut(self, log_odds: Tensor) -> Tensor:
        """Each image's group. A subtree is one if its merges, weighed by the images that they move, favour that."""
        gains = ((log_odds / 2).tanh() * self.counts[0]).tolist()
        leaves = len(self.children) + 1
        whole = [0.0] * leaves
        best = [0.0] * leaves
        for (a, b), gain in zip(self.children.tolist(), gains, strict=True):
            whole.append(whole[a] + whole[b] + gain)
            best.append(max(whole[-1], best[a] + best[b]))
        group = list(range(len(whole)))
        for node, (a, b) in reversed(list(enumerate(self.children.tolist(), leaves))):
            if group[node] != node or whole[node] >= best[node]:
                group[a] = group[b] = group[node]
        return torch.tensor(group[:leaves]).unique(return_inverse=True)[1]


def _summed(children: np.ndarray, values: Tensor) -> Tensor:
    """The leaves' values, and after them each merge's sum."""
    sums = np.concatenate([values.cpu().numpy(), np.empty_like(values[1:].cpu().numpy())])
    for node, (a, b) in enumerate(children.tolist(), len(values)):
        sums[node] = sums[a] + sums[b]
    return torch.from_numpy(sums).to(values.device)
