"""Inspection on a set with the columns `image`, `label` and `mask`, in which the label `good` has no defect.

The settings were chosen on the even rows of each set. The odd rows are scored, and are never taught. Each draw
teaches good parts from the even rows, and then five defects of each type from them too.
"""

import argparse
import hashlib
import io
import time
from collections import defaultdict
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.generated import DINO
from pipeline import Prediction, Recognizer
from pipeline.console import say, table
from pipeline.images.decoding import decode
from pipeline.inspection.patches import patches
from pipeline.inspection.predictor import Inspection
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedder
from pipeline.model.runner import Runner
from pipeline.model.settings import ComputeSettings, InferenceSettings

Row = dict[str, Any]
SHOTS = 5


def halves(file: str) -> tuple[list[Row], list[Row]]:
    rows = [{**row, "image": row["image"]["bytes"]} for row in pq.read_table(file).to_pylist()]
    return rows[::2], rows[1::2]


def drawn(rows: list[Row], seed: int) -> tuple[list[Row], list[Row]]:
    """Twenty good parts, or ten of each fabric, and the defects to teach."""
    kinds = defaultdict(list)
    for i in np.random.default_rng(seed).permutation(len(rows)):
        kinds[rows[i]["label"], rows[i].get("fabric") if rows[i]["label"] == "good" else None].append(rows[i])
    goods = [row for (label, kind), some in kinds.items() if label == "good" for row in some[: 10 if kind else 20]]
    return goods, [row for (label, _), some in kinds.items() if label != "good" for row in some[:SHOTS]]


def on_the_defect(heat: np.ndarray, row: Row) -> bool:
    mask = np.asarray(
        Image.open(io.BytesIO(row["mask"]["bytes"] if isinstance(row["mask"], dict) else row["mask"])).convert("L")
    )
    place = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * mask.shape / heat.shape
    return bool(mask[tuple(place.astype(int))])


def _typed(found: list[Prediction], rows: list[Row]) -> float:
    best = [next(label for label, _ in one.top(2) if label != "good") for one in found]
    return float(
        np.mean([label == row["label"] for label, row in zip(best, rows, strict=True) if row["label"] != "good"])
    )


def _draw(blank: Knowledge, taught: list[Row], scored: list[Row], seed: int) -> tuple[dict[str, float], Recognizer]:
    goods, defects = drawn(taught, seed)
    images = [row["image"] for row in scored]
    bad = np.array([row["label"] != "good" for row in scored])
    found = {}
    for way, good in {"whole": (), "patches": ("good",)}.items():
        recognizer = Recognizer.knowing(blank, InferenceSettings())
        recognizer.teach([row["image"] for row in goods], ["good"] * len(goods), good=good)
        recognizer.calibrate()
        if not good:
            found["AUROC, whole image"] = roc_auc_score(bad, [one.p_novel for one in recognizer.predict(images)])
        recognizer.teach([row["image"] for row in defects], [row["label"] for row in defects])
        recognizer.calibrate()
        answers = recognizer.predict(images)
        found[f"type from {SHOTS}, {way}"] = _typed(answers, scored)
    passed = np.array([one.label == "good" for one in answers])
    peaks = [on_the_defect(one.heat_map, row) for one, row in zip(answers, scored, strict=True) if row["mask"]]  # type: ignore[arg-type]
    found |= {
        "AUROC, patches": roc_auc_score(bad, [one.p_defect for one in answers]),
        "peak on the defect": float(np.mean(peaks)),
        "defects passed": passed[bad].mean(),
        "good parts rejected": 1 - passed[~bad].mean(),
    }
    return found, recognizer


def _times(knowledge: Knowledge, rows: list[Row]) -> None:
    embedder = Embedder.serving(knowledge.model, ComputeSettings(keep_freed_memory=False))
    bank = Inspection(knowledge).inspector.bank
    recognizer = Recognizer.knowing(knowledge, InferenceSettings(cache=False))
    recognizer.predict(rows[0]["image"])
    began = time.perf_counter()
    grids = [patches(embedder.for_patches, decode(row["image"])) for row in rows]
    middle = time.perf_counter()
    for grid in grids:
        bank.search(grid.flatten(0, 1))
    search = (time.perf_counter() - middle) / (middle - began)
    began = time.perf_counter()
    rate = len(recognizer.predict([row["image"] for row in rows])) / (time.perf_counter() - began)
    say(f"{rate:.1f} images a second. The search takes {search:.2f} of the time of the backbone's pass over the tiles.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--model", default=DINO)
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    seen: dict[bytes, Tensor] = {}

    def once(runner: Runner, picture: Image.Image) -> Tensor:
        key = hashlib.sha256(picture.tobytes()).digest()
        if key not in seen:
            seen[key] = patches(runner, picture)
        return seen[key]

    taught, scored = halves(options.file)
    recognizer = Recognizer.load(options.model, cache=True)
    with patch("pipeline.inspection.examining.patches", once):
        draws = [_draw(recognizer.knowledge, taught, scored, seed) for seed in range(options.draws)]
    figures = {name: [draw[name] for draw, _ in draws] for name in sorted(draws[0][0])}
    table(
        ["", "mean", "least", "most"], [[k, *(f"{f(v):.3f}" for f in (np.mean, min, max))] for k, v in figures.items()]
    )
    _times(draws[-1][1].knowledge, scored[:16])


if __name__ == "__main__":
    main()
