"""Ingest time and memory at MiniImageNet's and TieredImageNet's sizes, on generated Parquet."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness import write_source
from pipeline.console import table


def measure(images: int) -> tuple[float, float]:
    """Seconds, and the most memory that any one process held of its own, in GiB."""
    with tempfile.TemporaryDirectory() as scratch:
        write_source(Path(scratch, "source"), images, 608)
        began = time.perf_counter()
        peak = 0
        job = psutil.Popen([sys.executable, "jobs/ingest.py", f"{scratch}/source", f"{scratch}/store"])
        while job.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(m.rss - m.shared for p in (job, *job.children(True)) for m in [p.memory_info()]))
            time.sleep(0.2)
        if job.returncode:
            raise subprocess.CalledProcessError(job.returncode, "ingest")
        return time.perf_counter() - began, peak / 2**30


def main() -> None:
    found = {images: measure(images) for images in (60_000, 780_000)}
    rows = [[f"{n:,}", f"{s:.0f}", f"{1000 * s / n:.2f}", f"{peak:.2f}"] for n, (s, peak) in found.items()]
    table(["images", "seconds", "ms an image", "peak GiB"], rows)


if __name__ == "__main__":
    main()
