"""Scores a recogniser on labelled images, or with none looks for mistakes in what it was taught."""

from collections import Counter

import numpy as np

from pipeline.console import say, table, warn
from pipeline.data.listing import labelled_images
from pipeline.evaluation import curves
from pipeline.recognition import answers
from pipeline.recognition.audit import Audit
from pipeline.recognition.reading import readable
from pipeline.runs.recognizers import naming, open_recognizer
from pipeline.stages.settings import Check


def _show(found: Audit) -> None:
    if found.suspects:
        say("These images look like another class. `pcoc relabel` and `pcoc remove` take their ids.\n")
        rows = [
            [s.example.id[:12], s.example.label, s.looks_like, f"{s.probability:.2f}", s.example.source or ""]
            for s in found.suspects
        ]
        table(["id", "taught as", "looks like", "p", "source"], rows)
    else:
        say("No taught image looks mislabelled.")
    if found.alike:
        say("\nThese classes look the same. If they are, `pcoc merge` joins them.\n")
        table(["class", "class", "share that passes for the other"], [[a, b, f"{p:.2f}"] for a, b, p in found.alike])
    else:
        say("No two classes look the same.")


def run(config: Check) -> None:
    recognizer = open_recognizer(config.recognizer, config)
    if config.source is None:
        return _show(recognizer.audit())
    knowledge, listing = recognizer.knowledge, labelled_images(config.source, config, naming(recognizer))
    labels, embedded = zip(
        *((image.label, found) for image, found in readable(recognizer.embed(listing), len(listing))), strict=True
    )
    rows, known = answers.predict(knowledge, embedded)[0], set(knowledge.labels)
    taught = sum(image.hash in knowledge.examples.features_by_id for image in embedded)
    truth = np.array(labels, dtype=object)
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
