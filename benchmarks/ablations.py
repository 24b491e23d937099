"""What each part of the loss adds, on Omniglot's test split: short runs of equal budget, three seeds."""

import argparse
import io
import json
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from benchmarks.harness import config
from pipeline import cli
from pipeline.console import table

COMMON = f"--preset omniglot --no-ray --threads 1 --val-images 20 --steps 100 {config(val_tasks=100, fit_images=800)}"
TASK = "--n-way 20 --n-novel 5 --max-shot 10 --n-query 4 --validate-every 1000"  # About 210 images.
SCORING = "--threads 1 --protocols open_set five_way_1shot --tasks 150 --methods ncm_cosine"
VARIANTS = {
    "L-PCOC": "",
    "no adaptation loss": config(adaptation_weight=0),
    "adaptation weight 1": config(adaptation_weight=1),
    "10 shots only, no adaptation loss": config(min_shot=10, n_way=12, adaptation_weight=0),
    "10 shots only, adaptation weight 1": config(min_shot=10, n_way=12, adaptation_weight=1),
    "prototypical network": "--objective protonet",
    "L-PCOC in float32 and NCHW": "--precision float32 --no-channels-last",
}
FIGURES = (("open_set", "known_accuracy"), ("open_set", "auroc"), ("five_way_1shot", "known_accuracy"))


def scores(data: str, out: Path, flags: str) -> list[float]:
    with redirect_stdout(io.StringIO()):
        cli.run([*f"meta-train {COMMON} {TASK} {flags}".split(), "--data", data, "--out", str(out / "meta")])
        cli.run([*f"evaluate {SCORING}".split(), "--model", str(out / "meta"), "--out", str(out / "test")])
    found = json.loads((out / "test" / "metrics.json").read_text())
    return [found[protocol]["lpcoc"][metric]["mean"] for protocol, metric in FIGURES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path, help="The same command resumes what is in this folder.")
    options = parser.parse_args()
    rows = []
    for number, (name, flags) in enumerate(VARIANTS.items()):
        runs = np.array([scores(options.data, options.out / f"{number}-{n}", f"{flags} --seed {n}") for n in range(3)])
        rows.append([name, *(f"{column.mean():.3f} ({column.std(ddof=1):.3f})" for column in runs.T)])
    table(["mean (standard deviation) over seeds", *(" ".join(figure) for figure in FIGURES)], rows)


if __name__ == "__main__":
    main()
