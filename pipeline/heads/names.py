"""Names as their classes' priors.

    log P(k | z, known) = log_softmax(what the images say of class k + what its name says)

A class with no image is one of those that the images call new. A name's evidence is a weighted sum of cues. The
weights are learned across domains, and follow from how well the names fit the taught images and the inbox.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from pipeline.heads.constants import CORE, TELLING, USUAL_LOGIT
from pipeline.heads.cues import Graph, margins, spread
from pipeline.heads.layers import inbox_weight, mlp, silent
from pipeline.heads.support import Names, Support, totals

WIDTH = 24
FIT_CUES, CLASS_CUES, NAME_CUES = 9, 3, 6
INBOX_CUES, COMPANY_CUES, CLAIM_CUES = 6, 7, 7
ROUNDS = 2
_VALUES = 2**20  # Bounds the arrays of one cue of each image and class.


class Judgement(NamedTuple):
    known: Tensor  # (Q, K): log probabilities, given that the class is known.
    score: Tensor  # (Q,): the log Bayes factor for a new class.

    @classmethod
    def blind(cls, z: Tensor) -> "Judgement":
        """With no taught image."""
        return cls(z[:, :0], torch.zeros_like(z[:, 0]))


def _among(values: Tensor, named: Tensor) -> Tensor:
    """So low for a class with no name that it wins nothing."""
    return torch.where(named, values, -30)


def _soft(values: Tensor) -> Tensor:
    return (values / 2).asinh()


@dataclass(frozen=True)
class NameFit:
    """How the names fit the taught images."""

    names: Names
    named: Tensor  # (K,)
    usual: Tensor  # (K,): how far each name lies above the other names, on images of other classes.
    own: Tensor  # (K,): the logit to expect of a class's own images.
    task: Tensor  # (FIT_CUES,)
    classes: Tensor  # (K, CLASS_CUES)
    needless: bool  # Every class has images, and the names pick those out hardly better than chance.

    @classmethod
    def of(cls, support: Support) -> "NameFit":
        names = support.names
        assert names
        named = names.named
        size = len(named)
        labels = support.labels
        counts = support.all_counts
        logits = names.logits(support.z)
        # A class counts as up to three images, since they share its name's luck.
        weights = support.weights * (support.units >= 0) * (3 / counts[labels]).clamp(max=1)
        others = weights[:, None] * (labels[:, None] != torch.arange(size, device=labels.device))
        centred = logits - (logits * named).sum(1, True) / named.sum()
        usual = (others * centred).sum(0) / (others.sum(0) + 4)

        weights = weights * named[labels]
        seen = weights.sum()
        own = logits.gather(1, labels[:, None])[:, 0] - USUAL_LOGIT
        gains = [
            _among(sharpness * (logits - usual), named).log_softmax(1).gather(1, labels[:, None])[:, 0].clamp(min=-8)
            + named.sum().log()
            for sharpness in (0.3, 1.0)
        ]
        level, mild, sharp = (weights @ values / (seen + 1) for values in (own, *gains))
        directions = normalize(names.vectors[named, :-1][:512])
        alike = (directions @ directions.T).fill_diagonal_(0.8).amax(1).mean()
        task = [level / 3, mild, sharp / 2, _soft(seen * mild) / 2, 4 / (seen + 4), 10 * (alike - 0.9)]
        task += [named.sum().log() / 3, named.float().mean(), (counts > 0).float().mean()]

        of_class = totals(weights, labels, size)
        fit = totals(weights * (gains[1] - sharp), labels, size) / (of_class + 1)
        expected = USUAL_LOGIT + (totals(weights * own, labels, size) + level) / (of_class + 1)
        classes = torch.stack([(counts == 0).to(fit), 2 / (counts + 1).sqrt(), fit / 2], 1)
        needless = bool((counts > 0).all() and mild < TELLING * named.sum().log())
        return cls(names, named, usual, expected, torch.stack(task), classes, needless)

    def cues(self, logits: Tensor) -> Tensor:
        """(Q, K, NAME_CUES)"""
        corrected = _among(logits - self.usual, self.named)
        lead = margins(corrected).clamp(-12, 12)
        best = corrected.amax(1, True) - USUAL_LOGIT
        found = [(logits - USUAL_LOGIT) / 2, (corrected - USUAL_LOGIT) / 2, _soft(lead), _soft(logits - self.own)]
        return torch.stack([*found, best.expand_as(logits) / 2, torch.ones_like(logits)], 2)


@dataclass(frozen=True)
class Company:
    """What an inbox adds: images that lie together have one name, and a name belongs to those that it fits best."""

    smoothed: tuple[Tensor, ...]  # (Q, K): the logits over one hop of the graph, and over all.
    usual: Tensor  # (K,): each name's mean logit, less the mean of all.
    best: Tensor  # (K,): its highest smoothed one.
    task: Tensor  # (INBOX_CUES,)

    @classmethod
    def of(cls, fit: NameFit, graph: Graph, asked: Tensor, seen: Judgement) -> "Company":
        """`seen` has each image's judgement by the taught images."""
        named = fit.named
        logits = fit.names.logits(graph.z)
        around = embedding_bag(graph.near, logits, per_sample_weights=graph.weights, mode="sum")
        once = logits.lerp(around, 2 / 3)
        far = spread(once, graph.near, graph.weights)
        usual = logits.mean(0) - logits[:, named].mean()

        said, heard = (_among(values[asked] - usual, named).softmax(1) for values in (logits, around))
        chance = 1 / named.sum()
        agreed = (said[:, : seen.known.shape[1]] * seen.known.exp()).sum(1).mean()
        top = _among(once[asked], named).amax(1) - USUAL_LOGIT
        task = [top.mean() / 3, top.std(correction=0) / 2, 2 * (said.amax(1).mean() - chance), 2 * agreed]
        task += [2 * ((said * heard).sum(1).mean() - chance), top.new_tensor(len(asked) / len(named)).log() / 2]
        return cls((once[asked], far[asked]), usual, once.amax(0), torch.stack(task))

    def cues(self, named: Tensor, rows: slice) -> Tensor:
        """(Q, K, COMPANY_CUES)"""
        once, far = (values[rows] for values in self.smoothed)
        found = [(once - USUAL_LOGIT) / 2, (far - USUAL_LOGIT) / 2, self.usual.expand_as(once) / 2]
        found += [_soft(margins(_among(values - self.usual, named)).clamp(-12, 12)) for values in (once, far)]
        found += [_soft(once - self.best), (_among(once, named).amax(1, True) - USUAL_LOGIT).expand_as(once) / 2]
        return torch.stack(found, 2)


