"""Says whether a job's model is any better than what it could be replaced with."""

import math

from pipeline.console import say, table
from pipeline.evaluation.scorecard import Scorecard, gain
from pipeline.runs.tracking import Run

_SHOWN = ("known_accuracy", "auroc", "nll", "ece", "discover_known_accuracy", "discover_auroc", "discover_grouped")


def _points(mean: float, margin: float) -> str:
    return f"{100 * mean:+.1f} " + (f"± {100 * margin:.1f}" if math.isfinite(margin) else "(no interval)")


BOTH = "the mean of accuracy and AUROC"


def judge(own: Scorecard, rivals: dict[str, Scorecard], tracker: Run, measure: str) -> None:
    """Shows the model beside its rivals, and records the verdict as the run's description and a tag."""
    names = [n for n in _SHOWN if n in own.metrics]
    gains = {name: gain(own, rival) for name, rival in rivals.items()}
    plain = {name.removeprefix("plain_"): value for name, value in own.metrics.items() if name.startswith("plain_")}
    rows = {"this model": own.metrics, **({"its head with no correction": plain} if plain else {})}
    rows |= {name: rival.metrics for name, rival in rivals.items()}
    table(
        ["", *(name.replace("discover_known", "discover") for name in names), "gain"],
        [
            [row, *(f"{m[n]:.3f}" if n in m else "" for n in names), _points(*gains[row]) if row in gains else ""]
            for row, m in rows.items()
        ],
    )
    both = " in predict and discover" if "discover_auroc" in own.metrics else ""
    classes = len(own.classes.get("own", []))
    say(f"A gain is in points of {measure}{both}, with a 95% interval over {classes} classes.")
    unbeaten = [name for name, (mean, margin) in gains.items() if mean <= margin]
    shown = {name: f"{name} ({_points(*found)})" for name, found in gains.items()}
    if unbeaten:
        named = ", nor than ".join(shown[name] for name in unbeaten)
        verdict = f"Warning: this model is no better, beyond chance, than {named}."
    else:
        verdict = f"This model beats {', and '.join(shown.values())}."
    say(verdict)
    tracker.tag("pcoc.verdict", f"no better than {'; '.join(unbeaten)}" if unbeaten else "better")
    tracker.tag("mlflow.note.content", verdict)
