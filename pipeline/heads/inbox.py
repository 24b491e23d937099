"""Judges an inbox's images together: which are of known classes, which are new, and how the new ones group."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.calibration import Scored, folds, known_scores
from pipeline.heads.constants import COARSENESS
from pipeline.heads.cues import Graph
from pipeline.heads.decision import Rule, Verdicts, is_new, log_odds
from pipeline.heads.grouping import Tree
from pipeline.heads.names import Judgement
from pipeline.heads.neighbours import twins
from pipeline.heads.network import Fitted, ServedHead
from pipeline.heads.statistics import class_means
from pipeline.heads.support import Support
from pipeline.heads.thresholds import KnownScores


@dataclass(frozen=True)
class Inbox:
    """The graph holds the taught images, then the inbox's, and then any photos that only calibrate."""

    support: Support
    graph: Graph
    place: Tensor  # (N,): each image's row in the graph. Near-duplicates share one.
    separate: Tensor  # The classes of the photos that only calibrate.

    @classmethod
    @torch.no_grad()
    def of(cls, support: Support, z: Tensor, separate: tuple[Tensor, Tensor] | None = None) -> "Inbox":
        support = support.pooled()  # Or a left-out image would have a twin beside it, which no image of the inbox has.
        order = torch.from_numpy(np.lexsort(z[:, :8].numpy().round(3).T))  # So that the caller's order is irrelevant.
        place = twins(z[order], support.twin_limit(z))
        photos, labels = separate or (z[:0], order[:0])
        own = torch.cat([class_means(z[order], place), photos])
        graph = Graph.of(support, own if len(support.z) + len(own) > 1 else own.repeat(2, 1))  # It needs a neighbour.
        return cls(support, graph, len(support.z) + place[order.argsort()], labels)

    @property
    def size(self) -> int:
        return len(self.graph.z) - len(self.support.z) - len(self.separate)

    def _scores(self, head: ServedHead, kept: Tensor, out: Tensor) -> Judgement:
        """Of the taught rows `out`, and after them of all that are not taught."""
        asked = torch.cat([out, torch.arange(len(self.support.z), len(self.graph.z))])
        return head.judge_together(Fitted.of(self.support[kept]), self.graph, kept, asked, self.size)

    @torch.no_grad()
    def left_out(self, head: ServedHead) -> KnownScores:
        """The taught images' scores, as if each fold had come with this inbox."""
        parts = []
        for kept, out in folds(self.support):
            found = self._scores(head, kept, out)
            parts.append((self.support.labels[out], found.known[: len(out)], found.score[: len(out)]))
        return known_scores(parts)

    @torch.no_grad()
    def of_separate(self, head: ServedHead) -> Scored:
        taught = torch.arange(len(self.support.z))
        found = self._scores(head, taught, taught[:0])
        return self.separate, found.known[self.size :], found.score[self.size :]

    @torch.no_grad()
    def judge(
        self,
        head: ServedHead,
        false_alarms: float | None = None,
        novel_rate: float | None = None,
        new_alone: Tensor | None = None,
        known: KnownScores | None = None,
    ) -> Verdicts:
        """`new_alone` has `predict`'s verdicts. Without `known` scores, no rate of false alarms is promised."""
        taught = torch.arange(len(self.support.z))
        counts = self.support.all_counts
        found = self._scores(head, taught, taught[:0])
        score = found.score[: self.size]
        rows = self.place - len(taught)
        usual = head.prior_log_odds(counts).item() if novel_rate is None else log_odds(novel_rate)
        odds = head.inbox_log_odds(score, counts).item() if novel_rate is None else usual
        shares = found.known[rows].double().exp().sum(0).numpy()
        # An inbox with little that is new makes each image less likely to be, but must not hide the odd one out.
        rule = Rule(known or KnownScores(), len(counts), false_alarms, max(usual, odds), shares=shares)
        verdicts = rule.verdicts(found.known[rows], score[rows], odds)
        if new_alone is None:
            return verdicts
        # The only image of a new class has no company to speak for it. Within the promise, it stays new.
        mostly = class_means(new_alone[:, None].float(), rows)[rows, 0] > 0.5  # Of its near-duplicates.
        allowed = is_new(verdicts.score, 0 if rule.cap is None else rule.cap[verdicts.nearest])
        return replace(verdicts, new=verdicts.new | (mostly & allowed))

    @torch.no_grad()
    def groups(self, head: ServedHead, p_novel: Tensor, among: Tensor, coarseness: float = 1.0) -> Tensor:
        """(N,): from 0 for the images `among`, or -1 for the others and for one that stands alone."""
        rows, inverse = self.place[among].unique(return_inverse=True)
        numbers = torch.zeros_like(rows)
        if len(rows) > 1:
            tree = Tree.of(self.graph, self.support, rows, class_means(p_novel[among, None].float(), inverse)[:, 0])
            numbers = tree.cut(tree.log_odds(head) + COARSENESS * math.log(coarseness))
        group = torch.full_like(self.place, -1).masked_scatter(among, numbers[inverse])
        return group.masked_fill((group + 1).bincount()[group + 1] < 2, -1)
