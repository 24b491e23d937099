"""The head that users are served: Eq. 5 to 9 as its first term, and a learned correction.

    log P(k | z, known) = log_softmax(Eq. 8 + Eq. 7 + correction of class k)
    log-odds of novelty = Eq. 9 against Eq. 8 + correction + the prior log-odds of Eq. 6

The first two terms of the log-odds are the `score`, a log Bayes factor.
"""

from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import cache
from importlib import resources

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from pipeline.heads.constants import CANDIDATES, CAUTION
from pipeline.heads.crowds import CLASS_CUES, CROWD_CUES, IMAGE_CUES, INBOX_CUES, Crowd
from pipeline.heads.cues import PAIR_CUES, TASK_CUES, Alone, Graph
from pipeline.heads.layers import inbox_weight, mlp, silent
from pipeline.heads.names import Judgement, NameFit, Namer
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.priors import crp_log_prior
from pipeline.heads.support import Support

WIDE = 48
NARROW = 32
ROUNDS = 2
MERGE_CUES = 33


@dataclass(frozen=True)
class Scores:
    known: Tensor  # (Q, K): log probabilities, given that the class is known.
    score: Tensor  # (Q,): the log Bayes factor for a new class.
    candidates: Tensor  # (Q, C)
    state: Tensor  # (Q, C, ·): what the network has made of each.

    def corrected(self, classes: Tensor, novelty: Tensor, state: Tensor) -> "Scores":
        """A class that is no candidate gets the lowest of the candidates' corrections, and so overtakes none."""
        added = classes.amin(1, True).expand_as(self.known).scatter(1, self.candidates, classes)
        return Scores((self.known + added).log_softmax(1), self.score + novelty, self.candidates, state)

    def judgement(self) -> Judgement:
        return Judgement(self.known, self.score)

    def summary(self) -> Tensor:
        """(Q, C, 2): each candidate's probability, and its logarithm."""
        known = self.known.gather(1, self.candidates)
        return torch.stack([2 * known.exp(), known.clamp(min=-12) / 4], 2)

    def pooled(self, state: Tensor) -> Tensor:
        """(Q, 2·width + 1): over the candidates, by their probabilities and evenly, so that any K works."""
        weights = self.known.gather(1, self.candidates).softmax(1)
        return torch.cat([(weights[..., None] * state).sum(1), state.mean(1), (self.score[:, None] / 6).tanh() * 2], 1)


@dataclass(frozen=True)
class Fitted:
    """All that is fitted to the taught classes: to their images and to their names, where they have any."""

    support: Support
    images: Alone | None
    names: NameFit | None

    @classmethod
    def of(cls, support: Support) -> "Fitted":
        images = Alone.of(support) if support.classes else None
        names = NameFit.of(support) if support.names else None
        return cls(support, images, None if names and names.needless else names)


