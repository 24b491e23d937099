"""Scores a recogniser's answers against known labels, for `pcoc check`."""

from collections import Counter
from typing import Any

import numpy as np

from pipeline.evaluation.intervals import auroc_with_interval, share_with_interval
from pipeline.inspection.threshold import Threshold
from pipeline.knowledge.results import Prediction


def check_scores(truth: np.ndarray, rows: list[Prediction], known: set[str]) -> tuple[list[dict[str, Any]], ...]:
    novel = np.array([label not in known for label in truth])
    called_new = np.array([r.label is None for r in rows])
    right = np.where(novel, called_new, truth == np.array([row.label for row in rows], object))
    classes = []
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


def inspection_scores(threshold: Threshold, scores: np.ndarray, bad: np.ndarray) -> list[dict[str, Any]]:
    shares = {"escapes": scores[bad] <= threshold.value, "good_rejected": scores[~bad] > threshold.value}
    measures = [{"measure": name, **share_with_interval(hits)} for name, hits in shares.items() if len(hits)]
    return measures + ([{"measure": "defect_auroc", **auroc_with_interval(scores, bad)}] if len(measures) == 2 else [])
