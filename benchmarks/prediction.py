"""From files to predictions with DINOv2-small, beside transformers with its own processor and cosine class means."""

import argparse
import os
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize
from transformers import AutoImageProcessor, AutoModel

from benchmarks.generated import DINO, WIDTH, taught_on_photos, write_photos
from benchmarks.harness import ratio_table, scratch_home, seconds
from pipeline import Recognizer
from pipeline.console import say, table
from pipeline.model.compute import cpu_has
from pipeline.sources.listing import list_images

RATIOS = [
    ("ours", "transformers"),
    ("ours, without OpenVINO", "transformers"),
    ("ours, float32", "transformers"),
    ("ours", "transformers, bf16"),
    ("ours, 24 MP", "transformers, 24 MP"),
    ("ours, second pass", "ours"),
]


def peer(device: str, dtype: torch.dtype) -> Callable[[list[Path]], list[int]]:
    name = DINO.removeprefix("hf:")
    processor = AutoImageProcessor.from_pretrained(name)
    model = AutoModel.from_pretrained(name, dtype=dtype).to(device)
    means = normalize(torch.randn(10, WIDTH, device=device, dtype=dtype))

    @torch.inference_mode()
    def predict(files: list[Path]) -> list[int]:
        labels = []
        for start in range(0, len(files), 16):
            images = [Image.open(file).convert("RGB") for file in files[start : start + 16]]
            pixels = processor(images=images, return_tensors="pt").pixel_values.to(device, dtype)
            labels += (model(pixels).pooler_output @ means.T).argmax(1).tolist()
        return labels

    return predict


def _directions(recognizer: Recognizer, files: list[Path]) -> torch.Tensor:
    rows = [found.features for _, found in recognizer.embed(list_images(list(map(str, files))))]  # type: ignore[union-attr]
    return normalize(torch.from_numpy(np.stack(rows)))


def compare(scratch: Path, device: str, rounds: int) -> None:
    photos = write_photos(scratch / "photos", 2048 if device == "cuda" else 128)
    large = write_photos(scratch / "large", 8, (6000, 4000))
    taught = write_photos(scratch / "taught", 50, (400, 300))
    teacher = Recognizer.load(DINO, framing="crop", device=device)
    taught_on_photos(teacher, taught).save(scratch / "recognizer")
    load = partial(Recognizer.load, scratch / "recognizer", device=device)
    stock = peer(device, torch.float32)
    ours = load()
    cached = load(cache=True)
    with patch.dict(os.environ, PCOC_OPENVINO="0"):
        by_torch = load()
        exact = load(precision="float32")
    cached.predict(photos)
    cached.calibrate(false_alarms=0.1)
    runs: dict[str, tuple[Callable[[list[Path]], object], list[Path]]] = {
        "transformers": (stock, photos),
        "ours": (ours.predict, photos),
        "transformers, bf16": (peer(device, torch.bfloat16), photos),
        "ours, without OpenVINO": (by_torch.predict, photos),
        "ours, float32": (exact.predict, photos),
        "ours, second pass": (cached.predict, photos),
        "transformers, 24 MP": (stock, large),
        "ours, 24 MP": (ours.predict, large),
    }
    if device == "cpu" and not cpu_has("avx512_bf16"):  # Emulated, it would take many minutes and show nothing.
        del runs["transformers, bf16"], runs["ours, float32"]
    for predict, _ in runs.values():
        predict(photos[:16])
    rates = [
        {name: len(files) / seconds(partial(predict, files), 1) for name, (predict, files) in runs.items()}
        for _ in range(rounds)
    ]
    table(["median", "images/s"], [[name, f"{statistics.median(r[name] for r in rates):.1f}"] for name in runs])
    ratios = {f"{a} / {b}": [r[a] / r[b] for r in rates] for a, b in RATIOS if {a, b} <= runs.keys()}
    ratio_table(ratios)
    cosines = (_directions(ours, photos[:32]) * _directions(exact, photos[:32])).sum(1)
    say(f"The lowest cosine between ours and torch in float32 is {cosines.min():.4f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    with scratch_home() as scratch:
        compare(scratch, **vars(parser.parse_args()))


if __name__ == "__main__":
    main()
