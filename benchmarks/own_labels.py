"""Trains for one recogniser's task, and scores the result beside its own model on images that neither has seen.

Some of a source's classes are taught. The unlabelled images and the scored ones are of all its classes. Flags that
it does not know go to the training.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.generated import DINO
from pipeline import Recognizer
from pipeline.console import say, table
from pipeline.sources.folders import Naming
from pipeline.sources.listing import list_labelled
from pipeline.sources.settings import ReadingSettings

TIMED = 96  # Images.


def _pcoc(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "pipeline", *map(str, arguments)], check=True)


def _lay_out(options: argparse.Namespace, work: Path) -> None:
    listed = list(list_labelled(options.source, ReadingSettings(), Naming(1)))
    rng = np.random.default_rng(0)
    large = sorted(label for label, size in Counter(i.label for i in listed).items() if size >= 1.5 * options.shots)
    wanted = Counter(dict.fromkeys(rng.choice(large, options.classes, replace=False), options.shots))
    others = 0
    for number in rng.permutation(len(listed)):
        image = listed[number]
        if wanted[image.label] > 0:
            wanted[image.label] -= 1
            folder = work / "taught" / image.label
        else:
            others += 1
            folder = work / "unlabelled" if others <= options.unlabelled else work / "scored" / image.label
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(image.content)


def _scores(folder: Path, work: Path) -> list[str]:
    files = sorted((work / "scored").glob("*/*"))
    recognizer = Recognizer.load(folder, cache=True)
    truth = np.array([file.parent.name for file in files])
    found = recognizer.predict(files)
    known = np.isin(truth, recognizer.labels)
    right = truth == [one.nearest for one in found]
    by_class = np.mean([right[truth == label].mean() for label in set(truth[known])])
    uncached = Recognizer.load(folder)
    uncached.predict(files[:8])
    began = time.perf_counter()
    rate = len(uncached.predict(files[:TIMED])) / (time.perf_counter() - began)
    auroc = roc_auc_score(~known, [one.p_novel for one in found])
    return [*(f"{value:.3f}" for value in (right[known].mean(), by_class, auroc)), f"{rate:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="Labelled images, such as plankton's test.parquet.")
    parser.add_argument("work", type=Path, help="A new folder for the images, recognisers and runs.")
    parser.add_argument("--classes", type=int, default=20)
    parser.add_argument("--shots", type=int, default=20)
    parser.add_argument("--unlabelled", type=int, default=5000)
    options, others = parser.parse_known_args()
    work = options.work
    taught = options.work / "taught"
    unlabelled = ("--unlabelled", options.work / "unlabelled")
    _lay_out(options, work)
    _pcoc("teach", DINO, taught, *unlabelled, "--out", work / "frozen")
    rows = [["frozen DINOv2-small", *_scores(work / "frozen", work), ""]]
    for name, flags in {"with unlabelled images": unlabelled, "on the labels alone": ()}.items():
        began = time.monotonic()
        run = work / name.replace(" ", "-")
        _pcoc("meta-train", "--data", work / "frozen", *flags, *others, "--out", run)
        minutes = f"{(time.monotonic() - began) / 60:.1f}"
        _pcoc("teach", run / "model", taught, *unlabelled, "--out", run / "recognizer")
        rows.append([f"trained {name}", *_scores(run / "recognizer", work), minutes])
        say(" ".join(rows[-1]))
    table(["", "accuracy", "mean over classes", "AUROC", "images/s", "minutes to train"], rows)


if __name__ == "__main__":
    main()
