"""How often the precision that acceptance promises is missed, over random orders of one real inbox.

The suggestions are `discover`'s. The reviewer checks images for as long as more are proposed.
A trial misses if any set that was offered on the way is below the target.
"""

import argparse
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks.inboxes import add_flags, taught_and_inbox
from pipeline.console import table
from pipeline.counting.acceptance import accept
from pipeline.counting.draws import Draw

TARGETS = (0.8, 0.9, 0.95, 0.99)


class Trial(NamedTuple):
    checks: int
    accepted: int
    precision: float  # NaN if nothing is accepted.
    missed: bool


def trial(truth: np.ndarray, suggested: np.ndarray, sure: np.ndarray, target: float, lots: np.ndarray) -> Trial:
    """`lots` are the images' places in the order, from 0. In `truth`, the highest number stands for a new kind."""
    nameless = pa.nulls(len(truth), pa.string())
    checks = 0
    missed = False
    while True:
        checked = lots < checks
        draw = Draw(
            labels=[str(k) for k in range(max(truth.max(), suggested.max() + 1) + 1)],
            sample=np.zeros(len(truth), int),
            paths=nameless,
            boxes=nameless,
            lots=lots,
            truth=np.where(checked, truth, -1),
            taught=np.zeros(len(truth), bool),
            listed=checked,
        )
        found = accept(draw, suggested, sure, target)
        right = (truth == suggested)[found.accepted]
        precision = right.mean() if len(right) else np.nan
        missed |= precision < target
        if not found.next_checks:
            return Trial(checks, len(right), precision, missed)
        checks += found.next_checks


def summary(trials: list[Trial], target: float) -> list[str]:
    checks, accepted, precision, missed = np.array(trials).T
    some = accepted > 0
    of_those = [f"{accepted[some].mean():,.0f}", f"{precision[some].mean():.3f}"] if some.any() else ["", ""]
    return [
        f"{target:g}",
        f"{np.median(checks):.0f}",
        f"{some.mean():.0%}",
        *of_those,
        f"{missed.mean():.1%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_flags(parser)
    parser.add_argument("--trials", type=int, default=200)
    options = parser.parse_args()
    recognizer, inbox = taught_and_inbox(options)
    numbers = recognizer.knowledge.numbers
    found = recognizer.predictor().discover([embedded for _, embedded in inbox.values()])
    truth = np.array([numbers.get(image.label, len(numbers)) for image, _ in inbox.values()])
    suggested = np.array([numbers.get(one.label or "", -1) for one in found])
    sure = np.array([one.probabilities.get(one.label or "", 0) for one in found])
    rng = np.random.default_rng(options.seed)
    lines = []
    for target in TARGETS:
        orders = (rng.permutation(len(truth)) for _ in range(options.trials))
        lines.append(summary([trial(truth, suggested, sure, target, lots) for lots in orders], target))
    table(["target", "checks", "trials that accept", "images then", "their precision", "promise missed"], lines)


if __name__ == "__main__":
    main()
