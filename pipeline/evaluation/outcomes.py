"""What a classifier made of each query."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from pipeline.evaluation.protocols import Batch
from pipeline.heads.decision import is_new

MAX_LOG_ODDS = 1e9  # Stands for certainty, as when no class is known yet.


def in_right_group(batch: Batch, groups: np.ndarray) -> np.ndarray:
    """Matches each new class with at most one group (-1 is none), so that the most images are in their class's."""
    from scipy.optimize import linear_sum_assignment

    assert batch.tasks
    right = np.zeros(groups.shape)
    for line, group, labels, known in zip(
        right, groups, batch.tasks.labels.numpy(), batch.tasks.known.numpy(), strict=True
    ):
        placed = (labels >= known) & (group >= 0)
        table = np.zeros((labels.max() + 1, group.max() + 1))
        np.add.at(table, (labels[placed], group[placed]), 1)
        for label, number in zip(*linear_sum_assignment(table, maximize=True), strict=True):
            line[placed & (labels == label) & (group == number)] = 1
    return right


@dataclass(frozen=True)
class Outcomes:
    """Arrays of (tasks, queries)."""

    valid: np.ndarray  # False for padding.
    novel: np.ndarray  # The truth.
    from_support: np.ndarray
    examples: np.ndarray  # Of the query's class, seen before it.
    novelty: np.ndarray  # The score: log-odds, unless a baseline ranks better without.
    p_novel: np.ndarray
    best_known: np.ndarray
    known_hit: np.ndarray  # The best known class is right.
    called_novel: np.ndarray  # Novel is the most probable of the K + 1 outcomes.
    confidence: np.ndarray  # That outcome's probability.
    nll: np.ndarray
    flagged: np.ndarray  # The method's verdict is new: by its own threshold if it has one, else at even odds.
    grouped: np.ndarray  # 1 for a novel query in the right group, else 0. NaN if the method makes no groups.

    @property
    def hit(self) -> np.ndarray:
        return np.where(self.novel, self.called_novel, self.known_hit & ~self.called_novel)

    @classmethod
    def join(cls, parts: list["Outcomes"]) -> "Outcomes":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @classmethod
    def of(
        cls,
        batch: Batch,
        known: Tensor,
        novel: Tensor,
        rank_by_best: bool = False,
        flagged: Tensor | None = None,
        groups: Tensor | None = None,
    ) -> "Outcomes":
        """From unnormalised log probabilities of the known classes (B, Q, K) and the novel one (B, Q, 1)."""
        novel = novel.squeeze(-1).expand(batch.targets.shape)
        is_novel = batch.targets == known.shape[-1]
        column = batch.targets.clamp(0, known.shape[-1] - 1).unsqueeze(-1)
        best, best_known = known.max(-1)
        all_known = known.logsumexp(-1)
        total = torch.logaddexp(all_known, novel)
        counts = batch.evidence.counts.expand_as(known).gather(-1, column).squeeze(-1)
        arrays = (
            batch.targets >= 0,
            is_novel,
            batch.from_support,
            counts * ~is_novel,
            (novel - (best if rank_by_best else all_known)).clamp(max=MAX_LOG_ODDS),
            (novel - total).exp(),
            best_known,
            best_known == batch.targets,
            novel > best,
            (torch.maximum(best, novel) - total).exp(),
            total - torch.where(is_novel, novel, known.gather(-1, column).squeeze(-1)),
            is_new(novel - all_known, 0) if flagged is None else flagged,
            torch.full_like(novel, torch.nan)
            if groups is None
            else torch.from_numpy(in_right_group(batch, groups.numpy())),
        )
        return cls(*(array.detach().numpy() for array in arrays))