class _Round(nn.Module):
    """Each image hears from its neighbours, and from the classes as the inbox's images have grown them (Eq. 5)."""

    def __init__(self) -> None:
        super().__init__()
        self.node = nn.Linear(2 * NARROW + 1, NARROW)
        self.taught = nn.Parameter(torch.zeros(NARROW))
        self.attention = mlp(5, 8, 1)
        self.keys = nn.Linear(NARROW, 1, bias=False)
        self.context = mlp(3 * NARROW + 2, NARROW, NARROW)
        self.pair = nn.Linear(NARROW + 8, NARROW)
        self.update = nn.Linear(NARROW, NARROW)
        self.classes = silent(nn.Linear(NARROW, 1, bias=False))
        self.novelty = silent(nn.Linear(2 * NARROW, 1))

    def forward(self, now: Scores, inbox: "_Inbox") -> tuple[Tensor, Tensor, Tensor]:
        graph = inbox.graph
        asked = inbox.asked
        candidates = now.candidates
        new = now.score.sigmoid()
        own = nn.functional.silu(self.node(now.pooled(now.state)))
        belief = now.known.exp() * (1 - new[:, None])
        states = self.taught.expand(len(graph.z), -1).index_copy(0, asked, own)
        near = graph.near[asked]
        weights = (self.attention(graph.edges[asked]) + self.keys(states)[near])[..., 0].softmax(1)
        heard = embedding_bag(near, states, per_sample_weights=weights, mode="sum")
        votes = embedding_bag(near, inbox.labels.index_copy(0, asked, belief), per_sample_weights=weights, mode="sum")
        sizes = belief.sum(0)
        # The cosine to each class's mean with the inbox's images added, less the image itself.
        x = inbox.x[asked]
        mine = belief.gather(1, candidates)
        sums = inbox.sums + belief.T @ x
        dot = (x @ sums.T).gather(1, candidates)
        grown = (dot - mine) / (sums.square().sum(1)[candidates] - 2 * mine * dot + mine**2).clamp(min=1e-4).sqrt()
        # How well the class's other inbox images fit its taught ones.
        fits = (belief * inbox.cosines).sum(0)[candidates] - mine * inbox.cosines.gather(1, candidates)
        others = (sizes[candidates] - mine).clamp(min=0)
        cues = [3 * votes.gather(1, candidates), 3 * grown, 5 * (grown - grown.amax(1, True)), others.log1p() / 2]
        cues += [3 * fits / (others + 0.5), (others.log1p() - sizes.mean().log1p()) / 2]
        around = [heard, own.mean(0).expand_as(own), 2 * votes.sum(1, True), 2 * new.mean().expand(len(own), 1)]
        context = self.context(torch.cat([own, *around], 1))
        pairs = self.pair(torch.cat([now.state, torch.stack(cues, 2), now.summary()], 2))
        state = now.state + self.update(nn.functional.silu(pairs + context[:, None]))
        pooled = now.pooled(state)[:, :NARROW]
        return self.classes(state)[..., 0], self.novelty(torch.cat([pooled, context], 1))[:, 0], state


@dataclass(frozen=True)
class _Inbox:
    """What the rounds share."""

    graph: Graph
    asked: Tensor  # (Q,): rows of the graph.
    labels: Tensor  # (N, K): one-hot in the taught rows, and zero elsewhere.
    x: Tensor  # (N, D): unit vectors.
    sums: Tensor  # (K, D): of the taught ones.
    cosines: Tensor  # (Q, K): to those sums.


@dataclass(frozen=True)
class Together(Scores):
    lopsided: Tensor  # The log-odds that one known class is most of the inbox.


