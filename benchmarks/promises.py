"""The false alarms of `predict` on its defaults, where `teach` promises at most about 5%.

Up to twelve classes are taught. In a lopsided lesson, one of the three largest has up to 300 images.
"""

import argparse

import numpy as np

from benchmarks.labelled import Classes, embedded
from pipeline.console import table
from pipeline.knowledge.examples import Example
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import stacked

WAYS = 12
LARGE = 300
LESSONS = {"3 a class": (3, False), "10 a class": (10, False), "lopsided, and 10 of each other": (10, True)}


def _draw(blank: Knowledge, classes: Classes, shots: int, lopsided: bool, rng: np.random.Generator) -> list[float]:
    """The shares that are called new: of the first class, of the other taught ones, and of the rest."""
    names = sorted((name for name in classes if len(classes[name]) >= 2 * shots), key=lambda name: -len(classes[name]))
    first = names.pop(rng.integers(3 if lopsided else len(names)))
    names = [first, *rng.permutation(names)]
    sizes = [shots] * min(WAYS, len(names) * 3 // 4)
    if lopsided:
        sizes[0] = min(LARGE, len(classes[first]) * 2 // 3)
    images = [[classes[name][i] for i in rng.permutation(len(classes[name]))] for name in names]
    examples = [Example(names[k], one.id, one.features) for k, size in enumerate(sizes) for one in images[k][:size]]
    classifier = blank.taught(examples).calibrated().classifier
    asked = [own[sizes[k] if k < len(sizes) else 0 :][:200] for k, own in enumerate(images)]
    new = [classifier.classify_all(stacked(own)).new.float().mean().item() for own in asked]
    return [new[0], float(np.mean(new[1 : len(sizes)])), float(np.mean(new[len(sizes) :]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", help="Labelled images.")
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--head", help="A model folder whose served head is used.")
    options = parser.parse_args()
    rows = []
    for source in options.sources:
        blank, classes = embedded(source, head=options.head)
        for lesson, shape in LESSONS.items():
            rng = np.random.default_rng(0)
            found = np.array([_draw(blank, classes, *shape, rng) for _ in range(options.draws)])
            margins = 1.96 * found.std(0, ddof=1) / len(found) ** 0.5
            rows.append([source, lesson, *(f"{m:.3f} ± {e:.3f}" for m, e in zip(found.mean(0), margins, strict=True))])
    table(["source", "taught", "called new: the first class", "the other classes", "new classes"], rows)


if __name__ == "__main__":
    main()
