"""Bulk prediction on Ray Data beside `pcoc predict`, from start to exit, and the memory of its driver."""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.generated import DINO, cheap_recognizer, taught_on_photos, write_photos
from benchmarks.harness import scratch_home, seconds
from pipeline import Recognizer
from pipeline.console import say

_WITH_PEAK = """
import resource, sys
from pipeline import cli
cli.run(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def _pcoc(*arguments: object) -> float:
    """Runs a command, and returns the peak of its own process in GiB."""
    done = subprocess.run([sys.executable, "-c", _WITH_PEAK, *map(str, arguments)], stdout=subprocess.PIPE, check=True)
    return int(done.stdout.split()[-1]) / 2**20


def _saved(recognizer: Recognizer, photos: list[Path], folder: Path) -> Path:
    taught_on_photos(recognizer, photos).save(folder)
    return folder


def speed(scratch: Path, images: int) -> None:
    photos = write_photos(scratch / "photos", images + 50)
    saved = _saved(Recognizer.load(DINO, framing="crop"), photos, scratch / "dino")
    for taught in photos[:50]:
        taught.unlink()
    single = seconds(partial(_pcoc, "predict", saved, scratch / "photos", "--format", "csv"), 1)
    pool = seconds(partial(_pcoc, "predict-bulk", saved, scratch / "photos", "--out", scratch / "out"), 1)
    say(f"{images:,} images: predict {single:.0f} s, predict-bulk {pool:.0f} s, {single / pool:.0%} of its speed.")


def memory(scratch: Path) -> None:
    photos = write_photos(scratch / "small", 1000, (16, 16))
    saved = _saved(cheap_recognizer(), photos, scratch / "cheap")
    peaks = []
    for images in (20_000, 200_000):
        source = scratch / f"source-{images}"
        for part in range(images // len(photos)):
            (source / str(part)).mkdir(parents=True)
            for photo in photos:
                os.link(photo, source / str(part) / photo.name)
        peaks.append(_pcoc("predict-bulk", saved, source, "--out", scratch / f"out-{images}", "--embeddings"))
    say(f"The driver's peak: {peaks[0]:.2f} GiB for 20,000 images, and {peaks[1]:.2f} GiB for 200,000.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000)
    with scratch_home() as scratch:
        speed(scratch, parser.parse_args().images)
        memory(scratch)


if __name__ == "__main__":
    main()
