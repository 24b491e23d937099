"""What the benchmarks share: generated images, and measurements in processes of their own."""

import io
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from pipeline.console import table
from pipeline.locations import digest

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


@contextmanager
def scratch_home() -> Iterator[Path]:
    """A new PCOC_HOME, so that nothing is cached and nothing is left."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PCOC_HOME"] = scratch
        yield Path(scratch)


def write_source(folder: Path, images: int, classes: int) -> None:
    """Hugging Face Parquet of distinct 84 px JPEG files, with the labels in random order."""
    rng = np.random.default_rng(0)
    pool = []
    for _ in range(500):
        file = io.BytesIO()
        Image.fromarray(rng.integers(256, size=(10, 10, 3), dtype=np.uint8)).resize((84, 84)).save(file, "JPEG")
        pool.append(file.getvalue())
    folder.mkdir(parents=True)
    labels = rng.permutation(np.arange(images) % classes)
    for start in range(0, images, 100_000):
        rows = range(start, min(images, start + 100_000))
        # Decoders ignore what follows a JPEG's end, so a number there makes each file distinct.
        cells = [{"bytes": pool[row % len(pool)] + row.to_bytes(4), "path": f"{row}.jpg"} for row in rows]
        table = pa.table({"image": cells, "label": [f"class {labels[row]}" for row in rows]})
        pq.write_table(table, folder / f"part-{start}.parquet", row_group_size=1000)


def in_process(module: str, environment: dict[str, str] | None = None, **options: Any) -> dict[str, float]:
    """Calls a benchmark module's `measure` in a new process, so that allocators and peaks do not mix."""
    command = [sys.executable, "-m", f"benchmarks.{module}", json.dumps(options)]
    done = subprocess.run(command, env={**os.environ, **(environment or {})}, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def answer(measure: Callable[..., dict[str, float]]) -> None:
    found = measure(**json.loads(sys.argv[1]))
    print(json.dumps({**found, "peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}))


def rate(steps: Iterator[int], warm_up: int) -> float:
    """The median images a second of steps that each yield their number of images."""
    rates = []
    began = time.perf_counter()
    for images in steps:
        rates.append(images / (time.perf_counter() - began))
        began = time.perf_counter()
    return statistics.median(rates[warm_up:])


def seconds(call: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def ratio_table(ratios: dict[str, list[float]]) -> None:
    """Each ratio has a value for each round."""
    table(
        ["ratio within a round", "median", "least", "most"],
        [[text, *(f"{f(found):.2f}" for f in (statistics.median, min, max))] for text, found in ratios.items()],
    )


def config(**keys: object) -> str:
    """The flag for settings that only a config file can hold."""
    file = Path(tempfile.gettempdir(), f"pcoc-{digest(keys)}.yaml")
    file.write_text(json.dumps(keys))
    return f"--config={file}"


def watched(record: Path, module: str, *arguments: object) -> dict[str, float]:
    """Runs a module, unless its `record` is there. Gives its minutes, and the peak GiB of all its processes."""
    if record.exists():
        return json.loads(record.read_text())
    began = time.monotonic()
    peak = 0
    with psutil.Popen([sys.executable, "-m", module, *map(str, arguments)]) as process:
        while process.poll() is None:
            with suppress(psutil.Error):  # One has just ended.
                peak = max(peak, sum(one.memory_full_info().pss for one in [process, *process.children(True)]))
            time.sleep(5)
    if process.returncode:
        sys.exit(process.returncode)
    found = {"minutes": (time.monotonic() - began) / 60, "peak_gib": peak / 2**30}
    record.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(json.dumps(found))
    return found


def speed_ratios(recognizers: dict[str, Any], files: list[Any], rounds: int = 5) -> dict[str, float]:
    """How many times as fast as the first each one predicts: the median of rounds in which they take turns."""
    for recognizer in recognizers.values():
        recognizer.predict(files[:8])
    times = [[seconds(partial(one.predict, files), 1) for one in recognizers.values()] for _ in range(rounds)]
    return {name: statistics.median(own[0] / own[n] for own in times) for n, name in enumerate(recognizers)}
