"""A recogniser at scale, after embedding: discovery in 50,000 images, and one more image taught to 100,000."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.generated import DINO, cheap_recognizer, features, long_tail, write_photos
from benchmarks.harness import answer, in_process, seconds
from pipeline import Recognizer
from pipeline.console import say
from pipeline.recognition import answers
from pipeline.recognition.examples import Example


def _teach(recognizer: Recognizer, labels: np.ndarray) -> None:
    examples = [Example(str(k), e.hash, e.features) for k, e in zip(labels, features(labels, 1), strict=True)]
    recognizer.update(lambda knowledge: knowledge.taught(examples).calibrated())


def measure(images: int) -> dict[str, float]:
    """Every other one of 100 long-tailed classes is taught with five images."""
    recognizer, inbox = cheap_recognizer(), features(long_tail(images), 2)
    _teach(recognizer, np.repeat(np.arange(0, 100, 2), 5))
    answers.discover(recognizer.knowledge, inbox[:100])
    began = time.perf_counter()
    groups = len(answers.discover(recognizer.knowledge, inbox).groups)
    return {"seconds": time.perf_counter() - began, "groups": groups}


def one_more(scratch: Path) -> None:
    recognizer = Recognizer.load(DINO, framing="crop")
    _teach(recognizer, long_tail(100_000))
    recognizer.save(scratch / "r")
    opening = seconds(partial(Recognizer.load, scratch / "r"), 1)
    recognizer.teach(write_photos(scratch / "photos", 1), ["0"])
    before = psutil.Process().io_counters().write_chars
    saving = seconds(partial(recognizer.save, scratch / "r"), 1)
    written = psutil.Process().io_counters().write_chars - before
    say(f"One image more than 100,000 is saved in {saving:.2f} s, writing {written / 1000:.0f} kB.")
    say(f"Opening that recogniser takes {opening:.1f} s, and calibrating it {seconds(recognizer.calibrate, 1):.1f} s.")


def main() -> None:
    found = {images: in_process("large", images=images) for images in (5000, 50_000)}
    for images, one in found.items():
        say(f"Discovery in {images:,}: {one['seconds']:.1f} s, {one['peak_gib']:.2f} GiB, {one['groups']} groups.")
    say(f"Ten times the images take {found[50_000]['seconds'] / found[5000]['seconds']:.1f} times as long.")
    with tempfile.TemporaryDirectory() as scratch:
        one_more(Path(scratch))


if __name__ == "__main__":
    answer(measure) if sys.argv[1:] else main()
