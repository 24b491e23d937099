"""`best` beside its two parts: on the same inboxes of eleven domains, or with --speed in time and memory."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import answer, in_process, ratio_table, seconds
from benchmarks.on_samples import Figures, Sample, figures
from pipeline import Recognizer
from pipeline.console import say, table
from pipeline.evaluation.as_method import RecognizerMethods
from pipeline.model.files import open_model
from pipeline.model.settings import SHORT_NAMES, joined_names

DOMAINS = [
    "aerial",
    "birds",
    "clothing",
    "flowers",
    "signs",
    "textures",
    "plankton",
    "grocery",
    "steel",
    "waste",
    "pollen",
]
SIGLIP = joined_names(SHORT_NAMES["best"])[0]
COLUMNS = [f"{method} {metric}" for method in ("predict", "discover") for metric in ("known_accuracy", "auroc")]
COLUMNS += ["discover found", "discover false_alarms"]
TIMED = 64  # Images.


def scores(samples: Path, names: list[str], domains: list[str], draws: int, protocol: str) -> None:
    found: dict[str, list[Figures]] = {}
    for name in names:
        model = open_model(name).requires_grad_(False)
        embedded = (Sample.of(samples / f"{domain}.parquet", model) for domain in domains)
        found[name] = [figures(RecognizerMethods(model, s.features), s.inboxes(draws, 5, protocol)) for s in embedded]
    first, *_, last = found.values()
    rows = []
    for domain, before, after in zip(domains, first, last, strict=True):
        gains = [after[column] - before[column] for column in COLUMNS[2:4]]
        cells = [f"{own[column].mean:.3f}" for column in COLUMNS[2:4] for own in (before, after)]
        rows.append([domain, *cells, *(f"{gain.mean:+.3f} ± {gain.summary()['ci95']:.3f}" for gain in gains)])
    table(["discover", f"accuracy: {names[0]}", names[-1], f"AUROC: {names[0]}", names[-1], "gains", ""], rows)
    means = [[name, *(f"{np.mean([d[c].mean for d in own]):.3f}" for c in COLUMNS)] for name, own in found.items()]
    table(["mean", *COLUMNS], means)


def measure(model: str, file: str) -> dict[str, float]:
    """From files to predictions."""
    images = [cell["bytes"] for cell in pq.read_table(file)["image"].to_pylist()]
    recognizer = Recognizer.load(model)
    recognizer.teach(images[:8], list("aaaabbbb"))
    return {"seconds": seconds(lambda: recognizer.predict(images[8 : 8 + TIMED]), 1)}


def speed(samples: Path) -> None:
    file = str(samples / "birds.parquet")
    rounds = [[in_process("joined", model=name, file=file) for name in ("fast", SIGLIP, "best")] for _ in range(3)]
    times = [[own["seconds"] for own in found] for found in rounds]
    of_parts = [best / (fast + siglip) for fast, siglip, best in times]
    ratio_table({"time: best / its parts": of_parts, "time: best / fast": [best / fast for fast, _, best in times]})
    for name, own in zip(("fast", SIGLIP, "best"), zip(*rounds, strict=True), strict=True):
        rate = np.median([TIMED / found["seconds"] for found in own])
        say(f"{name}: {rate:.1f} images a second, in {max(found['peak_gib'] for found in own):.1f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--models", nargs="+", default=["fast", SIGLIP, "best"], help="Gains are the last's.")
    parser.add_argument("--domains", nargs="+", default=DOMAINS)
    parser.add_argument("--draws", type=int, default=12)
    parser.add_argument("--protocol", default="inbox")
    parser.add_argument("--speed", action="store_true")
    given = parser.parse_args()
    if given.speed:
        return speed(given.samples)
    scores(given.samples, given.models, given.domains, given.draws, given.protocol)


if __name__ == "__main__":
    answer(measure) if sys.argv[1:2] and sys.argv[1].startswith("{") else main()
