"""Runs one backbone on framed images: in OpenVINO where it can, and else in torch."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pipeline.images.decoding import DECODER
from pipeline.locations import digest
from pipeline.model import runtime
from pipeline.model.compute import Compute
from pipeline.model.files import weights_digest
from pipeline.model.network import Model
from pipeline.model.shortcuts import Shortcuts

BATCH = 32


def signature(model: Model, precision: object) -> str:
    """Changes with anything that changes an image's features."""
    if model.config.parts:
        return digest(*(signature(part, precision) for part in model.parts()))
    view = model.config.model_dump(include={"backbone", "framing", "average_turns", "mean", "std"})
    view |= model.config.model_dump(include={"middle_layers", "intake"}, exclude_defaults=True)
    return digest(weights_digest(model.backbone), view, precision, DECODER)


class Runner:
    """The model's backbone must be on `compute`'s device."""

    def __init__(self, model: Model, compute: Compute, convert: bool = False) -> None:
        self.model = model
        self.compute = compute
        self._to_convert = convert
        self._converting = threading.Lock()
        self._compiled: dict[runtime.Taps | None, runtime.Compiled | None] = {}
        self._shortcuts = Shortcuts() if (compute.device.type, compute.dtype) == ("cpu", torch.bfloat16) else None

    @cached_property
    def signature(self) -> str:
        return signature(self.model, self.compute.dtype)

    def _runtime(self, taps: runtime.Taps | None = None) -> runtime.Compiled | None:
        with self._converting:
            if self._to_convert and taps not in self._compiled:
                self._compiled[taps] = runtime.compiled(self.model, self.compute.dtype, self.signature, taps)
        return self._compiled.get(taps)

    @torch.no_grad()
    def pixels(self, batches: Iterable[np.ndarray]) -> Tensor:
        """Framed uint8 images to features (N, width) on the CPU. BatchNorm never uses the batch's statistics."""
        model = self.model
        device = self.compute.device
        training = [module for module in model.modules() if module.training]
        model.eval()
        piece = 512 if device.type == "cuda" else max(4, 2**17 // model.config.framing.size**2)  # Fits a CPU's cache.
        found = []
        for batch in map(torch.from_numpy, batches):
            compiled = self._runtime()
            for images in batch.split(BATCH if compiled else piece):
                with self._shortcuts or nullcontext():
                    features = model.encode(
                        images.to(device), self.compute, compiled.features if compiled else None
                    ).cpu()
                if self.compute.dtype != torch.float32 and not features.isfinite().all():  # float16 overflows early.
                    features = model.encode(images.to(device), replace(self.compute, dtype=torch.float32)).cpu()
                found.append(features)
        for module in training:
            module.training = True
        return torch.cat(found) if found else torch.empty(0, model.config.width)

    @torch.no_grad()
    def maps(self, squares: np.ndarray, depths: Sequence[float]) -> list[Tensor]:
        """As `Model.maps`, on the CPU."""
        images = torch.from_numpy(squares).to(self.compute.device)
        compiled = self._runtime(runtime.Taps(squares.shape[1], tuple(depths)))
        found = compiled.outputs(images) if compiled else self.model.maps(images, self.compute, depths)
        if not all(one.isfinite().all() for one in found):
            found = self.model.maps(images, replace(self.compute, dtype=torch.float32), depths)
        return [one.cpu() for one in found]
