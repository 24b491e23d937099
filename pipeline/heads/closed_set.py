"""The appendix's two models without a novel class. Each gives logits (..., Q, K), -inf for unseen classes."""

import torch
from torch import Tensor

from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.priors import dirichlet_log_prior
from pipeline.heads.statistics import Evidence


def prototype_logits(evidence: Evidence) -> Tensor:
    """Eq. 1 and 2: minus the squared distance to each class mean."""
    counts = evidence.counts.clamp(min=1)
    logits = 2 * evidence.dot / counts - evidence.sum_sq / counts.square() - evidence.z_sq
    return logits.masked_fill(evidence.counts == 0, -torch.inf)


def pcoc_logits(head: PosteriorHead, evidence: Evidence, concentration: float = 1.0) -> Tensor:
    """Eq. 3 to 5: the head's Gaussian classes under a symmetric Dirichlet prior."""
    return head.log_likelihood(evidence)[0] + dirichlet_log_prior(evidence.counts, concentration)
