"""Trains for one recogniser's task, and scores the result beside its own model on images that neither has seen.

Some of a source's classes are taught. The unlabelled images and the scored ones are of all its classes. Flags that
it does not know go to the training. The same command goes on where it stopped.
"""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.harness import speed_ratios, watched
from pipeline import Recognizer
from pipeline.console import table
from pipeline.sources.folders import Naming
from pipeline.sources.listing import list_labelled
from pipeline.sources.settings import ReadingSettings

TIMED = 96  # Images.
STUDENTS = {
    "default": (),
    "no-guesses": ("--guess-weight", 0),
    "no-distillation": ("--distil-weight", 0),
    "labels-alone": (),
}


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
            if others > options.unlabelled + options.scored:
                continue
            folder = work / "unlabelled" if others <= options.unlabelled else work / "scored" / image.label
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(image.content)


class _Answers(NamedTuple):
    """For each scored image."""

    known: np.ndarray
    right: np.ndarray
    p_novel: np.ndarray

    @classmethod
    def of(cls, folder: Path, files: list[Path]) -> "_Answers":
        recognizer = Recognizer.load(folder, cache=True)
        truth = np.array([file.parent.name for file in files])
        found = recognizer.predict(files)
        right = truth == [one.nearest for one in found]
        return cls(np.isin(truth, recognizer.labels), right, np.array([one.p_novel for one in found]))

    def figures(self, rows: np.ndarray) -> np.ndarray:
        """The accuracy and the AUROC on these images."""
        known = self.known[rows]
        return np.array([self.right[rows][known].mean(), roc_auc_score(~known, self.p_novel[rows])])

    def beside(self, teacher: "_Answers") -> list[str]:
        """Both figures, each with its gain and a paired 95% interval over the images."""
        everything = np.arange(len(self.known))
        samples = np.random.default_rng(0).choice(everything, (400, len(everything)))
        margins = 1.96 * np.std([self.figures(rows) - teacher.figures(rows) for rows in samples], 0)
        columns = zip(self.figures(everything), teacher.figures(everything), margins, strict=True)
        return [cell for own, other, margin in columns for cell in (f"{own:.3f}", f"{own - other:+.3f} ± {margin:.3f}")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="Labelled images, such as plankton's test.parquet.")
    parser.add_argument("work", type=Path, help="A folder for the images, recognisers and runs.")
    parser.add_argument("--classes", type=int, default=20)
    parser.add_argument("--shots", type=int, default=20)
    parser.add_argument("--unlabelled", type=int, default=5000)
    parser.add_argument("--scored", type=int, default=100_000, help="The most images that are scored.")
    parser.add_argument("--teacher", default="fast")
    parser.add_argument("--students", nargs="+", choices=STUDENTS, default=["default"])
    options, others = parser.parse_known_args()
    work = options.work
    unlabelled = ("--unlabelled", work / "unlabelled")
    _lay_out(options, work)
    folders = {"teacher": work / "frozen"}
    if not folders["teacher"].exists():
        _pcoc("teach", options.teacher, work / "taught", *unlabelled, "--out", folders["teacher"])
    costs = {}
    for name in options.students:
        flags = (*(() if name == "labels-alone" else unlabelled), *STUDENTS[name], *others, "--out", work / name)
        costs[name] = watched(work / f"{name}.json", "pipeline", "meta-train", "--data", folders["teacher"], *flags)
        folders[name] = work / f"{name}-recognizer"
        if not folders[name].exists():
            _pcoc("teach", work / name, work / "taught", *unlabelled, "--out", folders[name])
    files = sorted((work / "scored").glob("*/*"))
    answers = {name: _Answers.of(folder, files) for name, folder in folders.items()}
    timed = files[:: max(1, len(files) // TIMED)][:TIMED]
    speeds = speed_ratios({name: Recognizer.load(folder) for name, folder in folders.items()}, timed, rounds=3)
    rows = [
        [name, *own.beside(answers["teacher"]), *(f"{n:.1f}" for n in (speeds[name], *costs.get(name, {}).values()))]
        for name, own in answers.items()
    ]
    table(["", "accuracy", "gain", "AUROC", "gain", "times as fast", "minutes to train", "peak GiB"], rows)


if __name__ == "__main__":
    main()
