"""Lays out the plankton of docs/guide.md: `benchmarks.guide SOURCE OUT`. Each `*-truth.csv` has an inbox's labels."""

import argparse
import csv
from collections import Counter
from pathlib import Path

import numpy as np

from pipeline.sources.folders import Naming
from pipeline.sources.items import Item
from pipeline.sources.listing import list_labelled
from pipeline.sources.settings import ReadingSettings


def _teach(folder: Path, by_class: dict[str, list[Item]], classes: list[str], shots: int) -> None:
    """Takes the images out of `by_class`."""
    for label in classes:
        (folder / label).mkdir(parents=True)
        for nth in range(shots):
            (folder / label / f"{nth}.jpg").write_bytes(by_class[label].pop().content)  # type: ignore[arg-type]


def _fill(inbox: Path, images: list[Item], count: int, rng: np.random.Generator) -> None:
    inbox.mkdir()
    with inbox.with_name(f"{inbox.name}-truth.csv").open("w", newline="") as file:
        truth = csv.writer(file)
        truth.writerow(["path", "label"])
        for nth, place in enumerate(rng.permutation(len(images))[:count]):
            (inbox / f"{nth:03}.jpg").write_bytes(images[place].content)
            truth.writerow([f"{inbox.name}/{nth:03}.jpg", images[place].label])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="Plankton's test.parquet.")
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    rng = np.random.default_rng(0)
    listed = list(list_labelled(given.source, ReadingSettings(), Naming(1)))
    images = [listed[place] for place in rng.permutation(len(listed))]
    largest = [label for label, _ in Counter(image.label for image in images).most_common(28)]
    classes = rng.permutation(largest).tolist()

    by_class = {label: [image for image in images if image.label == label] for label in classes}
    _teach(given.out / "first" / "photos", by_class, classes[:20], shots=5)
    _fill(given.out / "first" / "inbox", [image for own in by_class.values() for image in own[:15]], 400, rng)

    by_class = {label: [image for image in images if image.label == label] for label in classes}
    large = [label for label in classes if len(by_class[label]) >= 30]
    _teach(given.out / "later" / "photos", by_class, large[:12], shots=20)
    _fill(given.out / "later" / "inbox", [image for own in by_class.values() for image in own], 1000, rng)


if __name__ == "__main__":
    main()
