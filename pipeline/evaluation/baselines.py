"""Baselines that need each task's embeddings, and not only its class means. They centre on its support set."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.evaluation.methods import Method, Similarity, Thresholded
from pipeline.evaluation.metrics import measure
from pipeline.evaluation.outcomes import Outcomes, in_right_group
from pipeline.evaluation.protocols import Batch, Task
from pipeline.heads.statistics import class_means

STRENGTHS = (1, 10, 100)  # The values of C that logistic regression is tried with.
MAX_CLUSTERED = 10_000  # Both clusterings hold all distances.


def _about_support(support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """Both as unit vectors about the support set's mean."""
    centre = support.mean(0)
    return normalize(support - centre), normalize(query - centre)


def _directions(batch: Batch, task: Task) -> tuple[Tensor, Tensor]:
    assert batch.z is not None
    return _about_support(batch.z[task.support].float(), batch.z[task.query].float())


def taught_cosine(batch: Batch) -> Tensor:
    """Cosine class means that have seen only what a recogniser has."""
    found = []
    for task in batch.each():
        support, query = _directions(batch, task)
        found.append(query @ normalize(class_means(support, task.support_labels)).T)
    return batch.pad(found).double()


def nearest_neighbour(batch: Batch) -> Tensor:
    found = []
    for task in batch.each():
        support, query = _directions(batch, task)
        best = torch.full((len(query), int(task.support_labels.max()) + 1), -torch.inf)
        found.append(best.scatter_reduce(1, task.support_labels.expand(len(query), -1), query @ support.T, "amax"))
    return batch.pad(found).double()


def logistic_logits(strength: float, support: Tensor, labels: np.ndarray, query: Tensor) -> np.ndarray:
    """(Q, K), for the distinct labels in order. The top one is its usual novelty score.

    It sees unit vectors about the support set's mean. With one class, the nearest image's cosine stands in.
    """
    from sklearn.linear_model import LogisticRegression

    taught, asked = (side.numpy() for side in _about_support(support, query))
    if len(set(labels)) < 2:
        return (asked @ taught.T).max(1, keepdims=True)
    fitted = LogisticRegression(C=strength, class_weight="balanced", max_iter=500).fit(taught, labels)
    logits = fitted.decision_function(asked)
    return logits if logits.ndim == 2 else np.c_[-logits, logits] / 2


def logistic_regression(strength: float, batch: Batch) -> Tensor:
    assert batch.z is not None
    z = batch.z.float()
    found = [logistic_logits(strength, z[t.support], t.support_labels.numpy(), z[t.query]) for t in batch.each()]
    return batch.pad([torch.from_numpy(logits).double() for logits in found])


def fit_logistic_regression(validation: Batch) -> Thresholded:
    def score(similarity: Similarity) -> float:
        return sum(measure(Thresholded(similarity)(validation), ("known_accuracy", "auroc")).values())

    return Thresholded.fit(max((partial(logistic_regression, c) for c in STRENGTHS), key=score), validation)


@dataclass(frozen=True)
class FlagThenCluster:
    """Clusters the images that another method calls new."""

    flag: Method
    kind: str
    settings: dict[str, float]

    def _cluster(self, z: np.ndarray) -> np.ndarray:
        from sklearn.cluster import HDBSCAN, AgglomerativeClustering

        if not max(2, self.settings.get("min_cluster_size", 2)) <= len(z) <= MAX_CLUSTERED:
            return np.full(len(z), -1)
        if self.kind == "hdbscan":
            return HDBSCAN(**self.settings, algorithm="brute", copy=True).fit_predict(z.astype(float))
        found = AgglomerativeClustering(None, metric="cosine", linkage="average", **self.settings).fit_predict(z)
        return np.where(np.bincount(found)[found] > 1, found, -1)

    def __call__(self, batch: Batch) -> Outcomes:
        outcomes = self.flag(batch)
        groups = np.full(outcomes.valid.shape, -1)
        for row, flagged, task in zip(groups, outcomes.flagged & outcomes.valid, batch.each(), strict=True):
            row[flagged] = self._cluster(_directions(batch, task)[1].numpy()[flagged[: len(task.query)]])
        return replace(outcomes, grouped=in_right_group(batch, groups))

    @classmethod
    def fit(cls, flag: Method, kind: str, validation: Batch) -> "FlagThenCluster":
        grid: list[dict[str, float]] = [{"distance_threshold": limit / 10} for limit in range(3, 11)]
        if kind == "hdbscan":
            grid = [{"min_cluster_size": size, "min_samples": n} for size in (2, 3, 5, 8) for n in (1, 2)]
        candidates = [cls(flag, kind, settings) for settings in grid]
        return max(candidates, key=lambda method: measure(method(validation), ["grouped"]).get("grouped", 0))
