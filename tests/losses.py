"""Losses and methods as a researcher would write them, for --objective and --methods."""

import torch
from torch import nn


class Margin(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.1))

    def forward(self, support, support_labels, query, query_labels):
        same = (query_labels[:, None] == support_labels).float()
        products = self.scale * query @ support.T
        gap = (products * same).sum() / same.sum() - products.mean()
        return {"loss": nn.functional.softplus(-gap), "gap": gap}


class NoScalar(nn.Module):
    def forward(self, support, support_labels, query, query_labels):
        return query.sum(1)


class Cosine:
    """The same as ncm_cosine, in NumPy arrays."""

    def __call__(self, support, support_labels, query):
        sums = nn.functional.one_hot(support_labels).T.float() @ support
        scores = (nn.functional.normalize(query) @ nn.functional.normalize(sums).T).numpy()
        return scores, -scores.max(1)


class Transposed(Cosine):
    def __call__(self, *task):
        scores, novelty = super().__call__(*task)
        return scores.T, novelty
