"""Validation inboxes on which served heads are tried, in training and in a search.

They get the scores and probabilities that users get. Only the false-alarm cap is left out, which is slow.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pipeline.evaluation.as_method import outcomes
from pipeline.evaluation.inbox_protocols import sample_inboxes
from pipeline.evaluation.methods import Thresholded, cosine
from pipeline.evaluation.metrics import measure
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import PROTOCOLS, Batch, TaskSet
from pipeline.evaluation.scorecard import Scorecard, class_scores
from pipeline.heads.cues import Alone
from pipeline.heads.decision import Rule
from pipeline.heads.inbox import Inbox
from pipeline.heads.network import ServedHead
from pipeline.heads.support import Support
from pipeline.heads.thresholds import KnownScores
from pipeline.store.store import ClassRows

RANKS = ("known_accuracy", "auroc")
WATCHED = (*RANKS, "nll", "ece")


@dataclass(frozen=True)
class ValidationInboxes:
    """All that does not depend on the head is computed once."""

    batch: Batch  # Of embeddings that are centred on the validation images, for the baseline.
    classes: np.ndarray  # (tasks, queries)
    tasks: list[tuple[Alone, Tensor, Inbox]]

    @classmethod
    @torch.no_grad()
    def of(cls, tasks: TaskSet, z: Tensor, classes: ClassRows) -> "ValidationInboxes":
        batch = replace(tasks.whole(z - z.mean(0), values=2**40), z=None)
        prepared = []
        for task in batch.each():
            support = Support.of(z[task.support], task.support_labels)
            prepared.append((Alone.of(support), z[task.query], Inbox.of(support, z[task.query])))
        return cls(batch, classes.labels()[tasks.query.numpy()], prepared)

    @classmethod
    def drawn(cls, name: str, z: Tensor, classes: ClassRows, count: int, seed: int = 0) -> "ValidationInboxes":
        protocol = replace(PROTOCOLS[name], tasks=count)
        return cls.of(sample_inboxes(protocol, classes.compact(), "val", seed, None)[0], z, classes)

    @torch.no_grad()
    def predict(self, head: ServedHead) -> Outcomes:
        verdicts = []
        for alone, z, _ in self.tasks:
            found = head.each(alone, z)
            counts = alone.support.counts
            rule = Rule(KnownScores(), len(counts), None, head.prior_log_odds(counts).item())
            verdicts.append(rule.verdicts(found.known, found.score))
        return outcomes(self.batch, verdicts)

    def discover(self, head: ServedHead) -> Outcomes:
        judged = [(inbox, inbox.judge(head)) for _, _, inbox in self.tasks]
        return outcomes(
            self.batch,
            [v for _, v in judged],
            [inbox.groups(head, v.probabilities[:, -1], v.new) for inbox, v in judged],
        )

    def scorecard(self, head: ServedHead) -> Scorecard:
        """The metrics with no prefix are `predict`'s. It and `discover` count alike in the score."""
        methods = {
            "": (self.predict(head), WATCHED),
            "discover_": (self.discover(head), (*WATCHED, "grouped")),
            "plain_": (self.predict(head.uncorrected()), RANKS),
            "ncm_cosine_": (Thresholded(cosine)(self.batch), RANKS),
        }
        metrics = {p + k: v for p, (found, names) in methods.items() for k, v in measure(found, names, True).items()}
        score = sum(metrics.get(prefix + name, 0) for prefix in ("", "discover_") for name in RANKS) / 4
        alone, together, _, means = (class_scores(found, self.classes) for found, _ in methods.values())
        classes = {"own": ((alone + together) / 2).tolist(), "ncm_cosine": means.tolist()}
        return Scorecard(metrics={**metrics, "score": score}, classes=classes)


def joined(scorecards: dict[str, list[Scorecard]]) -> Scorecard:
    """Of several domains, each seen through one backbone or more: their mean, and each one's own metrics."""

    def mean(parts: list[Scorecard]) -> dict[str, float]:
        return {name: float(np.mean([part.metrics.get(name, 0) for part in parts])) for name in parts[0].metrics}

    everything = [part for parts in scorecards.values() for part in parts]
    each = {f"{domain}/{name}": value for domain, parts in scorecards.items() for name, value in mean(parts).items()}
    classes = {
        method: [x for parts in scorecards.values() for x in np.mean([p.classes[method] for p in parts], 0).tolist()]
        for method in everything[0].classes
    }
    return Scorecard(metrics=mean(everything) | each, classes=classes)
