"""Our training step alone, on one episode that is already in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.harness import answer, rate
from pipeline.episodes.task_shape import TaskShape
from pipeline.episodes.tasks import Tasks
from pipeline.model.compute import Compute
from pipeline.model.network import create_model
from pipeline.model.settings import ComputeSettings, EncoderSettings
from pipeline.store.store import ClassRows
from pipeline.training.learner import Learner
from pipeline.training.objectives import Lifelong
from pipeline.training.settings import LoopSettings
from pipeline.training.step import Stepper, choose_parameters


def measure(steps: int, warm_up: int, ways: int = 40, **settings: Any) -> dict[str, float]:
    compute = Compute.start(ComputeSettings(**settings))
    learner = Learner(create_model(EncoderSettings()), Lifelong(ways, 0.1), compute)
    compute.place(learner)
    choose_parameters(learner)
    stepper = Stepper(learner, LoopSettings(), 1e-3, 1, workers=1)
    classes = ClassRows.packed([str(k) for k in range(64)], np.full(64, 20))
    pixels = np.random.default_rng(0).integers(256, size=(64 * 20, 84, 84, 3), dtype=np.uint8)
    drawn = Tasks(classes, pixels.__getitem__, 0, "photos", False, TaskShape(ways, ways * 3 // 10, 5, 5, 10))(0)
    episode = {name: torch.from_numpy(array).to(compute.device) for name, array in drawn.items()}

    def train() -> Iterator[int]:
        for _ in range(steps):
            stepper([episode], 0.5)["loss"].item()
            yield len(episode["inputs"])

    return {"rate": rate(train(), warm_up)}


if __name__ == "__main__":
    answer(measure)
