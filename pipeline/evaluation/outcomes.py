"""What a classifier made of each query."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from pipeline.evaluation.protocols import Batch

MAX_LOG_ODDS = 1e9  # Stands for certainty, as when no class is known yet.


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

    @property
    def hit(self) -> np.ndarray:
        return np.where(self.novel, self.called_novel, self.known_hit & ~self.called_novel)

    @classmethod
    def join(cls, parts: list["Outcomes"]) -> "Outcomes":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @classmethod
    def of(cls, batch: Batch, known: Tensor, novel: Tensor, rank_by_best: bool = False) -> "Outcomes":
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
        )
        return cls(*(array.detach().numpy() for array in arrays))
