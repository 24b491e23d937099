"""Scores a recogniser on labelled images."""

from collections import Counter
from pathlib import Path

import numpy as np

from pipeline.console import say, table, warn
from pipeline.evaluation import curves
from pipeline.recognition.memory import Memory
from pipeline.recognition.reading import labelled_folder
from pipeline.stages.predict import predict_files
from pipeline.stages.settings import Check


def run(config: Check) -> None:
    images = labelled_folder(Path(config.folder).expanduser())
    memory = Memory.load(config.recognizer)
    rows, taught = predict_files(memory, list(images))
    known = set(memory.labels)
    truth = np.array([images[row.path][0] for row in rows], dtype=object)
    novel = np.array([label not in known for label in truth])
    called_new = np.array([row.label is None for row in rows])
    right = np.where(novel, called_new, truth == np.array([row.label for row in rows], dtype=object))

    lines = []
    for label in dict.fromkeys(truth):
        members = np.flatnonzero(truth == label)
        wrong = Counter(rows[i].label for i in members if not right[i] and not called_new[i]).most_common(1)
        counts = (len(members), right[members].sum(), called_new[members].sum())
        lines.append([label, "yes" if label in known else "no", *map(str, counts), *(f"{k} ({n})" for k, n in wrong)])
    table(["class", "taught", "images", "right", "called new", "most mistaken for"], lines)

    shares = {
        "accuracy (the right class, or new)": right,
        "known_accuracy (best known class)": (truth == np.array([row.nearest for row in rows], dtype=object))[~novel],
        "false alarms (known, called new)": called_new[~novel],
        "new images found": called_new[novel],
    }
    figures = [
        [name, f"{hits.mean():.3f}", f"{hits.sum()} of {len(hits)}"] for name, hits in shares.items() if len(hits)
    ]
    if novel.any() and not novel.all():
        figures.append(
            [
                "AUROC of p_novel",
                f"{curves.auroc(*curves.weights(np.array([r.p_novel for r in rows]), novel)):.3f}",
            ]
        )
    say("")
    table(["measure", "value", "images"], figures)
    if taught:
        warn(f"{taught:,} of these images were taught, so the scores are too good. Check on other images.")
