"""Our training step alone, on one episode that is already in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.harness import answer, rate
from pipeline.data.episodes import Tasks
from pipeline.data.store import ClassRows
from pipeline.data.task_shape import TaskShape
from pipeline.model.compute import Compute
from pipeline.model.network import create_model
from pipeline.model.settings import ComputeSettings, EncoderSettings
from pipeline.training.learner import Learner
from pipeline.training.objectives import Lifelong
from pipeline.training.settings import LoopSettings
from pipeline.training.step import Stepper, choose_parameters

SHAPES = {720: TaskShape(40, 12, 5, 5, 10), 900: TaskShape(40, 10, 10, 10, 10)}


def measure(
    steps: int, images: int = 720, backbone: str = "conv4", chunk_size: int | None = None, **settings: Any
) -> dict[str, float]:
    compute = Compute.start(ComputeSettings(**settings))
    learner = Learner(create_model(EncoderSettings(backbone=backbone)), Lifelong(40, 0.1), compute, chunk_size)
    compute.place(learner)
    choose_parameters(learner)
    stepper = Stepper(learner, LoopSettings(), 1e-3, 1, workers=1)
    classes = ClassRows.packed([str(k) for k in range(64)], np.full(64, 20))
    pixels = np.random.default_rng(0).integers(256, size=(64 * 20, 84, 84, 3), dtype=np.uint8)
    drawn = Tasks(classes, pixels.__getitem__, 0, "photos", False, SHAPES[images])(0)
    episode = {name: torch.from_numpy(array).to(compute.device) for name, array in drawn.items()}

    def train() -> Iterator[int]:
        for _ in range(steps):
            stepper([episode], 0.5)["loss"].item()
            yield images

    return {"rate": rate(train(), warm_up=min(steps - 1, max(1, steps // 3)))}


if __name__ == "__main__":
    answer(measure)
