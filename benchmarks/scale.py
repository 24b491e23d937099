"""Measures one data worker and the gradient's size, and projects from them to many GPUs."""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import psutil

from benchmarks.job import scratch_store
from pipeline.console import say, table
from pipeline.data.episodes import Episode, Tasks
from pipeline.data.pixels import Pixels
from pipeline.data.store import Store
from pipeline.data.task_shape import TaskShape
from pipeline.distributed.episode_stream import ray_stream
from pipeline.distributed.runtime import connect
from pipeline.model.network import create_model
from pipeline.model.settings import EncoderSettings
from pipeline.schema import Framing
from pipeline.storage import Location

# Assumed for a ring all-reduce: bytes a second and seconds a hop, within one machine and on 25 Gbit/s Ethernet.
LINKS = {8: (10e9, 10e-6), 64: (3e9, 50e-6)}


def _cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:2]) for process in [psutil.Process(), *psutil.Process().children(True)])


def _cost(episodes: Iterator[Episode], warm_up: int, count: int) -> tuple[float, float]:
    """Episodes a second, and core-seconds an episode in all of our processes."""
    for _ in range(warm_up):
        next(episodes)
    began, used = time.perf_counter(), _cpu_seconds()
    for _ in range(count):
        next(episodes)
    return count / (time.perf_counter() - began), (_cpu_seconds() - used) / count


def _efficiency(gpus: int, images_per_second: float, gradient_bytes: int) -> float:
    """A step waits for the largest of its tasks, and then for an exchange that overlaps with nothing."""
    shape, (bandwidth, hop) = TaskShape(), LINKS[gpus]
    shots = np.random.default_rng(0).integers(shape.min_shot, shape.max_shot + 1, (1000, gpus, shape.n_way))
    seconds = (shots.sum(2) + (shape.n_way + shape.n_novel) * shape.n_query) / images_per_second
    exchange = 2 * (gpus - 1) * (gradient_bytes / gpus / bandwidth + hop)
    return seconds.mean() / (seconds.max(1).mean() + exchange)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conv4", type=float, default=20_000, help="Images a second that one GPU trains.")
    parser.add_argument("--resnet12", type=float, default=3_000, help="The same.")
    costs, speeds = {}, vars(parser.parse_args())
    with scratch_store() as folder:
        store = Store.open(Location.of(folder))
        connect()
        for name, cache_gib, count in (("the decoded cache", 20, 300), ("row groups", 0, 50)):
            pixels = Pixels(store, "train", Framing(size=84), cache_gib)
            tasks = Tasks(store.classes("train"), pixels, 0, "photos", False, TaskShape())
            episodes = ray_stream(1, tasks, range(60_000))
            rate, costs[name] = _cost(episodes, count // 3, count)
            episodes.close()  # type: ignore[attr-defined]
            say(f"From {name}, one data worker gives {rate:.1f} episodes a second, at {costs[name]:.3f} core-s each.")
    rows = []
    for backbone, speed in speeds.items():
        size = 4 * sum(p.numel() for p in create_model(EncoderSettings(backbone=backbone)).parameters())
        cores = [f"{1 + cost * speed / 720:.1f}" for cost in costs.values()]  # One core runs the loop.
        shares = [f"{_efficiency(gpus, speed, size):.0%}" for gpus in LINKS]
        rows.append([backbone, f"{speed:,.0f}", f"{size / 1e6:.1f}", *cores, *shares])
    headings = [*(f"cores a GPU: {name}" for name in costs), *(f"{gpus} GPUs" for gpus in LINKS)]
    table(["projection", "assumed images/s", "gradient MB", *headings], rows)


if __name__ == "__main__":
    main()
