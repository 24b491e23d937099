"""Judges an inbox's images together: which are of known classes, which are new, and how the new ones fall into groups.

docs/method.md explains the steps. The constants were chosen on validation classes.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.heads.clustering import USUAL_DIMENSIONS, Grouping, Pairs, agglomerate, cosines_without_self, totals
from pipeline.heads.decision import KnownScores, class_weights, fit_scaling, is_new
from pipeline.heads.metric import Scatter, balanced_centre
from pipeline.heads.neighbours import nearest, smoothed
from pipeline.heads.statistics import class_means
from pipeline.recognition.classifier import Verdicts
from pipeline.recognition.knowledge import Knowledge

FEWEST_TOGETHER = 10  # A smaller inbox says too little, so each image is judged alone.
FALSE_ALARMS = 0.06  # The cap on taught images, unless the user has set a rate. An inbox's come to up to half more.
DUPLICATE = 0.97  # Images with a larger cosine, about the centre, count as one.
TAUGHT_A_CLASS = 50
CLUSTER_WEIGHT, RIVAL_WEIGHT = 0.45, 0.5  # In the novelty score, beside 1 for the image's own cosine.
SLOPE, STIFFNESS = 5.0, 0.1  # What the score's scaling is pulled towards, and how hard.
TRUST = 0.85  # In that scaling: taught images, left out or hidden, are easier to tell apart than an inbox's.
ONE_SHOT_MARGIN = 0.35  # Of the way from a typical new image to a typical known one.
HIDDEN_BIAS = 0.5  # Over K: a hidden class is further from the others than a new one, having moved their centre.
DOMINANT = 0.6  # A known class with this share of the inbox sets the metric and splits into clusters that look new.
_ROWS = 2048


@dataclass(frozen=True)
class Sorted:
    verdicts: Verdicts
    group: Tensor  # (N,): from 0, or -1 for an image that is known or stands alone.
    apart: Tensor  # (N,): from 0 for a known image in a cluster that holds no taught image, or else -1.
    z: Tensor  # (N, D): the unit vectors that were grouped.


@dataclass(frozen=True)
class Inbox:
    """The taught images, and after them the inbox's, as unit vectors. None of this depends on a `Grouping`.

    The metric of `blind` has seen no label, so there a taught image is like any other of its class and shows what
    score a known image gets. That of `informed` has, and tells the known classes apart better.
    """

    knowledge: Knowledge
    features: Tensor  # (N, width), in the caller's order.
    place: Tensor  # (N,): each image's row among the inbox's vectors. Near-duplicates share one.
    labels: Tensor  # Of the taught images.
    units: Tensor
    blind: Tensor
    informed: Tensor | None  # None if the images are judged alone.
    direct: Tensor  # (N, K): cosines to the classes in `informed`'s metric, before smoothing.

    @classmethod
    @torch.no_grad()
    def of(cls, knowledge: Knowledge, features: Tensor) -> "Inbox":
        order = torch.from_numpy(np.lexsort(features[:, :8].numpy().round(3).T))  # So that the caller's is irrelevant.
        z = knowledge.model.project(features[order], knowledge.output)
        taught, labels, units = z[:0], order[:0], order[:0]
        if len(knowledge.examples):
            sample = knowledge.sample(TAUGHT_A_CLASS)[1]
            taught, labels, units = sample.z.float(), sample.labels, sample.units
        classes = len(knowledge.labels)
        centre = torch.cat([taught, z]).sum(0) / (len(taught) + len(z) + 1)
        if classes > 1 and not knowledge.base:
            centre = balanced_centre(torch.cat([taught, z]), class_means(taught, labels))
        burst = _bursts(z - centre)
        pooled = torch.cat([taught, class_means(z, burst)])
        scatter, informed = Scatter.among_neighbours(pooled, pooled - centre), None
        direct = z[:0]
        together = len(pooled) - len(taught) >= FEWEST_TOGETHER and classes > 1 and not knowledge.base
        if together and not _dominated(knowledge, features, torch.cdist(z, class_means(taught, labels)).argmin(1)):
            plain = _view(pooled, scatter + Scatter.within_classes(taught, labels), centre)
            informed, direct = smoothed(plain), _to_classes(plain, labels)
        blind = _view(pooled, scatter, centre)
        blind = smoothed(blind) if len(blind) >= FEWEST_TOGETHER else blind
        return cls(knowledge, features, burst[order.argsort()], labels, units, blind, informed, direct)

    @torch.no_grad()
    def sort(self, grouping: Grouping, coarseness: float = 1.0) -> Sorted:
        taught, classes = len(self.labels), len(self.knowledge.labels)
        z = self.blind[taught:]
        cluster = classes + torch.arange(len(z))
        if self.informed is not None:
            seeded = agglomerate(
                self.blind, torch.cat([self.labels, cluster]), lambda p: p.ward() < grouping.reach, classes
            )
            seeded = self._reassigned(seeded)
            verdicts, cluster = self._judge(seeded), seeded[taught:]
        elif classes:
            verdicts = self.knowledge.classifier.classify(self.features)
        else:
            certain = torch.zeros(len(self.place), dtype=torch.float64)
            verdicts = Verdicts(certain[:, None], certain + torch.inf, certain == 0)
        new = torch.zeros(len(z), dtype=torch.bool).index_fill(0, self.place[verdicts.new], True)
        # A new image that lay in a known class's cluster starts alone, and so do all if finer groups are wanted.
        start = torch.where((cluster < classes) | (coarseness < 1), -1 - torch.arange(len(z)), cluster)
        group = torch.full_like(cluster, -1)
        if new.any():
            group[new] = _grouped(z[new], start[new], grouping, coarseness)
        apart = torch.where(cluster >= classes, cluster, -1)[self.place].masked_fill(verdicts.new, -1)
        group = group[self.place].masked_fill(~verdicts.new, -1)
        return Sorted(verdicts, _at_least(2, group), _at_least(3, apart), z[self.place])

    def _closest(self, cluster: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each vector, left out of its own cluster: the best cluster, and its cosines to the best one that holds no
        taught image and to its own."""
        counts, sums = totals(self.blind, cluster)
        classes, found = len(self.knowledge.labels), []
        for z, own in zip(self.blind.split(_ROWS), cluster.split(_ROWS), strict=True):
            cosines = cosines_without_self(z, own, sums)
            cosines[:, classes:].masked_fill_(counts[classes:] < 2, -1)
            rival = torch.nn.functional.pad(cosines[:, classes:], (0, 1)).amax(1)
            found.append((cosines.argmax(1), rival, cosines.gather(1, own[:, None])[:, 0]))
        best, rival, own = map(torch.cat, zip(*found, strict=True))
        return best, rival, own

    def _reassigned(self, cluster: Tensor) -> Tensor:
        for _ in range(3):
            moved = self._closest(cluster)[0][len(self.labels) :]
            cluster = torch.cat([self.labels, moved]).unique(return_inverse=True)[1]
        return cluster

    def _judge(self, cluster: Tensor) -> Verdicts:
        """Scores the inbox. The taught images scale the score: each left out, and each with its class hidden."""
        taught, labels, settings = self.blind[: len(self.labels)], self.labels, self.knowledge.settings
        sums, (best, rival, own) = totals(taught, labels)[1], self._closest(cluster)
        rest = sums[labels] - totals(taught, self.units)[1][self.units]
        usable = (rest.norm(dim=1) > 1e-3).numpy()
        fit = torch.cat([(z @ normalize(sums).T).amax(1) for z in self.blind[len(taught) :].split(_ROWS)])
        members = cluster[len(taught) :]
        sizes = members.bincount(minlength=int(cluster.max()) + 1)
        shared = members.bincount(fit, len(sizes)) / sizes.clamp(min=1)

        def score(fit: Tensor, of_cluster: Tensor, rival: Tensor) -> np.ndarray:
            return (RIVAL_WEIGHT * rival - fit - CLUSTER_WEIGHT * of_cluster).double().numpy()

        others = (taught @ normalize(sums).T).scatter(1, labels[:, None], -1)
        left_out = others.scatter(1, labels[:, None], (taught * normalize(rest)).sum(1, True))
        first, hidden, kept = slice(len(taught)), others.amax(1) + HIDDEN_BIAS / len(sums), left_out.amax(1)
        known = score(kept, torch.where(sizes[best[first]] > 0, shared[best[first]], kept), rival[first])[usable]
        novel = score(hidden, class_means(hidden[:, None], labels)[labels, 0], torch.maximum(rival, own)[first])
        scores = score(fit, shared[members], rival[len(taught) :])
        # With one image a class none can be left out, and the images that clustered with them stand in.
        joined = scores[members < len(sums)]
        gap = novel.mean() - joined.mean() if len(joined) else 1
        slope, offset = SLOPE, SLOPE * (ONE_SHOT_MARGIN * gap - novel.mean())
        if len(known):
            weights = np.r_[class_weights(labels.numpy()[usable]), class_weights(labels.numpy())]
            slope, offset = (TRUST * value for value in fit_scaling(known, novel, weights, SLOPE, STIFFNESS))
        factor = torch.from_numpy(slope * scores + offset)
        odds = (
            _prior_log_odds(factor)
            if settings.novel_rate is None
            else np.log(settings.novel_rate / (1 - settings.novel_rate))
        )
        cap = KnownScores.of(slope * known + offset, labels.numpy()[usable]).threshold(
            settings.false_alarms or FALSE_ALARMS
        )
        threshold = -odds if cap is None else cap if settings.false_alarms else max(cap, -odds)
        logits = _sharpness(left_out[usable], labels[usable]) * self._known_cosines(cluster)
        log_joint = torch.cat([logits.double().log_softmax(1), factor[:, None] + odds], 1)
        return Verdicts(log_joint[self.place], factor[self.place], is_new(factor, threshold)[self.place])

    def _known_cosines(self, cluster: Tensor) -> Tensor:
        """(N, K): an image's cosine to a class's taught images, averaged with its neighbourhood's cosines to those and
        to all images in the class's cluster."""
        assert self.informed is not None
        taught, classes = len(self.labels), len(self.knowledge.labels)
        z, own = self.informed[taught:], cluster[taught:]
        grown = cosines_without_self(
            z, own.masked_fill(own >= classes, -1), totals(self.informed, cluster)[1][:classes]
        )
        return (grown + _to_classes(self.informed, self.labels)) / 4 + self.direct / 2


