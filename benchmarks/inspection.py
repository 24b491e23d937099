"""Inspection on a set with the columns `image`, `label` and `mask`, in which the label `good` has no defect.

The settings were chosen on the even rows of each set. The odd rows are scored, and are never taught. Each draw
teaches good parts from the even rows, and then five defects of each type from them too.
"""

import argparse
import hashlib
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.generated import DINO
from pipeline import Prediction, Recognizer
from pipeline.console import table
from pipeline.knowledge.embedding import all_readable
from pipeline.knowledge.state import Knowledge
from pipeline.model.runner import Runner
from pipeline.model.settings import InferenceSettings
from pipeline.recognizer.arguments import as_items

Row = dict[str, Any]
Figures = dict[str, float]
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


def _on_the_defect(heat: np.ndarray, row: Row) -> bool:
    file = row["mask"]["bytes"] if isinstance(row["mask"], dict) else row["mask"]
    mask = np.asarray(Image.open(io.BytesIO(file)).convert("L"))
    place = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * mask.shape / heat.shape
    return bool(mask[tuple(place.astype(int))])


def peaks_on_defects(heat_maps: Sequence[Any], rows: list[Row]) -> float:
    hits = [_on_the_defect(heat, row) for heat, row in zip(heat_maps, rows, strict=True) if row["mask"]]
    return float(np.mean(hits)) if hits else np.nan


def taught(knowledge: Knowledge, rows: list[Row]) -> Recognizer:
    recognizer = Recognizer.knowing(knowledge, InferenceSettings(cache=False))
    recognizer.teach([row["image"] for row in rows], [row["label"] for row in rows], good="good")
    return recognizer


def _detection(found: list[Prediction], rows: list[Row], when: str) -> Figures:
    bad = np.array([row["label"] != "good" for row in rows])
    p_defect = np.array([one.p_defect for one in found])
    return {
        f"{when}: AUROC": roc_auc_score(bad, p_defect),
        f"{when}: defects that pass": (p_defect[bad] <= 0.5).mean(),
        f"{when}: good parts rejected": (p_defect[~bad] > 0.5).mean(),
        f"{when}: peak on the defect": peaks_on_defects([one.heat_map for one in found], rows),
    }


def _draw(blank: Knowledge, pool: list[Row], scored: list[Row], seed: int) -> Figures:
    goods, defects = drawn(pool, seed)
    labels = np.array([row["label"] for row in scored])
    bad = labels != "good"
    recognizer = taught(blank, goods)
    items = as_items([row["image"] for row in scored])
    images = [found for _, found in all_readable(recognizer.look(items, recognizer.predictor()))]
    everything = taught(recognizer.knowledge, defects).knowledge

    def with_only(types: set[str]) -> list[Prediction]:
        others = [example.key for example in everything.examples if example.label not in {"good", *types}]
        return Recognizer.knowing(everything.without(others), InferenceSettings()).predictor().predict(images)

    types = sorted({row["label"] for row in defects})
    before = recognizer.predictor().predict(images)
    after = with_only(set(types))
    best = np.array([next(label for label, _ in one.top(2) if label != "good") for one in after])
    found = _detection(before, scored, "good parts alone") | _detection(after, scored, f"{SHOTS} of each type")
    found[f"{SHOTS} of each type: type is right"] = (best == labels)[bad].mean()
    found[f"{SHOTS} of each type: rejected parts that are new"] = float(
        np.mean([one.label is None for one in after if one.defective])
    )
    one_type = defaultdict(list)
    for name in types if len(types) > 1 else ():
        answers = with_only({name})
        rejected = np.array([one.defective for one in answers])
        new = np.array([one.label is None for one in answers])
        others = bad & (labels != name)
        one_type["other types that pass"].extend(~rejected[others])
        one_type["rejected parts of other types that stay new"].extend(new[others & rejected])
        one_type["rejected parts of that type that are named"].extend(~new[(labels == name) & rejected])
    return found | {f"one type: {name}": float(np.mean(values)) for name, values in one_type.items()}


@contextmanager
def each_tile_once() -> Iterator[None]:
    """All draws see the same pictures."""
    seen: dict[bytes, list[Tensor]] = {}
    maps = Runner.maps

    def once(runner: Runner, squares: np.ndarray, depths: Sequence[float]) -> list[Tensor]:
        keys = [hashlib.sha256(square.tobytes() + repr(depths).encode()).digest() for square in squares]
        fresh = [place for place, key in enumerate(keys) if key not in seen]
        if fresh:
            layers = maps(runner, squares[fresh], depths)
            seen.update({keys[place]: [layer[k] for layer in layers] for k, place in enumerate(fresh)})
        return [torch.stack(layer) for layer in zip(*(seen[key] for key in keys), strict=True)]

    with patch.object(Runner, "maps", once):
        yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--model", default=DINO)
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    pool, scored = halves(options.file)
    blank = Recognizer.load(options.model).knowledge
    with each_tile_once():
        draws = [_draw(blank, pool, scored, seed) for seed in range(options.draws)]
    figures = {name: [draw[name] for draw in draws] for name in draws[0]}
    rows = [[name, *(f"{f(values):.3f}" for f in (np.mean, min, max))] for name, values in figures.items()]
    table(["", "mean", "least", "most"], rows)


if __name__ == "__main__":
    main()
