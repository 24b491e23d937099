"""Whether short runs on a frozen backbone ever end below cosine class means: five seeds, 20 and 200 tasks."""

import argparse
import io
import time
from contextlib import redirect_stdout

import numpy as np

from pipeline import cli
from pipeline.console import table
from pipeline.locations import Location, home
from pipeline.training.checkpoint import CHECKPOINT, Checkpoint

FLAGS = "--backbone hf:timm/resnet18.a1_in1k --image-size 96 --frozen-images 30 --val-images 30 --threads 1 --no-ray"
FLAGS += " --validate-on plain"
METRICS = ("known_accuracy", "auroc")


def gains(data: str, tasks: int, seed: int) -> list[float]:
    """The saved model, less cosine class means at step 0, on validation classes."""
    name = f"seeds-{time.time_ns()}"
    with redirect_stdout(io.StringIO()):
        cli.run(["meta-train", "--data", data, *f"{FLAGS} --tasks {tasks} --seed {seed} --run-name {name}".split()])
    progress = Checkpoint.load(Location.of(home() / "runs" / name / CHECKPOINT)).progress
    return [progress.best.metrics[key] - progress.history[0][1][f"val_ncm_cosine_{key}"] for key in METRICS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    rows = []
    for data, tasks in ((data, tasks) for data in parser.parse_args().data for tasks in (20, 200)):
        found = np.array([gains(data, tasks, seed) for seed in range(5)])
        rows.append([data, str(tasks), *(f"{column.min():+.3f} to {column.max():+.3f}" for column in found.T)])
    table(["gain over class means", "tasks", *METRICS], rows)


if __name__ == "__main__":
    main()
