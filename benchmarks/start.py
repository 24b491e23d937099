"""Seconds from a command to its first training step, with the store ready, and to --help or a refusal."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from benchmarks.harness import seconds
from benchmarks.job import scratch_store, task, through_the_job
from pipeline.console import table

# What any job pays for Ray Train and Ray Data: a worker that only fetches one row.
EMPTY_JOB = """
import time
from pipeline.distributed.runtime import connect
import ray.data, ray.train.torch

def work():
    ray.data.range(1).map_batches(lambda rows: rows, num_cpus=0.25).take(1)
    ray.get(clock.note.remote())

@ray.remote(num_cpus=0)
class Clock:
    def note(self): self.time = time.time()
    def read(self): return self.time

connect()
clock = Clock.remote()
ray.train.torch.TorchTrainer(work, scaling_config=ray.train.ScalingConfig(resources_per_worker={"CPU": 0.5})).fit()
print(ray.get(clock.read.remote()))
"""


def _empty_job() -> dict[str, float]:
    began = time.time()
    done = subprocess.run([sys.executable, "-c", EMPTY_JOB], capture_output=True, check=True)
    return {"first_step_begins": float(done.stdout.split()[-1]) - began}


def main() -> None:
    with scratch_store() as store:
        through_the_job("glyphs", "--no-ray", 0)  # Ingests it.
        runs: dict[str, Callable[[], dict[str, float]]] = {
            "the default job": partial(through_the_job, "glyphs", "", 0),
            "720 images at 84 px": partial(through_the_job, store, task(), 0),
            "the same with --no-ray": partial(through_the_job, store, f"{task()} --no-ray", 0),
            "an empty Ray Train and Data job": _empty_job,
        }
        rounds = [{name: run() for name, run in runs.items()} for _ in range(3)]
    rows = []
    for name in runs:
        keys = [key for key in ("first_step_begins", "first_step_ends") if key in rounds[0][name]]
        rows.append([name, *(f"{statistics.median(r[name][key] for r in rounds):.1f}" for key in keys)])
    for flag in ("--help", "--no-such-flag"):
        command = [sys.executable, "jobs/meta_train.py", flag]
        rows.append([flag, f"{seconds(partial(subprocess.run, command, capture_output=True), 3):.1f}"])
    table(["median seconds", "until step 1 begins", "until it ends"], rows)


if __name__ == "__main__":
    main()
