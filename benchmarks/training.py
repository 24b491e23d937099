"""Meta-training speed beside easyfsl: Conv-4 at 84 px. With --device cuda it needs no Ray."""

import argparse
import os
import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.harness import KEEP_FREED_MEMORY, config, in_process, ratio_table
from benchmarks.job import scratch_store, task, through_the_job
from pipeline.console import say, table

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


def _cpu_runs(store: Path, loaders: int, ways: int) -> dict[str, Callable[[], dict[str, float]]]:
    """Runs that are compared stand next to each other.

    For some steps a heap that keeps freed memory grows, and for a dozen Ray Data makes episodes ahead.
    """

    def job(flags: str, steps: int = 24, warm_up: int = 14) -> dict[str, float]:
        return through_the_job(
            store, f"{task(ways)} --device cpu --val-images 20 {config(fit_images=1)} {flags}", steps, warm_up
        )

    peer = partial(in_process, "peer", store=str(store), loaders=loaders, device="cpu", ways=ways)
    bare = partial(in_process, "bare", device="cpu", warm_up=2, ways=ways)
    plain = partial(bare, steps=4, precision="float32")
    return {
        "easyfsl, allocator": partial(peer, KEEP_FREED_MEMORY, steps=9, warm_up=5),
        "ours": partial(job, ""),
        "bare": partial(bare, steps=14, warm_up=6),
        "bare, float32": plain,
        "bare, float32, NCHW": partial(plain, channels_last=False),
        "bare, float32, NCHW, stock allocator": partial(
            plain, channels_last=False, keep_freed_memory=False, steps=2, warm_up=1
        ),
        "easyfsl": partial(peer, steps=3, warm_up=1),
        "ours, float32": partial(job, "--precision float32"),
        "one worker": partial(job, "--threads 1"),
        "two workers": partial(job, "--threads 1 --workers 2"),
    }


def _gpu_runs(store: Path, loaders: int, ways: int) -> dict[str, Callable[[], dict[str, float]]]:
    return {
        "easyfsl": partial(
            in_process, "peer", store=str(store), steps=90, warm_up=30, loaders=loaders, device="cuda", ways=ways
        ),
        "ours": partial(through_the_job, store, f"{task(ways)} --device cuda --no-ray", 500, warm_up=100, every=50),
        "bare": partial(in_process, "bare", steps=90, warm_up=30, device="cuda", ways=ways),
    }


def _best_loaders(store: Path, device: str, ways: int) -> int:
    cores = len(os.sched_getaffinity(0))
    steps = 60 if device == "cuda" else 4
    probe = partial(in_process, "peer", KEEP_FREED_MEMORY, store=str(store), steps=steps, warm_up=steps // 2)
    rates = {count: probe(loaders=count, device=device, ways=ways)["rate"] for count in sorted({0, cores // 2, cores})}
    say("easyfsl's images/s by DataLoader workers: " + "; ".join(f"{k}: {v:.0f}" for k, v in rates.items()))
    return max(rates, key=rates.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--ways", type=int, default=40, help="A task has 18 images a way. In float32, 40 take 13 GiB.")
    parser.add_argument("--loaders", type=int, help="easyfsl's DataLoader workers. Default: the fastest number.")
    parser.add_argument("--skip", default="^$", help="Leave out the runs whose names match this, such as float32.")
    options = parser.parse_args()
    with scratch_store() as store:
        loaders = _best_loaders(store, options.device, options.ways) if options.loaders is None else options.loaders
        runs = (_gpu_runs if options.device == "cuda" else _cpu_runs)(store, loaders, options.ways)
        runs = {name: run for name, run in runs.items() if name == "ours" or not re.search(options.skip, name)}
        rounds = []
        for number in range(1, options.rounds + 1):
            rounds.append({name: run() for name, run in runs.items()})
            say(f"Round {number}: " + "; ".join(f"{name} {found['rate']:.0f}" for name, found in rounds[-1].items()))
    medians = {name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]} for name in runs}
    columns = {"rate": "{:.0f}", "wait": "{:.1%}", "peak_gib": "{:.1f}"}
    table(
        ["median", "images/s", "waiting", "peak GiB"],
        [
            [name, *(form.format(m[key]) if key in m else "" for key, form in columns.items())]
            for name, m in medians.items()
        ],
    )
    ratios = {text: [r[a]["rate"] / r[b]["rate"] for r in rounds] for text, a, b in RATIOS if {a, b} <= set(runs)}
    ratio_table(ratios)
    say(f"The paper's 60,000 tasks would take {60_000 * 720 / medians['ours']['rate'] / 3600:.1f} hours.")


if __name__ == "__main__":
    main()
