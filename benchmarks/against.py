"""Start-up, prediction and saving, beside another checkout of pcoc. The two take turns, and use only the public API."""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.generated import DINO, write_photos
from benchmarks.harness import scratch_home, seconds
from pipeline.console import table

HERE = Path(__file__).parents[1]
TINY = HERE / "tests/fixtures/v1/model"  # It costs next to nothing, so the rest shows.
_TEACH = """
import glob, sys
import numpy as np
from pipeline import Recognizer
small, large, photos, dino, tiny = sys.argv[1:]
r = Recognizer.load(dino, framing="crop")
r.teach(sorted(glob.glob(photos + "/*"))[:50], [f"class {i % 10}" for i in range(50)])
r.calibrate()
r.save(small)
r = Recognizer.load(tiny)
r.teach(np.random.default_rng(0).integers(0, 255, (20_000, 16, 16, 3), np.uint8), [str(i % 50) for i in range(20_000)])
r.calibrate()
r.save(large)
"""
_TIME = """
import glob, json, sys, time
import numpy as np
from pipeline import Recognizer
small, large, photos, copy, seed = sys.argv[1:]
images = np.random.default_rng(int(seed) + 1).integers(0, 255, (5000, 16, 16, 3), np.uint8)
times = {}

def timed(name, call):
    began = time.perf_counter()
    found = call()
    times[name] = time.perf_counter() - began
    return found

r = Recognizer.load(small)
files = sorted(glob.glob(photos + "/*"))[50:]
r.predict(files[0])
timed("predicting 100 photos", lambda: r.predict(files))
r = timed("opening 20,000 taught images", lambda: Recognizer.load(large))
timed("predicting 5,000 images by them", lambda: r.predict(images))
timed("discovering in 2,000", lambda: r.discover(images[:2000]))
r.teach(images[0], "0")
timed("saving one more", lambda: r.save(large))
timed("saving all to a new folder", lambda: r.save(copy))
print(json.dumps(times))
"""


def _python(checkout: Path, *arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=checkout, check=True, stdout=subprocess.PIPE, text=True).stdout


def _round(checkout: Path, folder: Path, photos: list[Path], number: int) -> dict[str, float]:
    commands: dict[str, list[object]] = {
        "--help": ["--help"],
        "classes": ["classes", folder / "small"],
        "rename": ["rename", folder / "small", f"class {number}", f"kind {number}"],
        "predict, one image": ["predict", folder / "small", photos[50 + number], "--no-cache"],
    }
    times = {
        f"pcoc {name}": seconds(partial(_python, checkout, "-m", "pipeline", *own), 1) for name, own in commands.items()
    }
    places = (folder / "small", folder / "large", photos[0].parent, folder / f"copy-{number}")
    return times | json.loads(_python(checkout, "-c", _TIME, *places, number))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="The other checkout.")
    parser.add_argument("--rounds", type=int, choices=range(1, 11), default=5)
    options = parser.parse_args()
    with scratch_home() as scratch:
        photos = write_photos(scratch / "photos", 150)
        sides = {options.other.resolve(): scratch / "other", HERE: scratch / "here"}
        for checkout, folder in sides.items():
            _python(checkout, "-m", "compileall", "-q", "pipeline")  # As an install does.
            _python(checkout, "-c", _TEACH, folder / "small", folder / "large", photos[0].parent, DINO, TINY)
        rounds = [[_round(*side, photos, number) for side in sides.items()] for number in range(options.rounds)]
    rows = []
    for name in rounds[0][0]:
        there, here = np.array([[side[name] for side in pair] for pair in rounds]).T
        ratios = here / there
        figures = (np.median(there), np.median(here), np.median(ratios), ratios.min(), ratios.max())
        rows.append([name, *(f"{figure:.3f}" for figure in figures)])
    table(["seconds", "the other", "this one", "ratio", "least", "most"], rows)


if __name__ == "__main__":
    main()
