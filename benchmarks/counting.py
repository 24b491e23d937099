"""Counts of long-tailed samples, drawn from a labelled source, beside the truth.

Ten classes are taught with ten images each, anew for every twenty samples. Two others turn up as "new". A class with
too few images gives some of them again. The error is half the sum of all classes' errors, as a share of the sample.
"""

import argparse

import numpy as np
import pyarrow as pa

from benchmarks.generated import DINO
from benchmarks.labelled import embedded
from pipeline.console import say, table
from pipeline.counting.estimates import Beliefs
from pipeline.counting.samples import Survey
from pipeline.counting.table import count_images
from pipeline.knowledge.examples import Example
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded, stacked
from pipeline.sources.items import Sample

TAUGHT = 10
UNTAUGHT = 2
SHOTS = 10
SIZE = 600
CHECKS = 60
RARE = 0.02
COMMON = 0.1
EVENNESS = 0.5  # Of the Dirichlet distribution of a sample's shares.


def _sample(knowledge: Knowledge, pools: list[np.ndarray], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """`pools` has the probabilities of each class's spare images."""
    kinds = rng.choice(len(pools), SIZE, p=rng.dirichlet([EVENNESS] * len(pools)))
    p = np.stack([pools[k][rng.integers(len(pools[k]))] for k in kinds])
    truth = kinds.clip(max=TAUGHT)
    names = pa.array([""] * SIZE)
    found = {"truth": np.bincount(truth, minlength=TAUGHT + 1)}
    checked = np.arange(SIZE) < CHECKS
    for name, listed in {"no checks": checked & False, "pcoc count": checked}.items():
        survey = Survey(
            labels=[*knowledge.labels, "new"],
            samples=[Sample("")],
            sample=np.zeros(SIZE, int),
            paths=names,
            boxes=names,
            lots=np.arange(SIZE),
            beliefs=Beliefs.of(p),
            truth=np.where(listed, truth, -1),
            taught=checked & False,
            listed=listed,
            unreadable={},
        )
        rows = count_images(Predictor(knowledge), survey, 0.05)
        found[name] = np.array([row.estimate for row in rows])
    low, high = np.array([[row.low, row.high] for row in rows]).T
    return found | {
        "counting labels": np.bincount(p.argmax(1), minlength=TAUGHT + 1),
        "the checks alone": np.bincount(truth[checked], minlength=TAUGHT + 1) * SIZE / CHECKS,
        "width": high - low,
        "held": (low <= found["truth"]) & (found["truth"] <= high),
    }


def _task(
    blank: Knowledge, classes: dict[str, list[Embedded]], rng: np.random.Generator
) -> list[dict[str, np.ndarray]]:
    names = rng.choice(sorted(k for k, images in classes.items() if len(images) >= 3 * SHOTS), TAUGHT + UNTAUGHT, False)
    images = [[classes[name][i] for i in rng.permutation(len(classes[name]))] for name in names]
    examples = [
        Example(name, e.id, e.features) for name, own in zip(names[:TAUGHT], images, strict=False) for e in own[:SHOTS]
    ]
    knowledge = blank.taught(examples).calibrated()
    pools = [knowledge.classifier.classify_all(stacked(own[SHOTS:])).probabilities.numpy() for own in images]
    return [_sample(knowledge, pools, rng) | {"kinds": np.array([*knowledge.labels, "new"])} for _ in range(20)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="Labelled images, such as plankton's test.parquet.")
    parser.add_argument("--model", default=DINO)
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--head", help="A model folder whose served head is used.")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    blank, classes = embedded(options.source, None, options.model, options.head)
    samples = [sample for _ in range(options.samples // 20) for sample in _task(blank, classes, rng)]
    found = {name: np.stack([sample[name] for sample in samples]) for name in samples[0]}
    truth, held, width, kinds = (found.pop(name) for name in ("truth", "held", "width", "kinds"))
    errors = {name: np.abs(counts - truth).sum(1).mean() / 2 / SIZE for name, counts in found.items()}
    table(
        ["estimate", "miscounted"], [[name, f"{errors[name]:.1%}"] for name in sorted(errors, key=errors.__getitem__)]
    )
    rare = truth < RARE * SIZE
    common = truth > COMMON * SIZE
    worst = min(held[kinds == kind].mean() for kind in np.unique(kinds))
    say(f"Intervals held the truth: {held.mean():.1%}, for classes under 2% {held[rare].mean():.1%}.")
    say(f"For the kind on which they did worst: {worst:.1%}.")
    say(f"Their width for classes over 10%: {width[common].mean() / SIZE:.1%} of the sample.")


if __name__ == "__main__":
    main()
