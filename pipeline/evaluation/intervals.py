"""95% intervals of figures on independent images."""

import numpy as np
from scipy.stats import binomtest

from pipeline.evaluation import curves


def share_with_interval(hits: np.ndarray) -> dict[str, float]:
    """Wilson's interval."""
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return {
        "value": float(hits.mean()),
        "low": float(low),
        "high": float(high),
        "count": int(hits.sum()),
        "images": len(hits),
    }


def auroc_with_interval(scores: np.ndarray, positive: np.ndarray) -> dict[str, float]:
    """Newcombe's (2006) interval: the values whose own variance could explain the observed one. Unlike a bootstrap's,
    it does not shrink to nothing at an AUROC of 1."""
    value = float(curves.auroc(*curves.weights(scores, positive)))
    m = positive.sum()
    n = (~positive).sum()
    grid = np.linspace(0, 1, 10_001)
    size = (m + n) / 2 - 1
    variance = grid * (1 - grid) * (1 + size * ((1 - grid) / (2 - grid) + grid / (1 + grid))) / (m * n)
    held = np.r_[value, grid[(grid - value) ** 2 <= 1.96**2 * variance]]
    return {"value": value, "low": float(held.min()), "high": float(held.max()), "images": len(scores)}
