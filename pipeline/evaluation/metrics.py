"""Metrics of a method's outcomes, with intervals by bootstrap over tasks."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pipeline.evaluation import curves
from pipeline.evaluation.outcomes import Outcomes

NOVELTY = {
    "auroc": curves.auroc,
    "h_measure": curves.h_measure,
    "aupr": curves.aupr,
    "fpr95": curves.fpr95,
    "found_at_5": curves.found_at_5,
}
OF_VERDICTS = ("false_alarms", "found", "grouped", "novel_ece")
METRICS = (
    "known_accuracy",
    "accuracy",
    "support_accuracy",
    "incremental_accuracy",
    *NOVELTY,
    "nll",
    "ece",
    *OF_VERDICTS,
)
LOWER_IS_BETTER = ("fpr95", "nll", "ece", "false_alarms", "novel_ece")
ECE_BINS = 15
RESAMPLES = 400
RESAMPLED_LEVELS = 2048  # Intervals use scores at this many levels; the figures themselves are exact.


@dataclass(frozen=True)
class Estimate:
    mean: float
    resampled: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference: all methods are resampled on the same tasks."""
        return Estimate(self.mean - other.mean, self.resampled - other.resampled)

    def summary(self) -> dict[str, float]:
        return {"mean": self.mean, "ci95": 1.96 * float(np.nanstd(self.resampled))}


def _by_task(outcomes: Outcomes, bins: np.ndarray, count: int, weights: np.ndarray) -> np.ndarray:
    """Sums the valid queries' weights in each task and bin: (tasks, count)."""
    tasks = len(outcomes.valid)
    cells = outcomes.valid.nonzero()[0] * count + bins
    return np.bincount(cells, weights, tasks * count).reshape(tasks, count)


def _novelty(outcomes: Outcomes, name: str, weights: np.ndarray | None, by_task: bool) -> np.ndarray:
    scores = outcomes.novelty[outcomes.valid]
    novel = outcomes.novel[outcomes.valid]
    if novel.all() or not novel.any():
        return np.array(np.nan)
    if by_task and name in ("auroc", "found_at_5"):
        each = np.array(
            [
                _pooled(s[v], n[v], name)
                for s, n, v in zip(outcomes.novelty, outcomes.novel, outcomes.valid, strict=True)
            ]
        )
        return each.mean() if weights is None else weights @ each / len(each)
    if weights is None:
        return _pooled(scores, novel, name)
    level, count = curves.levels(scores, RESAMPLED_LEVELS)
    return NOVELTY[name](*(weights @ _by_task(outcomes, level, count, side) for side in (novel, ~novel)))


def _pooled(scores: np.ndarray, novel: np.ndarray, name: str) -> np.ndarray:
    return NOVELTY[name](*curves.weights(scores, novel))


def _metric(outcomes: Outcomes, name: str, weights: np.ndarray | None, auroc_by_task: bool) -> np.ndarray:
    """One figure, or one for each row of `weights` (resamples, tasks)."""
    if name in NOVELTY:
        return _novelty(outcomes, name, weights, auroc_by_task)
    valid = outcomes.valid
    tasks = np.ones(len(valid)) if weights is None else weights
    if name in ("ece", "novel_ece"):
        said, true = (outcomes.confidence, outcomes.hit) if name == "ece" else (outcomes.p_novel, outcomes.novel)
        confidence = said[valid]
        bins = np.minimum(np.nan_to_num(confidence) * ECE_BINS, ECE_BINS - 1).astype(int)
        gaps = tasks @ _by_task(outcomes, bins, ECE_BINS, true[valid] - confidence)
        return np.abs(gaps).sum(-1) / (tasks @ valid.sum(1))
    values = {
        "known_accuracy": outcomes.known_hit,
        "nll": outcomes.nll,
        "false_alarms": outcomes.flagged,
        "found": outcomes.flagged,
        "grouped": outcomes.grouped,
    }.get(name, outcomes.hit)
    among = valid & {
        "known_accuracy": ~outcomes.novel,
        "false_alarms": ~outcomes.novel,
        "found": outcomes.novel,
        "grouped": outcomes.novel,
        "support_accuracy": outcomes.from_support,
        "incremental_accuracy": ~outcomes.from_support,
    }.get(name, valid)
    return tasks @ np.where(among, values, 0).sum(1) / (tasks @ among.sum(1))


def measure(outcomes: Outcomes, names: Collection[str] = METRICS, auroc_by_task: bool = False) -> dict[str, float]:
    """A metric that the tasks do not define, such as support_accuracy with no support set, is left out."""
    with np.errstate(invalid="ignore", divide="ignore"):
        found = {name: float(_metric(outcomes, name, None, auroc_by_task)) for name in names}
    return {name: value for name, value in found.items() if np.isfinite(value)}


def estimate(outcomes: Outcomes, names: Collection[str] = METRICS, auroc_by_task: bool = False) -> dict[str, Estimate]:
    tasks = len(outcomes.valid)
    weights = np.random.default_rng(0).multinomial(tasks, np.full(tasks, 1 / tasks), RESAMPLES).astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            name: Estimate(mean, _metric(outcomes, name, weights, auroc_by_task))
            for name, mean in measure(outcomes, names, auroc_by_task).items()
        }
