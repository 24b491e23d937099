"""The episodes that Ray Data delivers to an idle consumer, on one core and on two, and what one costs."""

import os
import sys
import time

import psutil

from benchmarks.harness import answer, in_process
from benchmarks.job import scratch_store
from pipeline.console import say, table
from pipeline.distributed.episode_stream import ray_stream
from pipeline.distributed.runtime import connect
from pipeline.episodes.task_shape import TaskShape
from pipeline.episodes.tasks import Tasks
from pipeline.locations import Location
from pipeline.schema import Framing
from pipeline.store.pixels import Pixels
from pipeline.store.store import Store


def _cpu_seconds() -> float:
    return sum(sum(process.cpu_times()[:2]) for process in [psutil.Process(), *psutil.Process().children(True)])


def measure(store: str, cores: int, cache_gib: float, count: int) -> dict[str, float]:
    """On the paper's tasks, which have 720 images at 84 px on average."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    connect()
    opened = Store.open(Location.of(store))
    pixels = Pixels(opened, "train", Framing(size=84), cache_gib)
    episodes = ray_stream(cores, Tasks(opened.classes("train"), pixels, 0, "photos", False, TaskShape()), range(60_000))
    for _ in range(count // 3):
        next(episodes)
    began = time.perf_counter()
    used = _cpu_seconds()
    for _ in range(count):
        next(episodes)
    return {"rate": count / (time.perf_counter() - began), "cost": (_cpu_seconds() - used) / count}


def main() -> None:
    runs = {"row groups, 1 core": (1, 0, 60), "row groups, 2 cores": (2, 0, 120), "decoded cache, 1 core": (1, 20, 300)}
    with scratch_store() as store:
        found = [
            in_process("episodes", store=str(store), cores=cores, cache_gib=cache_gib, count=count)
            for cores, cache_gib, count in runs.values()
        ]
    rows = [[name, f"{one['rate']:.1f}", f"{one['cost']:.3f}"] for name, one in zip(runs, found, strict=True)]
    table(["reading from", "episodes/s", "core-seconds an episode"], rows)
    say(f"From row groups, two cores deliver {found[1]['rate'] / found[0]['rate']:.2f} times as many as one.")


if __name__ == "__main__":
    answer(measure) if sys.argv[1:] else main()