@dataclass(frozen=True)
class Claims:
    """Each class as the inbox's images that are taken for it. They only stand in for examples, and are not taught."""

    x: Tensor  # (Q, D): unit vectors.
    belief: Tensor  # (Q, K)
    sums: Tensor  # (K, D)
    cores: Tensor  # (K, D): the mean direction of its surest few.
    sure: Tensor  # (K,): their mean probability.
    sizes: Tensor  # (K,)

    @classmethod
    def of(cls, x: Tensor, now: Judgement) -> "Claims":
        belief = (now.known.exp() * (-now.score).sigmoid()[:, None]).detach()
        surest = belief.T.topk(min(CORE, len(x)))
        cores = embedding_bag(surest.indices, x, per_sample_weights=normalize(surest.values, p=1), mode="sum")
        return cls(x, belief, belief.T @ x, cores, surest.values.mean(1), belief.sum(0))

    def cues(self, rows: slice) -> Tensor:
        """(Q, K, CLAIM_CUES). An image does not count towards the mean that it is compared with."""
        mine = self.belief[rows]
        dot = self.x[rows] @ self.sums.T
        grown = (dot - mine) / ((self.sums.square().sum(1) - 2 * mine * dot + mine**2).clamp(min=0) + 0.25).sqrt()
        core = self.x[rows] @ self.cores.T
        of_class = [self.sizes.log1p() - self.sizes.mean().log1p(), 2 * self.sure]
        found = [3 * grown, 3 * margins(grown), 3 * core, 3 * margins(core), 3 * core * self.sure]
        return torch.stack([*found, *(values.expand_as(dot) for values in of_class)], 2)


