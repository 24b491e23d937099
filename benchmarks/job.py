"""Runs `pcoc meta-train` as a user would, and reads its own metrics."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.harness import config, scratch_home, write_source
from pipeline import cli
from pipeline.runs import tracking


def task(ways: int = 40) -> str:
    """18 images for each of the ways, which are a multiple of ten."""
    return f"--n-way {ways} --n-novel {ways * 3 // 10} {config(min_shot=5)} --max-shot 5 --n-query 10"


@contextmanager
def scratch_store() -> Iterator[Path]:
    """A new PCOC_HOME, with a store of 100 classes of generated images."""
    with scratch_home() as scratch:
        write_source(scratch / "source", 15_000, 100)
        cli.run(["ingest", f"{scratch}/source", f"{scratch}/store", "--no-ray"])
        yield scratch / "store"


def _worker_peak(driver: psutil.Process) -> float:
    workers = [child for child in driver.children(recursive=True) if child.name().startswith("ray::RayTrain")]
    status = Path(f"/proc/{(workers or [driver])[0].pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 2**20


def _logged(name: str, metric: str, warm_up: int) -> list[float]:
    client, experiment = tracking.connect()
    (run,) = client.search_runs([experiment], f"run_name = '{name}'")
    return [point.value for point in client.get_metric_history(run.info.run_id, metric) if point.step > warm_up]


def through_the_job(data: Path | str, flags: str, steps: int, warm_up: int = 0, every: int = 1) -> dict[str, float]:
    """Stops a long run after `steps` steps. With none, it only times the start."""
    name = f"bench-{time.time_ns()}"
    command = [sys.executable, "-m", "pipeline", "meta-train", "--data", str(data), "--run-name", name]
    command += f"--steps 100000 {config(log_every=every)} {flags}".split()
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            found = {}
            for step, key in enumerate(("first_step_begins", "first_step_ends")):
                next(line for line in process.stdout if f" {step}/" in line)
                found[key] = time.perf_counter() - began
            if steps:  # Asking MLflow meanwhile would take time from the job.
                shown = (re.match(r"step +(\d+)/", line) for line in process.stdout)
                next(step for step in shown if step and int(step[1]) >= steps)
            found["peak_gib"] = _worker_peak(psutil.Process(process.pid))
        finally:
            process.terminate()
            process.communicate()
    if steps:
        found["rate"] = statistics.median(_logged(name, "images_per_second", warm_up))
        found["wait"] = statistics.mean(_logged(name, "data_wait_share", warm_up))
    return found
