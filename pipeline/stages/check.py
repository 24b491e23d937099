"""Scores a recogniser on labelled images, or with none looks for mistakes in what it was taught."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.console import say, table, warn
from pipeline.errors import PcocError
from pipeline.evaluation.intervals import auroc_with_interval, share_with_interval
from pipeline.guard import claim_file
from pipeline.inspection.threshold import Threshold
from pipeline.recognition import answers, defects
from pipeline.recognition.audit import Audit
from pipeline.recognition.reading import readable
from pipeline.recognition.results import Prediction
from pipeline.records import Format, print_records
from pipeline.runs.recognizers import labelled, open_recognizer
from pipeline.stages.settings import Check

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


def _show_audit(found: Audit, format: Format) -> None:
    suspects = [
        {"finding": "suspect", **vars(s.example), "looks_like": s.looks_like, "probability": s.probability}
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


def _show_scores(classes: list[dict[str, Any]], measures: list[dict[str, Any]]) -> None:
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


def _scores(truth: np.ndarray, rows: list[Prediction], known: set[str]) -> tuple[list[dict[str, Any]], ...]:
    novel, called_new = np.array([label not in known for label in truth]), np.array([r.label is None for r in rows])
    right, classes = np.where(novel, called_new, truth == np.array([row.label for row in rows], object)), []
    for label, members in ((label, np.flatnonzero(truth == label)) for label in dict.fromkeys(truth)):
        wrong = Counter(rows[i].label for i in members if not right[i] and not called_new[i]).most_common(1)
        own: dict[str, Any] = {"taught": label in known, "called_new": int(called_new[members].sum())}
        own |= {
            "most_mistaken_for": wrong[0][0] if wrong else None,
            "mistaken": "".join(f"{k} ({n})" for k, n in wrong),
        }
        classes.append({"measure": "right", "label": label, **share_with_interval(right[members]), **own})
    nearest = truth == np.array([row.nearest for row in rows], object)
    shares = {
        "accuracy": right,
        "known_accuracy": nearest[~novel],
        "false_alarms": called_new[~novel],
        "found": called_new[novel],
    }
    measures = [{"measure": name, **share_with_interval(hits)} for name, hits in shares.items() if len(hits)]
    if novel.any() and not novel.all():
        measures.append({"measure": "auroc", **auroc_with_interval(np.array([row.p_novel for row in rows]), novel)})
    return classes, measures


def _inspection(threshold: Threshold, scores: np.ndarray, bad: np.ndarray) -> list[dict[str, Any]]:
    shares = {"escapes": scores[bad] <= threshold.value, "good_rejected": scores[~bad] > threshold.value}
    measures = [{"measure": name, **share_with_interval(hits)} for name, hits in shares.items() if len(hits)]
    return measures + ([{"measure": "defect_auroc", **auroc_with_interval(scores, bad)}] if len(measures) == 2 else [])


def _trade(threshold: Threshold, good: np.ndarray, bad: np.ndarray, plot: Path | None, format: Format) -> None:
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
        from pipeline.evaluation.plots import plot_escapes

        plot_escapes(good, bad, threshold.value, plot)
        warn(f"Wrote {plot}")


def run(config: Check) -> None:
    recognizer = open_recognizer(config.recognizer, config)
    knowledge, plot = recognizer.knowledge, claim_file(config.plot, "--plot", (".png",)) if config.plot else None
    if plot and not knowledge.inspector:
        raise PcocError("--plot draws escapes against false alarms, which needs good parts. See `pcoc teach --good`.")
    if config.source is None:
        _show_audit(recognizer.audit(), config.format)
        if knowledge.inspector:
            _trade(knowledge.threshold, knowledge.threshold.good, knowledge.threshold.defective, plot, config.format)
        return
    listing = labelled(config.source, config, recognizer)
    labels, embedded = zip(
        *((image.label, found) for image, found in readable(recognizer.look(listing), len(listing))), strict=True
    )
    truth, rows = np.array(labels, object), answers.predict(knowledge, embedded)[0]
    classes, measures = _scores(truth, rows, set(knowledge.labels))
    if knowledge.inspector:
        scores = defects.Parts.of(knowledge, embedded).scores
        bad = np.array([not (label in knowledge.labels and knowledge.classes[label].good) for label in labels])
        measures = _inspection(knowledge.threshold, scores, bad) + measures
    if config.format == "table":
        _show_scores(classes, measures)
    else:
        print_records(_COLUMNS, measures + classes, config.format)
    if knowledge.inspector:
        _trade(knowledge.threshold, scores[~bad], scores[bad], plot, config.format)
    if taught := sum(knowledge.examples.id_of(image) in knowledge.examples.by_id for image in embedded):
        warn(f"{taught:,} of these images were taught, so the scores are too good. Check on other images.")
