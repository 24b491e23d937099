"""The cases that users start with, on frozen DINOv2-small: one image a class, and one class only."""

import argparse
from collections.abc import Iterator

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.labelled import embedded
from pipeline.console import table
from pipeline.knowledge.examples import Example
from pipeline.model.embedder import stacked


def draws(source: str, a_class: int, ways: int, shots: int, count: int) -> Iterator[list[float]]:
    """False alarms, new images found and AUROC. All images that are not taught are asked about."""
    blank, classes = embedded(source, a_class)
    rng = np.random.default_rng(0)
    names = list(classes)
    for draw in range(count):
        known = [names[draw % len(names)]] if ways == 1 else rng.choice(names, ways, replace=False).tolist()
        taught = [
            Example(name, classes[name][i].hash, classes[name][i].features)
            for name in known
            for i in rng.choice(len(classes[name]), shots, replace=False)
        ]
        used = {example.id for example in taught}
        asked = [(image, name not in known) for name in names for image in classes[name] if image.hash not in used]
        verdicts = blank.taught(taught).calibrated().classifier.classify(stacked([image for image, _ in asked]))
        new = np.array([new for _, new in asked])
        flagged = verdicts.new.numpy()
        yield [flagged[~new].mean(), flagged[new].mean(), roc_auc_score(new, verdicts.score)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one-shot", nargs="*", default=[], help="Sources to teach one image of 6 classes from.")
    parser.add_argument("--one-class", nargs="*", default=[], help="Sources to teach 30 images of one class from.")
    options = parser.parse_args()
    rows = []
    cases = [(source, 30, 6, 1) for source in options.one_shot] + [(source, 80, 1, 30) for source in options.one_class]
    for source, a_class, ways, shots in cases:
        found = np.array(list(draws(source, a_class, ways, shots, 120)))
        rows.append([source, f"{ways} x {shots}", *(f"{c.mean():.3f} ({c.std():.3f})" for c in found.T)])
    table(["mean (standard deviation) of 120 draws", "taught", "false alarms", "new found", "AUROC"], rows)


if __name__ == "__main__":
    main()
