"""The training step of DINOv2-small's top blocks alone, on episodes that are already in memory."""

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.generated import DINO
from benchmarks.harness import answer, rate
from pipeline.episodes.task_shape import TaskShape
from pipeline.episodes.tasks import Tasks
from pipeline.model.blocks import freeze_before
from pipeline.model.compute import Compute
from pipeline.model.network import create_model
from pipeline.model.settings import ComputeSettings, EncoderSettings
from pipeline.model.tokens import lower_tokens
from pipeline.store.store import ClassRows
from pipeline.training.encoder_loss import EncoderLoss
from pipeline.training.learner import Learner
from pipeline.training.settings import LoopSettings
from pipeline.training.step import Stepper, choose_parameters

TOP = 4
SHAPE = TaskShape(14, 4, 1, 3, 2)  # The job's default.


def measure(steps: int, cached: bool) -> dict[str, float]:
    compute = Compute.start(ComputeSettings(device="cpu"))
    model = create_model(EncoderSettings(backbone=DINO, image_size=98))
    freeze_before(model.backbone, TOP)
    learner = Learner(model, EncoderLoss(0), compute, keep_statistics=True, top=TOP)
    compute.place(learner)
    choose_parameters(learner)
    stepper = Stepper(learner, LoopSettings(), 4e-5, 1, workers=1)
    classes = ClassRows.packed([str(k) for k in range(20)], np.full(20, 6))
    inputs = torch.from_numpy(np.random.default_rng(0).integers(256, size=(120, 98, 98, 3), dtype=np.uint8))
    if cached:
        with torch.no_grad():
            inputs = lower_tokens(model, inputs, TOP, compute).half()
    tasks = Tasks(classes, inputs.numpy().__getitem__, 0, "none" if cached else "rotations", False, SHAPE)
    episodes = [{name: torch.from_numpy(array) for name, array in tasks(n).items()} for n in range(steps)]

    def train() -> Iterator[int]:
        for episode in episodes:
            stepper([episode], 0.5)["loss"].item()
            yield len(episode["inputs"])

    return {"rate": rate(train(), warm_up=5)}


if __name__ == "__main__":
    answer(measure)
