"""Prints what `pcoc check` found."""

from pathlib import Path
from typing import Any

import numpy as np

from pipeline.console import say, table, warn
from pipeline.inspection.threshold import Threshold
from pipeline.knowledge.audit import Audit
from pipeline.reports.records import Format, print_records

_MEASURES = {
    "accuracy": "accuracy (the right class, or new)",
    "known_accuracy": "known_accuracy (best known class)",
    "false_alarms": "false alarms (known, called new)",
    "found": "new images found",
    "auroc": "AUROC of p_novel",
    "escapes": "escapes (defective, called good)",
    "good_rejected": "false alarms (good, called defective)",
    "defect_auroc": "AUROC of p_defect",
}
_COLUMNS = ("measure", "label", "value", "low", "high", "count", "images", "taught", "called_new", "most_mistaken_for")


def show_audit(found: Audit, format: Format) -> None:
    suspects: list[dict[str, Any]] = [
        {
            "finding": "suspect",
            "id": s.example.id,
            "label": s.example.label,
            "source": s.example.source,
            "looks_like": s.looks_like,
            "probability": s.probability,
        }
        for s in found.suspects
    ]
    if format != "table":
        alike = [{"finding": "alike", "label": a, "looks_like": b, "probability": p} for a, b, p in found.alike]
        return print_records(
            ["finding", "id", "label", "looks_like", "probability", "source"], suspects + alike, format
        )
    if suspects:
        say("These images look like another class. `pcoc relabel` and `pcoc remove` take their ids.\n")
        rows = [
            [s["id"][:12], s["label"], s["looks_like"], f"{s['probability']:.2f}", s["source"] or ""] for s in suspects
        ]
        table(["id", "taught as", "looks like", "p", "source"], rows)
    else:
        say("No taught image looks mislabelled.")
    say("This misses some wrong labels: those among classes that look alike, and the only image of a class.")
    if found.alike:
        say("\nThese classes look the same. If they are, `pcoc merge` joins them.\n")
        table(["class", "class", "share that passes for the other"], [[a, b, f"{p:.2f}"] for a, b, p in found.alike])
    else:
        say("No two classes look the same.")


def show_scores(classes: list[dict[str, Any]], measures: list[dict[str, Any]], format: Format) -> None:
    if format != "table":
        return print_records(_COLUMNS, measures + classes, format)
    rows = [
        [
            c["label"],
            "yes" if c["taught"] else "no",
            *(str(c[n]) for n in ("images", "count", "called_new")),
            c["mistaken"],
        ]
        for c in classes
    ]
    table(["class", "taught", "images", "right", "called new", "most mistaken for"], rows)
    say("")
    rows = [
        [
            _MEASURES.get(m["measure"], m["measure"]),
            f"{m['value']:.3f}",
            f"{m['count']} of {m['images']}" if "count" in m else "",
            f"{m['low']:.3f} to {m['high']:.3f}",
        ]
        for m in measures
    ]
    table(["measure", "value", "images", "95% interval"], rows)


def show_escapes(threshold: Threshold, good: np.ndarray, bad: np.ndarray, plot: Path | None, format: Format) -> None:
    """Escapes against false alarms."""
    if not (len(good) and len(bad)):
        return warn("Escapes can be set against false alarms only with both good and defective parts.")
    if format == "table":
        cuts = {
            f"{rate:.0%} false alarms": np.quantile(good, 1 - rate, method="higher")
            for rate in (0, 0.02, 0.05, 0.1, 0.2)
        }
        cuts |= {"no escapes": bad.min() - 1e-9, "the present one": threshold.value}
        rows = [
            [name, *(f"{hits.sum()} of {len(hits)}" for hits in (good > cut, bad <= cut))] for name, cut in cuts.items()
        ]
        say("")
        table(["threshold", "good parts rejected", "defects passed"], rows)
    if plot:
        from pipeline.reports.plots import plot_escapes

        plot_escapes(good, bad, threshold.value, plot)
        warn(f"Wrote {plot}")
