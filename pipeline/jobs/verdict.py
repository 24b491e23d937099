"""Says whether a job's model is any better than what it could be replaced with."""

import math
import statistics
from collections.abc import Sequence

from pipeline.console import say, table
from pipeline.evaluation.scorecard import Scorecard, margin
from pipeline.runs.tracking import Run

COLUMNS = {
    "known_accuracy": "accuracy",
    "auroc": "AUROC",
    "discover_known_accuracy": "discover accuracy",
    "discover_auroc": "discover AUROC",
}


def _figures(scorecard: Scorecard, names: Sequence[str]) -> list[float]:
    """As they are shown. Class means judge each image alone, so `discover` would change none of their answers."""
    metrics = scorecard.metrics
    return [round(metrics.get(name, metrics.get(name.removeprefix("discover_"), 0)), 3) for name in names]


def _with_interval(gain: float, half_width: float) -> str:
    return f"{gain:+.3f} " + (f"± {half_width:.3f}" if math.isfinite(half_width) else "(no interval)")


def announce(verdict: str, unbeaten: Sequence[str], tracker: Run) -> None:
    """Also as the run's description, and as a tag."""
    say(verdict)
    tracker.tag("pcoc.verdict", f"no better than {'; '.join(unbeaten)}" if unbeaten else "better")
    tracker.tag("mlflow.note.content", verdict)


def judge(own: Scorecard, rivals: dict[str, Scorecard], tracker: Run, metrics: Sequence[str]) -> list[str]:
    """Shows the model beside its rivals, by those of the `metrics` that it has. Returns the rivals it does not beat."""
    names = [name for name in metrics if name in own.metrics]
    figures = {row: _figures(scorecard, names) for row, scorecard in {"this model": own, **rivals}.items()}
    scores = {row: round(statistics.mean(shown), 3) for row, shown in figures.items()}
    gains = {row: (scores["this model"] - scores[row], margin(own, rival)) for row, rival in rivals.items()}
    shown = {row: _with_interval(*gain) for row, gain in gains.items()}
    table(
        ["", *(COLUMNS[name] for name in names), "score", "this model's gain"],
        [[row, *(f"{value:.3f}" for value in (*figures[row], scores[row])), shown.get(row, "")] for row in figures],
    )
    classes = len(own.classes.get("own", []))
    say(f"A score is its row's mean. A gain is a difference of scores, with a 95% interval over {classes} classes.")
    unbeaten = [row for row, (gain, half_width) in gains.items() if gain <= half_width]
    named = [f"{row} ({shown[row]})" for row in unbeaten or rivals]
    if unbeaten:
        verdict = f"Warning: this model is no better, beyond chance, than {', nor than '.join(named)}."
    else:
        verdict = f"This model beats {', and '.join(named)}."
    announce(verdict, unbeaten, tracker)
    return unbeaten
