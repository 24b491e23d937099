"""Measures of a novelty score.

Each takes the weights of novel and of known queries at each level of the score, from the highest
level down, as arrays (..., levels). So one call serves many bootstrap samples or many tasks.
"""

import numpy as np


def levels(scores: np.ndarray, limit: int | None = None) -> tuple[np.ndarray, int]:
    """Each score's level, 0 the highest, and their number. With a `limit`, neighbours share a level."""
    distinct, level = np.unique(-scores, return_inverse=True)
    if limit and len(distinct) > limit:
        return level * limit // len(distinct), limit
    return level, len(distinct)


def weights(scores: np.ndarray, novel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    level, count = levels(scores)
    return np.bincount(level, novel, count), np.bincount(level, ~novel, count)


def roc(novel: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False-positive rate and recall, with novel as the positive class."""
    return known.cumsum(-1) / known.sum(-1, keepdims=True), novel.cumsum(-1) / novel.sum(-1, keepdims=True)


def auroc(novel: np.ndarray, known: np.ndarray) -> np.ndarray:
    return (known * (novel.cumsum(-1) - novel / 2)).sum(-1) / (novel.sum(-1) * known.sum(-1))


def aupr(novel: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Average precision."""
    precision = novel.cumsum(-1) / np.maximum((novel + known).cumsum(-1), 1e-12)
    return (novel * precision).sum(-1) / novel.sum(-1)


def fpr95(novel: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The share of known queries that are called novel once 95% of the novel ones are."""
    false_positives, recall = roc(novel, known)
    return np.take_along_axis(false_positives, (recall >= 0.95).argmax(-1)[..., None], -1)[..., 0]


def found_at_5(novel: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The share of novel queries that are found at 5% false alarms, read off the ROC curve."""
    false_positives, recall = roc(novel, known)
    return np.where(false_positives <= 0.05, recall, 0).max(-1)


def h_measure(novel: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Hand's H, with the cost c of a false alarm drawn from Beta(2, 1 + π0/π1); π1 is the novel share."""
    if novel.ndim > 1:
        return np.array([h_measure(*pair) for pair in zip(novel, known, strict=True)])
    from scipy.optimize import isotonic_regression
    from scipy.special import betainc

    if not (novel.sum() and known.sum()):
        return np.array(np.nan)
    a = 2.0
    b = 1 + known.sum() / novel.sum()

    def least_loss(ones: np.ndarray, zeros: np.ndarray) -> float:
        """E[min(c·zeros, (1 − c)·ones)], summed over groups that are each called novel or not as one."""
        turn = ones / (ones + zeros)
        return np.sum(zeros * a * betainc(a + 1, b, turn) + ones * b * (1 - betainc(a, b + 1, turn))) / (a + b)

    # The blocks of an isotonic regression are the edges of the ROC curve's convex hull.
    ones = novel[novel + known > 0]
    zeros = known[novel + known > 0]
    edges = isotonic_regression(ones / (ones + zeros), weights=ones + zeros, increasing=False).blocks[:-1]
    loss = least_loss(np.add.reduceat(ones, edges), np.add.reduceat(zeros, edges))
    return np.array(max(0.0, 1 - loss / least_loss(ones.sum(), zeros.sum())))
