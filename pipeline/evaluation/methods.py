"""The classifiers that evaluation compares on class statistics, and the calibration of a similarity."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pipeline.evaluation.metrics import measure
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import Batch
from pipeline.heads.closed_set import pcoc_logits, prototype_logits
from pipeline.heads.fitting import fit_head
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Evidence

Method = Callable[[Batch], Outcomes]
Similarity = Callable[[Batch], Tensor]  # (..., Q, K), -inf for unseen classes.


@torch.no_grad()
def head_outcomes(head: PosteriorHead, batch: Batch) -> Outcomes:
    return Outcomes.of(batch, *head.log_joint(batch.evidence))


def _unseen_masked(values: Tensor, evidence: Evidence) -> Tensor:
    return values.masked_fill(evidence.counts == 0, -torch.inf)


def euclidean(batch: Batch) -> Tensor:
    return prototype_logits(batch.evidence)


def cosine(batch: Batch) -> Tensor:
    evidence = batch.evidence
    lengths = (evidence.z_sq * evidence.sum_sq).clamp(min=1e-24).sqrt()
    return _unseen_masked(evidence.dot / lengths, evidence)


def similarities(head: PosteriorHead, validation: Batch) -> dict[str, Similarity]:
    """The methods that have no novel class of their own."""
    # The head's variances were fitted beside the CRP's weights, so they are fitted again without them.
    even = PosteriorHead(**{**head.values(), "count_exponent": 0})
    fit_head(even, validation.evidence, validation.targets, ("noise_var", "prior_var", "strength", "temperature"))

    def likelihood_ratio(batch: Batch) -> Tensor:
        known, novel = even.log_likelihood(batch.evidence)
        return _unseen_masked(known - novel, batch.evidence)

    def protonet(batch: Batch) -> Tensor:
        scale = 2 * head.noise_var * head.temperature  # The one that its objective trains with.
        return _unseen_masked((euclidean(batch) / scale).log_softmax(-1), batch.evidence)

    return {
        "lpcoc_no_crp": likelihood_ratio,
        "pcoc": lambda batch: pcoc_logits(head, batch.evidence),
        "protonet": protonet,
        "ncm_euclidean": euclidean,
        "ncm_cosine": cosine,
    }


@dataclass(frozen=True)
class Thresholded:
    """A similarity with a temperature, and a threshold that acts as the novel class's similarity."""

    similarity: Similarity
    scale: float = 1.0
    threshold: float = 0.0
    rank_by_best: bool = True

    @torch.no_grad()
    def __call__(self, batch: Batch) -> Outcomes:
        known = (self.similarity(batch) - self.threshold) * self.scale
        return Outcomes.of(batch, known, known.new_zeros(1), self.rank_by_best)

    @classmethod
    @torch.no_grad()
    def fit(cls, similarity: Similarity, validation: Batch) -> "Thresholded":
        """Both numbers by NLL, then whichever novelty score has the better AUROC."""
        from scipy.optimize import minimize

        values = similarity(validation)
        rows = (validation.targets >= 0) & values.isfinite().any(-1)
        values = values[rows]
        targets = validation.targets[rows]
        best = values.amax(-1)
        centre = best.mean().item()
        spread = max(best.std().item(), 1e-9)
        seen = values.isfinite()
        values = torch.where(seen, (values - centre) / spread, 0)
        known = targets < values.shape[1]
        chosen = values[known].gather(1, targets[known, None]).sum().item()

        def nll(point: np.ndarray) -> tuple[float, np.ndarray]:
            scale, novel = point  # Convex in these two.
            logits = torch.where(seen, scale * values, -torch.inf)
            total = torch.logaddexp(logits.logsumexp(1), torch.tensor(novel))
            loss = total.sum() - scale * chosen - novel * (~known).sum()
            slopes = [
                ((logits - total[:, None]).exp() * values).sum() - chosen,
                (novel - total).exp().sum() - (~known).sum(),
            ]
            return loss.item() / len(values), np.array([slope.item() for slope in slopes]) / len(values)

        scale, novel = minimize(nll, [1.0, 0.0], jac=True, bounds=[(1e-3, 1e3), (-1e3, 1e3)], options={"ftol": 1e-7}).x
        fitted = cls(similarity, scale / spread, centre + spread * novel / scale)
        choices = [fitted, replace(fitted, rank_by_best=False)]
        return max(choices, key=lambda choice: measure(choice(validation), ["auroc"]).get("auroc", 0))


def position_only(outcomes: Outcomes) -> Outcomes:
    """Never looks at an image: the earlier in the stream, the more novel."""
    return replace(outcomes, novelty=-np.cumsum(np.ones_like(outcomes.novelty), 1))