def _view(z: Tensor, scatter: Scatter, centre: Tensor) -> Tensor:
    return normalize(scatter.metric(centre, on_sphere=False)(z) if len(z) >= FEWEST_TOGETHER else z - centre)


def _to_classes(z: Tensor, labels: Tensor) -> Tensor:
    """(N, K): the cosines of the inbox's vectors to the class means of the taught ones, which come first in `z`."""
    return z[len(labels) :] @ normalize(totals(z[: len(labels)], labels)[1]).T


def _dominated(knowledge: Knowledge, features: Tensor, nearest_class: Tensor) -> bool:
    """Whether `predict` gives most of the images one label. The nearest class means rule that out cheaply."""
    if nearest_class.bincount().max() < 0.8 * DOMINANT * len(features):
        return False
    labels = knowledge.classifier.classify(features).label
    return bool(labels[labels >= 0].bincount(minlength=1).max() >= DOMINANT * len(features))


def _bursts(z: Tensor) -> Tensor:
    """Numbers the sets of images that are linked by being near-duplicates."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    cosines, near = nearest(z, 8)
    rows, columns = (cosines > DUPLICATE).nonzero().T
    links = coo_array((np.ones(len(rows)), (rows.numpy(), near[rows, columns].numpy())), (len(z), len(z)))
    return torch.from_numpy(connected_components(links, directed=False)[1]).long()


def _prior_log_odds(log_bayes_factors: Tensor) -> float:
    """The share of new images in this inbox, by expectation-maximisation from a prior of 3 in 10."""
    share = torch.tensor(0.3, dtype=torch.float64)
    for _ in range(50):
        share = ((log_bayes_factors + share.logit()).sigmoid().sum() + 3) / (len(log_bayes_factors) + 10)
    return share.logit().item()


def _sharpness(cosines: Tensor, labels: Tensor) -> float:
    """The factor that makes cosines into logits, by the NLL of left-out taught images."""
    factors = np.geomspace(4, 40, 12).tolist() if len(labels) else [12.0]
    return min(
        factors,
        key=lambda f: torch.nn.functional.cross_entropy(f * cosines, labels, label_smoothing=1 / (len(labels) + 2)),
    )


def _grouped(z: Tensor, start: Tensor, grouping: Grouping, coarseness: float) -> Tensor:
    dimensions = (z.shape[1] / grouping.temperature if grouping.temperature else USUAL_DIMENSIONS) / coarseness
    scaled = grouping.model_copy(update={"reach": grouping.reach * coarseness})

    def accept(pairs: Pairs) -> Tensor:
        return (pairs.log_odds(scaled, dimensions) > 0) | (pairs.ward() < scaled.reach)

    return agglomerate(z, start, accept)


def _at_least(size: int, group: Tensor) -> Tensor:
    """Dissolves the groups with fewer members."""
    return group.masked_fill((group + 1).bincount()[group + 1] < size, -1)
