"""A loss and a baseline as plug-ins: a prototypical network that learns to be unsure of new classes.

The entropy term is that of PEELER (Liu et al., CVPR 2020). Its learned covariances and its auxiliary classifier are
left out. From the checkout's root:

    pcoc meta-train --data DATA --objective examples.peeler:Loss --out peeler
    pcoc evaluate --model peeler --protocols open_set --methods examples.peeler:Method
"""

import torch
from torch import Tensor, nn

SHARPNESS = 8.0  # Of a squared distance per dimension. Embeddings have variance 1 in each.
ENTROPY_WEIGHT = 0.5


def log_probabilities(support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
    """(S, D), (S,), (Q, D) to (Q, K), by the distance to each class's mean."""
    members = nn.functional.one_hot(support_labels).to(support.dtype)
    means = members.T @ support / members.sum(0)[:, None]
    return (-SHARPNESS * torch.cdist(query, means).square() / query.shape[1]).log_softmax(1)


class Loss(nn.Module):
    def forward(
        self, support: Tensor, support_labels: Tensor, query: Tensor, query_labels: Tensor
    ) -> dict[str, Tensor]:
        log_p = log_probabilities(support, support_labels, query)
        new = query_labels < 0
        nll = nn.functional.nll_loss(log_p, query_labels, ignore_index=-1)
        entropy = (-(log_p.exp() * log_p).sum(1) * new).sum() / new.sum().clamp(min=1)
        return {"loss": nll - ENTROPY_WEIGHT * entropy, "nll": nll, "novel_entropy": entropy}


class Method:
    def __call__(self, support: Tensor, support_labels: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """The lower a query's top probability, the more novel it is."""
        log_p = log_probabilities(support, support_labels, query)
        return log_p, -log_p.amax(1)
