"""Meta-training speed beside easyfsl: Conv-4 at 84 px, 720 images a task. With --device cuda it needs no Ray."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness import KEEP_FREED_MEMORY, in_process, rate, seconds, write_source
from pipeline import cli
from pipeline.console import say, table
from pipeline.data.episodes import Tasks
from pipeline.data.pixels import Pixels
from pipeline.data.store import Store
from pipeline.data.task_shape import TaskShape
from pipeline.schema import Framing
from pipeline.storage import Location, home
from pipeline.training.checkpoint import CHECKPOINT, Checkpoint

TASK = "--n-way 40 --n-novel 12 --min-shot 5 --max-shot 5 --n-query 10"
RATIOS = [
    ("ours / stock easyfsl", "ours", "easyfsl"),
    ("ours in float32 / stock easyfsl", "ours, float32", "easyfsl"),
    ("ours / easyfsl with our allocator setting", "ours", "easyfsl, allocator"),
    ("ours / our bare loop", "ours", "bare"),
    ("two one-thread workers / one", "two workers", "one worker"),
    ("part: easyfsl's data loading", "bare, float32, NCHW, stock allocator", "easyfsl"),
    ("part: allocator", "bare, float32, NCHW", "bare, float32, NCHW, stock allocator"),
    ("part: layout", "bare, float32", "bare, float32, NCHW"),
    ("part: precision", "bare", "bare, float32"),
]


def through_the_job(store: Path, steps: int, flags: str) -> dict[str, float]:
    """Runs the command until it has taken `steps` steps, and reads its own metrics."""
    name = f"bench-{time.time_ns()}"
    command = [sys.executable, "-m", "pipeline", "meta-train", "--data", str(store), "--run-name", name]
    every = max(1, steps // 10)
    command += f"{TASK} --steps 100000 --log-every {every} --checkpoint-seconds 0 {flags}".split()
    began, file = time.perf_counter(), Location.of(home() / "runs" / name / CHECKPOINT)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        next(line for line in process.stdout if " 1/" in line)
        first_done = time.perf_counter() - began
        while (progress := Checkpoint.load(file).progress).step < steps and process.poll() is None:
            time.sleep(1)
        process.terminate()
        process.communicate()
    logs = [metrics for step, metrics in progress.history if step > max(1, steps // 4)]
    speed = statistics.median(metrics["images_per_second"] for metrics in logs)
    return {"rate": speed, "wait": statistics.mean(m["data_wait_share"] for m in logs), "first_step": first_done}


def _cpu_runs(store: Path, loaders: int) -> dict[str, Callable[[], dict[str, float]]]:
    peer = partial(in_process, "peer", store=str(store), steps=2, loaders=loaders, device="cpu")
    job, bare = partial(through_the_job, store), partial(in_process, "bare", device="cpu")
    plain = partial(bare, steps=2, precision="float32")
    return {
        "easyfsl": peer,
        "ours": partial(job, 8, "--device cpu"),
        "bare": partial(bare, steps=6),
        "easyfsl, allocator": partial(peer, KEEP_FREED_MEMORY, steps=3),
        "ours, float32": partial(job, 4, "--device cpu --precision float32"),
        "one worker": partial(job, 5, "--device cpu --threads 1"),
        "two workers": partial(job, 5, "--device cpu --threads 1 --workers 2"),
        "bare, float32": plain,
        "bare, float32, NCHW": partial(plain, channels_last=False),
        "bare, float32, NCHW, stock allocator": partial(plain, channels_last=False, keep_freed_memory=False),
    }


def _gpu_runs(store: Path, loaders: int) -> dict[str, Callable[[], dict[str, float]]]:
    return {
        "easyfsl": partial(in_process, "peer", store=str(store), steps=90, loaders=loaders, device="cuda"),
        "ours": partial(through_the_job, store, 500, "--device cuda --no-ray"),
        "bare": partial(in_process, "bare", steps=90, device="cuda"),
    }


def _data_worker(store: Path) -> None:
    opened = Store.open(Location.of(store))
    for name, budget in (("the decoded cache", 20), ("row groups", 0)):
        pixels = Pixels(opened, "train", Framing(size=84), budget)
        tasks = Tasks(opened.classes("train"), pixels, 0, "photos", False, TaskShape())
        say(f"One data worker makes {rate((len([tasks(i)]) for i in range(12)), 2):.0f} episodes a second from {name}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    gpu, cores = options.device == "cuda", len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PCOC_HOME"], store = scratch, Path(scratch, "store")
        write_source(Path(scratch, "source"), 15_000, 100)
        cli.run(["ingest", f"{scratch}/source", str(store), "--no-ray"])
        _data_worker(store)
        probe = partial(
            in_process, "peer", KEEP_FREED_MEMORY, store=str(store), steps=60 if gpu else 2, device=options.device
        )
        loaders = max({0, cores // 2, cores}, key=lambda count: probe(loaders=count)["rate"])
        say(f"easyfsl is fastest with {loaders} DataLoader workers.")
        runs = (_gpu_runs if gpu else _cpu_runs)(store, loaders)
        rounds = []
        for number in range(options.rounds):
            rounds.append({name: run() for name, run in runs.items()})
            say(
                f"Round {number + 1}: " + "; ".join(f"{name} {found['rate']:.0f}" for name, found in rounds[-1].items())
            )
    medians = {name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]} for name in runs}
    columns = {"rate": "{:.0f}", "wait": "{:.1%}", "first_step": "{:.1f}", "peak_gib": "{:.1f}"}
    table(
        ["median", "images/s", "waiting", "s to end of step 1", "peak GiB"],
        [
            [name, *(form.format(m[key]) if key in m else "" for key, form in columns.items())]
            for name, m in medians.items()
        ],
    )
    table(
        ["ratio", ""],
        [[text, f"{medians[a]['rate'] / medians[b]['rate']:.2f}"] for text, a, b in RATIOS if {a, b} <= set(runs)],
    )
    say(f"The paper's 60,000 tasks would take {60_000 * 720 / medians['ours']['rate'] / 3600:.1f} hours.")
    for flag in ("--help", "--no-such-flag"):
        command = [sys.executable, "jobs/meta_train.py", flag]
        say(f"{flag}: {seconds(partial(subprocess.run, command, capture_output=True), 3):.2f} s")


if __name__ == "__main__":
    main()
