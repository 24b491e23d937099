"""Says whether a job's model is any better than what it could be replaced with."""

from pipeline.console import say, table
from pipeline.runs.tracking import Run

Metrics = dict[str, float]
MARGIN = 0.002  # A smaller gain in the mean of accuracy and AUROC is within the noise of validation tasks.
_SHOWN = ("known_accuracy", "auroc", "nll", "ece")


def class_means_of(metrics: Metrics) -> Metrics:
    return {name: metrics[f"ncm_cosine_{name}"] for name in _SHOWN if f"ncm_cosine_{name}" in metrics}


def _score(metrics: Metrics) -> float:
    return (metrics.get("known_accuracy", 0) + metrics.get("auroc", 0)) / 2


def judge(own: Metrics, rivals: dict[str, Metrics], tracker: Run) -> None:
    """Shows the model beside its rivals, and records the verdict as the run's description and a tag."""
    names = [name for name in _SHOWN if name in own]
    rows = {"this model": own, **rivals}
    table(["", *names], [[row, *(f"{m[n]:.3f}" if n in m else "" for n in names)] for row, m in rows.items()])
    gains = {name: _score(own) - _score(metrics) for name, metrics in rivals.items()}
    unbeaten = [name for name, gain in gains.items() if gain < MARGIN]
    if unbeaten:
        verdict = (
            f"Warning: on the mean of accuracy and AUROC, this model is no better than {', nor than '.join(unbeaten)}."
        )
    else:
        least = 100 * min(gains.values())
        verdict = f"On the mean of accuracy and AUROC, this model beats each of these by at least {least:.1f} points."
    say(verdict)
    tracker.tag("pcoc.verdict", f"no better than {'; '.join(unbeaten)}" if unbeaten else "better")
    tracker.tag("mlflow.note.content", verdict.replace("each of these", ", ".join(rivals)))