class _Lopsided(nn.Module):
    """A second opinion, for an inbox of which one known class is the most.

    There the usual signs turn round: few taught images lie near the common class's many, and much company means known.
    So it starts again from what each image got alone, and a gate says how far to believe it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pairs = nn.Sequential(mlp(CROWD_CUES + 3, NARROW, NARROW), nn.SiLU())
        self.classes = silent(nn.Linear(NARROW + CLASS_CUES, 1, bias=False))
        self.novelty = silent(nn.Linear(2 * NARROW + 1 + IMAGE_CUES, 1))
        self.gate = mlp(INBOX_CUES, 16, 1)

    def forward(self, alone: Scores, usual: Scores, crowd: Crowd, weight: float, caution: float) -> Together:
        level = 2 * (alone.score / 6).tanh()[:, None, None].expand(*alone.candidates.shape, 1)
        state = self.pairs(torch.cat([crowd.pairs(alone.candidates), alone.summary(), level], 2))
        classes = self.classes(torch.cat([state, crowd.classes[alone.candidates]], 2))[..., 0]
        novelty = self.novelty(torch.cat([alone.pooled(state), crowd.images], 1))[:, 0]
        own = alone.corrected(weight * classes, weight * novelty, state)
        lopsided = self.gate(crowd.inbox)[0]
        trust = (lopsided.detach() - caution).sigmoid()
        known = usual.known.lerp(own.known, trust).log_softmax(1)
        return Together(known, usual.score.lerp(own.score, trust), usual.candidates, usual.state, lopsided)


class ServedHead(nn.Module):
    """`posterior` holds the one α, β and Σε. They serve an image alone, an inbox, and the grouping of new images."""

    def __init__(self) -> None:
        super().__init__()
        self.posterior = PosteriorHead(alpha=0.25, beta=1.0, noise_var=0.5, prior_var=0.5, count_exponent=0.0)
        self.pairs = nn.Linear(3 * PAIR_CUES + 4, WIDE)
        self.images = mlp(3 * TASK_CUES + 11, WIDE, WIDE)
        self.deep = nn.Sequential(nn.SiLU(), nn.Linear(WIDE, WIDE), nn.SiLU())
        self.classes = silent(nn.Linear(WIDE, 1, bias=False))
        self.novelty = nn.Sequential(nn.Linear(2 * WIDE + 1, WIDE), nn.SiLU(), silent(nn.Linear(WIDE, 1)))
        pairs = WIDE + 3 * PAIR_CUES + 2
        images = 3 * TASK_CUES + 19
        self.inbox_cues, self.contrasts = (nn.Linear(pairs + images, WIDE) for _ in range(2))
        self.shortcut = silent(nn.Linear(2 * (pairs + images) + 1, 1, bias=False))
        self.share = nn.Sequential(nn.Linear(5, 16), nn.SiLU(), silent(nn.Linear(16, 1)))
        self.inbox_deep = nn.Sequential(nn.SiLU(), nn.Linear(WIDE, NARROW))
        self.rounds = nn.ModuleList(_Round() for _ in range(ROUNDS))
        self.merges = nn.Sequential(mlp(MERGE_CUES, NARROW, NARROW), nn.SiLU(), silent(nn.Linear(NARROW, 1)))
        self.crowd = silent(nn.Linear(CROWD_CUES, WIDE, bias=False))
        self.lopsided = _Lopsided()
        self.sharpness = silent(nn.Linear(10, 2, bias=False))
        self.names = Namer()

    def uncorrected(self) -> "ServedHead":
        """The first term alone: Eq. 5 to 9 in the same metric, with the same α, β and Σε."""
        plain = deepcopy(self)
        last = [plain.classes, plain.novelty[-1], plain.shortcut, plain.share[-1], plain.merges[-1], plain.sharpness]
        for layer in last + [layer for one in (*plain.rounds, plain.lopsided) for layer in (one.classes, one.novelty)]:
            silent(layer)
        return plain

    def log_prior(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 6 and 7. How often a class was photographed says little of how often it will turn up, so each counts
        as n to the power `count_exponent`, which is 0 unless a search finds otherwise."""
        head = self.posterior
        damped = counts.clamp(min=1) ** head.count_exponent
        known, novel = crp_log_prior(damped, head.alpha, head.beta, counts.new_ones(()))
        return known.to(counts), novel.to(counts)

    def prior_log_odds(self, counts: Tensor) -> Tensor:
        known, novel = self.log_prior(counts)
        return novel[0] - known.logsumexp(0)

    def first_term(self, alone: Alone, z: Tensor) -> Scores:
        known, novel = self.posterior.log_likelihood(alone.evidence(z))
        known = known + self.log_prior(alone.support.counts)[0].log_softmax(0)
        candidates = known.topk(min(CANDIDATES, known.shape[1])).indices
        return Scores(known.log_softmax(1), novel[:, 0] - known.logsumexp(1), candidates, z[:, :0, None])

    def alone(self, alone: Alone, z: Tensor, first: Scores | None = None) -> Scores:
        """Judges each row of (Q, D) by itself. ONNX export traces this."""
        first = first or self.first_term(alone, z)
        pairs, images = alone.cues(z, first.candidates)
        state = self.deep(self.pairs(torch.cat([pairs, first.summary()], 2)) + self.images(images)[:, None])
        found = first.corrected(self.classes(state)[..., 0], self.novelty(first.pooled(state))[:, 0], state)
        # The same cues prove more where the taught classes are clear of each other. A sum of them cannot say so.
        gain, shift = self.sharpness(alone.clarity).tanh()
        return replace(found, score=found.score * (1.5 * gain).exp() + 3 * shift)

    def each(self, alone: Alone, z: Tensor) -> Scores:
        """The same in pieces, for any number of rows."""
        parts = [self.alone(alone, part) for part in z.split(alone.views[0].rows_at_once())]
        return Scores(*(torch.cat([getattr(part, own.name) for part in parts]) for own in fields(Scores)))

    def together(
        self,
        alone: Alone,
        scores: Scores,
        graph: Graph,
        taught: Tensor,
        asked: Tensor,
        size: int,
        caution: float = CAUTION,
    ) -> Together:
        """Corrects the `scores` that the graph's rows `asked` got alone. Its rows `taught` are the support, and
        `size` of the others are the inbox."""
        support = alone.support
        pairs, images, x = graph.cues(support, taught, asked, scores.candidates)
        cues = torch.cat([scores.state, pairs, images[:, None].expand(-1, pairs.shape[1], -1)], 2)
        plain = graph.views[0]
        crowd = Crowd.of(support, plain[taught], plain[asked], graph.density[asked], scores.known, scores.score)
        of_crowd = crowd.pairs(scores.candidates)
        # A cue's level differs from domain to domain. How an image contrasts with the others carries over better.
        state = self.inbox_deep(self.inbox_cues(cues) + self.contrasts(cues - cues.mean(0)) + self.crowd(of_crowd))
        direct = self.shortcut(scores.pooled(cues))[:, 0]
        weight = inbox_weight(size)
        now = Scores(scores.known, scores.score + weight * (direct - direct.mean()), scores.candidates, state)
        labels = x.new_zeros(len(x), support.classes).index_put((taught, support.labels), x.new_ones(()))
        sums = support.sums(x[taught])
        inbox = _Inbox(graph, asked, labels, x, sums, x[asked] @ nn.functional.normalize(sums).T)
        for one in self.rounds:
            classes, novelty, state = one(now, inbox)
            now = now.corrected(weight * classes, weight * novelty, state)
        return self.lopsided(scores, now, crowd, weight, caution)

    def judge_at_once(self, fitted: Fitted, z: Tensor) -> Judgement:
        """Each row of (Q, D) alone, by images and names. ONNX export traces this."""
        seen = self.alone(fitted.images, z).judgement() if fitted.images else Judgement.blind(z)
        return self.names.alone(fitted.names, z, seen) if fitted.names else seen

    def judge(self, fitted: Fitted, z: Tensor) -> Judgement:
        """The same in pieces, for any number of rows."""
        seen = self.each(fitted.images, z).judgement() if fitted.images else Judgement.blind(z)
        return self.names.each(fitted.names, z, seen) if fitted.names else seen

    def judge_together(self, fitted: Fitted, graph: Graph, taught: Tensor, asked: Tensor, size: int) -> Judgement:
        """As `together`, by images and names."""
        z = graph.z[asked]
        seen = Judgement.blind(z)
        if fitted.images:
            seen = self.together(fitted.images, self.each(fitted.images, z), graph, taught, asked, size).judgement()
        return self.names.together(fitted.names, graph, asked, seen, size) if fitted.names else seen

    def inbox_log_odds(self, score: Tensor, counts: Tensor) -> Tensor:
        """The prior log-odds of novelty in this inbox: Eq. 6, corrected by how many of its scores are high."""
        prior = self.prior_log_odds(counts)
        weight = inbox_weight(len(score))
        above = (score.detach()[:, None] + score.new_tensor([-3, 0, 3])).sigmoid().sum(0)
        cues = torch.cat([((above + 0.5) / (len(score) + 1)).logit(), prior.detach()[None], score.new_tensor([weight])])
        return prior + weight * self.share(cues)[0]


@cache
def default_head() -> ServedHead:
    """The shipped weights. docs/method.md says what they learned from."""
    return head_of(safetensors.torch.load((resources.files(__package__) / "default.safetensors").read_bytes()))


def head_of(weights: dict[str, Tensor]) -> ServedHead:
    with torch.random.fork_rng(devices=[]):
        head = ServedHead()
    head.load_state_dict(weights)
    return head.requires_grad_(False)
