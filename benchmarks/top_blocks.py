"""Training speed of DINOv2-small's top four blocks at 98 px: from images, from cached tokens, and through Ray."""

import argparse
from functools import partial

from benchmarks.generated import DINO
from benchmarks.harness import config, in_process, ratio_table
from benchmarks.job import scratch_store, through_the_job
from pipeline.console import say

RATIOS = [("tokens", "images"), ("the job on Ray", "tokens")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    flags = f"--backbone {DINO} --image-size 98 --augment rotations --device cpu"
    flags += f" --frozen-images 6 --views 2 --val-images 10 {config(fit_images=1, val_tasks=10)}"
    with scratch_store() as store:
        runs = {
            "images": partial(in_process, "bare_blocks", steps=20, cached=False),
            "tokens": partial(in_process, "bare_blocks", steps=40, cached=True),
            "the job on Ray": partial(through_the_job, store, flags, steps=60, warm_up=20, every=10),
        }
        rounds = []
        for number in range(1, options.rounds + 1):
            rounds.append({name: run()["rate"] for name, run in runs.items()})
            say(f"Round {number}, images a second: " + "; ".join(f"{name} {n:.0f}" for name, n in rounds[-1].items()))
    ratios = {f"{a} / {b}": [rates[a] / rates[b] for rates in rounds] for a, b in RATIOS}
    ratio_table(ratios)


if __name__ == "__main__":
    main()
