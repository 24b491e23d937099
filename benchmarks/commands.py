"""How soon the commands answer, beside `import torch`; and `pcoc predict` beside the Python API, from start to exit."""

import argparse
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.generated import DINO, taught_on_photos, write_photos
from benchmarks.harness import scratch_home, seconds
from pipeline import Recognizer
from pipeline.console import say, table

_API = "import glob, sys, pipeline; pipeline.Recognizer.load(sys.argv[1]).predict(glob.glob(sys.argv[2] + '/*'))"


def _timed(*arguments: object, **environment: str) -> float:
    command = [sys.executable, *map(str, arguments)]
    return seconds(partial(subprocess.run, command, env=os.environ | environment, check=True, capture_output=True), 1)


def compare(scratch: Path, images: int) -> None:
    recognizer = Recognizer.load(DINO, framing="crop")
    photos = write_photos(scratch / "photos", images + 60)
    saved = scratch / "recognizer"
    taught_on_photos(recognizer, photos).save(saved)
    pcoc = partial(_timed, "-m", "pipeline")
    rounds = [
        {
            "import torch": _timed("-c", "import torch"),
            "predict, one image": pcoc("predict", saved, photos[50 + n]),
            "the same without OpenVINO": pcoc("predict", saved, photos[55 + n], PCOC_OPENVINO="0"),
            "classes": pcoc("classes", saved),
            "rename": pcoc("rename", saved, f"class {n}", f"kind {n}"),
        }
        for n in range(5)
    ]
    times = {name: statistics.median(found[name] for found in rounds) for name in rounds[0]}
    rows = [[name, f"{took:.2f}", f"{took / times['import torch']:.2f}"] for name, took in times.items()]
    table(["", "seconds", "times import torch"], rows)
    for photo in photos[:60]:
        photo.unlink()
    api = _timed("-c", _API, saved, scratch / "photos")
    command = pcoc("predict", saved, scratch / "photos")
    say(f"{images:,} files: the API {api:.0f} s, `pcoc predict` {command:.0f} s, {api / command:.2f} of its speed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    with scratch_home() as scratch:
        compare(scratch, parser.parse_args().images)


if __name__ == "__main__":
    main()
