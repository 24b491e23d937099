"""How a model stands on validation classes, class by class, so that two can be compared with an interval."""

import numpy as np

from pipeline.evaluation.outcomes import Outcomes
from pipeline.schema import Settings


class Scorecard(Settings):
    """`score` among the metrics is what checkpoints compete on. `classes` has class scores: `own`, and a baseline's."""

    metrics: dict[str, float]
    classes: dict[str, list[float]] = {}

    def class_means(self) -> "Scorecard":
        """That of cosine class means on the same tasks."""
        prefix = "ncm_cosine_"
        scores = self.classes.get("ncm_cosine")
        metrics = {name.removeprefix(prefix): value for name, value in self.metrics.items() if name.startswith(prefix)}
        return Scorecard(metrics=metrics, classes={"own": scores} if scores else {})


def placements(own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The share of the others that each value is above. Their mean is the AUROC (DeLong)."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, own, "left") + np.searchsorted(ordered, own, "right")) / 2 / len(others)


def class_scores(outcomes: Outcomes, classes: np.ndarray) -> np.ndarray:
    """For each class that has queries, the mean of their accuracy and of their part in their tasks' AUROC.

    That part is the share of the other side's images that a query is ranked rightly against (DeLong's placement).
    """
    placed = np.full(classes.shape, np.nan)
    for row, scores, novel, valid in zip(placed, outcomes.novelty, outcomes.novel, outcomes.valid, strict=True):
        for side, sign in ((novel, 1), (~novel, -1)):
            others = sign * scores[valid & ~side]
            if len(others):
                row[valid & side] = placements(sign * scores[valid & side], others)
    named = np.where(outcomes.valid & ~outcomes.novel, outcomes.known_hit, np.nan)
    means = [
        [part[counted].mean() for part in (named, placed) if (counted := (classes == k) & ~np.isnan(part)).any()]
        for k in np.unique(classes[outcomes.valid])
    ]
    return np.array([np.mean(parts) for parts in means if parts])


def margin(own: Scorecard, rival: Scorecard) -> float:
    """Half the width of a 95% interval of the gain in score, by Student's t over the classes' own gains.

    More tasks of the same few classes would not narrow it. It is infinite if the two cannot be paired.
    """
    from scipy.stats import t

    mine = own.classes.get("own", [])
    theirs = rival.classes.get("own", [])
    if len(mine) != len(theirs) or len(mine) < 2:
        return np.inf
    gains = np.subtract(mine, theirs)
    return float(t.ppf(0.975, len(gains) - 1) * gains.std(ddof=1) / len(gains) ** 0.5)
