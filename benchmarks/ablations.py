"""What each part of the method adds, on Omniglot's test split: short runs of equal budget, three seeds."""

import argparse
import io
import json
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from pipeline import cli
from pipeline.console import table

COMMON = "--preset omniglot --no-ray --threads 1 --val-images 20 --val-tasks 100 --fit-images 800"
TASK = "--n-way 20 --n-novel 5 --max-shot 10 --n-query 4 --validate-every 1000"  # About 210 images.
STEPS = 100
VARIANTS = {
    "L-PCOC": ("", ["lpcoc", "lpcoc_finetuned", "ncm_cosine"]),
    "no adaptation loss": ("--adaptation-weight 0", ["lpcoc"]),
    "half the images in pre-training": (f"--steps {STEPS // 2} --lr 0.003", ["lpcoc"]),  # As from scratch.
    "prototypical network": ("--objective protonet", ["protonet", "ncm_euclidean", "ncm_cosine"]),
    "bf16, channels-last": ("--precision bf16", ["lpcoc"]),
    "float32, NCHW": ("--precision float32 --no-channels-last", ["lpcoc"]),
}


def _run(command: str, *paths: object) -> None:
    with redirect_stdout(io.StringIO()):
        cli.run([*command.split(), *map(str, paths)])


def scores(data: str, out: Path, name: str, seed: int) -> dict[str, dict[str, dict[str, float]]]:
    flags, methods = VARIANTS[name]
    start: list[object] = []
    if "pre-training" in name:
        _run(
            f"pretrain {COMMON} --seed {seed} --steps {STEPS // 2} --batch-size 210 --validate-every 1000",
            "--data",
            data,
            "--out",
            out / "pre",
        )
        start = ["--init", out / "pre"]
    _run(
        f"meta-train {COMMON} {TASK} --seed {seed} --steps {STEPS} {flags}",
        "--data",
        data,
        "--out",
        out / "meta",
        *start,
    )
    extra = "--finetune" if "lpcoc_finetuned" in methods else flags if "--precision" in flags else ""
    _run(
        f"evaluate --threads 1 --protocols open_set --tasks 150 {extra}", "--model", out / "meta", "--out", out / "test"
    )
    return json.loads((out / "test" / "metrics.json").read_text())["open_set"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path, help="The same command resumes what is in this folder.")
    options, rows = parser.parse_args(), []
    with ProcessPoolExecutor() as pool:
        started = {
            name: [pool.submit(scores, options.data, options.out / f"{number}-{seed}", name, seed) for seed in range(3)]
            for number, name in enumerate(VARIANTS)
        }
    for name, (_, methods) in VARIANTS.items():
        runs = [run.result() for run in started[name]]
        for method in methods:
            cells = []
            for metric in ("known_accuracy", "auroc"):
                means, interval = [run[method][metric]["mean"] for run in runs], runs[0][method][metric]["ci95"]
                cells.append(f"{np.mean(means):.4f} (sd {np.std(means, ddof=1):.4f}, ±{interval:.4f})")
            rows.append([name, method, *cells])
    table(["training", "scorer", "known_accuracy (over seeds, over tasks)", "auroc"], rows)


if __name__ == "__main__":
    main()