class _Trust(nn.Module):
    """Weighs the cues of an image and a name, by those of the task and of the name's class."""

    def __init__(self, task: int, cues: int) -> None:
        super().__init__()
        self.weights = mlp(task + CLASS_CUES, WIDTH, cues)
        self.novelty = mlp(task + cues + 2, WIDTH, 1)
        self.gate = mlp(task, 8, 1)
        silent(self.weights[-1])
        silent(self.novelty[-1])

    def forward(self, now: Judgement, cues: Tensor, task: Tensor, fit: NameFit, share: float = 1.0) -> Judgement:
        task = 2 * (task / 2).tanh()  # Another domain may lie far from all that it has learned from.
        weights = self.weights(torch.cat([task.expand(len(fit.named), -1), fit.classes], 1))
        share = share * self.gate(task).sigmoid()
        joint = now.known + share * (cues * weights).sum(2) * fit.named
        known = joint.log_softmax(1)
        score = now.score - joint.logsumexp(1)
        likely = known.exp() * fit.named
        pooled = [2 * _soft((likely[..., None] * cues).sum(1)), likely.amax(1, True), _soft(score[:, None]) / 2]
        novelty = self.novelty(torch.cat([task.expand(cues.shape[0], -1), *pooled], 1))[:, 0]
        return Judgement(known, score + share * novelty)


def _widened(seen: Judgement, classes: int) -> Judgement:
    """Each class with no image explains an image as well as a new class does."""
    imaged = seen.known.shape[1]
    unseen = seen.score[:, None].expand(-1, classes - imaged)
    joint = torch.cat([seen.known + math.log(max(imaged, 1)), unseen], 1) - math.log(classes)
    return Judgement(joint.log_softmax(1), seen.score - joint.logsumexp(1))


def _joined(parts: list[Judgement]) -> Judgement:
    return Judgement(*map(torch.cat, zip(*parts, strict=True)))


class Namer(nn.Module):
    """It corrects what the taught images have made of an image, which is `seen`."""

    def __init__(self) -> None:
        super().__init__()
        self.by_itself = _Trust(FIT_CUES, NAME_CUES)
        cues = NAME_CUES + COMPANY_CUES + CLAIM_CUES
        self.rounds = nn.ModuleList(_Trust(FIT_CUES + INBOX_CUES, cues) for _ in range(ROUNDS))

    def alone(self, fit: NameFit, z: Tensor, seen: Judgement) -> Judgement:
        """ONNX export traces this."""
        return self.by_itself(_widened(seen, len(fit.named)), fit.cues(fit.names.logits(z)), fit.task, fit)

    def each(self, fit: NameFit, z: Tensor, seen: Judgement) -> Judgement:
        """The same in pieces, for any number of rows."""
        return _joined([self.alone(fit, z[rows], _rows(seen, rows)) for rows in _pieces(len(z), fit)])

    def together(self, fit: NameFit, graph: Graph, asked: Tensor, seen: Judgement, size: int) -> Judgement:
        """Of the graph's rows `asked`. `size` of its rows are the inbox."""
        z = graph.z[asked]
        now = Judgement(*(values.detach() for values in self.each(fit, z, seen)))
        company = Company.of(fit, graph, asked, seen)
        task = torch.cat([fit.task, company.task])
        for trust in self.rounds:
            claims = Claims.of(graph.views[1][asked], now)
            parts = []
            for rows in _pieces(len(z), fit):
                cues = [fit.cues(fit.names.logits(z[rows])), company.cues(fit.named, rows), claims.cues(rows)]
                parts.append(trust(_rows(now, rows), torch.cat(cues, 2), task, fit, inbox_weight(size)))
            now = _joined(parts)
        return now


def _rows(found: Judgement, rows: slice) -> Judgement:
    return Judgement(found.known[rows], found.score[rows])


def _pieces(images: int, fit: NameFit) -> list[slice]:
    step = max(1, _VALUES // len(fit.named))
    return [slice(start, start + step) for start in range(0, max(images, 1), step)]
