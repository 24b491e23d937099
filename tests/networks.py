"""Backbones as a researcher would write them, for --backbone networks:Class."""

import os
import time
from pathlib import Path

import torch
from torch import nn


class Small(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 8, 4, 4), nn.BatchNorm2d(8), nn.Tanh(), nn.Dropout(0.1))


class WithUnusedLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.unused = Small(), nn.Linear(2, 2)

    def forward(self, images):
        return self.used(images)


class TurnsToNan(Small):
    """From its seventh training step."""

    steps = 0

    def forward(self, images):
        self.steps += self.training and torch.is_grad_enabled()
        return super().forward(images) * (torch.nan if self.steps >= 7 else 1)


class TooLarge(Small):
    def forward(self, images):
        if self.training and torch.is_grad_enabled():
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(images)


class Steady(nn.Sequential):
    """With neither BatchNorm nor dropout, an episode's gradient is the same on any worker."""

    def __init__(self):
        super().__init__(nn.Conv2d(3, 8, 4, 4), nn.Tanh())


class Slow(Small):
    """Leaves time to interrupt a run, without using the CPU."""

    def forward(self, images):
        time.sleep(0.1 * (self.training and torch.is_grad_enabled()))
        return super().forward(images)


class Witness(Steady):
    """Notes which process and which of Ray's GPUs ran it, in the folder that was named when it was made."""

    def __init__(self):
        super().__init__()
        self.folder = os.environ.get("WITNESS")

    def forward(self, images):
        if self.folder:
            gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "")
            Path(self.folder, f"{os.getpid()} on {gpu}").touch()
            deadline = time.monotonic() + 120
            while gpu and not self.every_reserved_gpu_has_begun():
                assert time.monotonic() < deadline, "A GPU is reserved and has no work."
                time.sleep(0.2)
        return super().forward(images)

    def every_reserved_gpu_has_begun(self):
        """So small a network could otherwise finish all the work on one GPU while the next is starting."""
        import ray

        seen = {name.partition(" on ")[2] for name in os.listdir(self.folder)} - {""}
        return len(seen) >= ray.cluster_resources()["GPU"] - ray.available_resources().get("GPU", 0)
