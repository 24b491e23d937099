"""One optimiser step. Only in float16 does it wait for the device, to learn of an overflow."""

import math
from collections.abc import Collection
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pipeline.errors import PcocError
from pipeline.model.compute import is_out_of_memory
from pipeline.training.learner import Learner
from pipeline.training.muon import Muon
from pipeline.training.objectives import Arrays
from pipeline.training.settings import LoopSettings
from pipeline.training.soap import Soap

WARM_UP = 0.03
DIVERGED = "Lower --lr, or try --precision float32."
MUON_GAIN = 5.0  # Lets one learning rate suit both optimisers.


def schedule(progress: float) -> float:
    """The share of the peak learning rate: a short linear rise, then half a cosine."""
    return min(1.0, progress / WARM_UP) * (1 + math.cos(math.pi * progress)) / 2


def choose_parameters(learner: Learner, given: Collection[str] = ()) -> None:
    """Freezes the head values that are fixed, and what the loss does not reach: workers would wait for its gradient."""
    model = learner.model
    reached = learner.objective.trains(model)
    if backbone := [p for p in model.backbone.parameters() if p.requires_grad]:
        size = model.config.framing.size
        probe = model.eval().features(torch.zeros(2, size, size, 3, device=learner.compute.device), learner.compute)
        gradients = torch.autograd.grad(probe.sum(), backbone, allow_unused=True)
        reached += [p for p, gradient in zip(backbone, gradients, strict=True) if gradient is not None]
    model.requires_grad_(False)
    for parameter in reached:
        parameter.requires_grad_()
    if "temperature" in given:
        model.head.log_temperature.requires_grad_(False)
    # In the paper the encoder scales its output to suit Σε. On a sphere it cannot, so Σε has to follow the encoder.
    if "noise_var" in given or not model.config.normalize:
        model.head.log_noise_var.requires_grad_(False)


class _Together:
    """Several optimisers as one, so that a float16 overflow in any gradient makes all of them skip the step."""

    def __init__(self, optimizers: list[torch.optim.Optimizer]) -> None:
        self.optimizers = optimizers
        self.param_groups = [group for optimizer in optimizers for group in optimizer.param_groups]

    def step(self) -> None:
        for optimizer in self.optimizers:
            optimizer.step()


class Stepper:
    def __init__(self, learner: Learner, settings: LoopSettings, lr: float, output_gain: float, workers: int) -> None:
        """`output_gain` scales the output layer's learning rate to the size that its weights start at."""
        torch.backends.cudnn.benchmark = True  # Only training repeats a shape often enough to repay the tuning.
        model = learner.model
        compute = learner.compute
        kernels = {p for p in model.backbone.parameters() if p.ndim == 4 and settings.optimizer == "muon"}
        correction = [p for name, p in model.served.named_parameters() if not name.startswith("posterior.")]
        groups = [
            ([p for p in model.backbone.parameters() if p.ndim > 1 and p not in kernels], lr, settings.weight_decay),
            (
                [*(p for p in model.backbone.parameters() if p.ndim <= 1), *learner.objective.parameters()],
                lr,
                0.0,
            ),
            ([*model.output.parameters()], lr * output_gain, 0.0),
            ([*model.head.parameters(), *model.served.posterior.parameters()], settings.head_lr, 0.0),
            ([p for p in correction if p.ndim < 2], settings.served_lr, settings.weight_decay),
            ([model.base_means], settings.head_lr / 10, 0.0),
        ]
        adam = torch.optim.AdamW(
            [
                {"params": [p for p in parameters if p.requires_grad], "peak": peak, "weight_decay": decay}
                for parameters, peak, decay in groups
            ],
            fused=not model.output.weight.is_meta,
        )
        trained = [p for p in model.backbone.parameters() if p in kernels and p.requires_grad]
        self.optimizers: list[torch.optim.Optimizer] = [adam, *([Muon(trained, MUON_GAIN * lr)] if trained else [])]
        if matrices := [p for p in correction if p.ndim == 2 and p.requires_grad]:
            self.optimizers.append(Soap(matrices, settings.served_lr, settings.weight_decay))
        self.scaler = torch.amp.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
        self.learner = learner
        self.parallel = DistributedDataParallel(learner, broadcast_buffers=False) if workers > 1 else None

    def __call__(self, episodes: list[Arrays], progress: float) -> Arrays:
        """Steps along the mean gradient of all workers' episodes, and gives this worker's mean losses."""
        self.learner.train()
        self.learner.zero_grad()
        losses = self.backward(episodes)
        together: Any = _Together(self.optimizers)
        self.scaler.unscale_(together)
        nn.utils.clip_grad_norm_(self.learner.parameters(), self.learner.objective.max_gradient_norm)
        for group in together.param_groups:
            group["lr"] = group["peak"] * schedule(progress)
        self.scaler.step(together)
        self.scaler.update()
        return losses

    def backward(self, episodes: list[Arrays]) -> Arrays:
        totals: Arrays = {}
        for episode in episodes:
            # Workers exchange gradients once, during the last episode's backward pass.
            with self.parallel.no_sync() if self.parallel and episode is not episodes[-1] else nullcontext():
                try:
                    losses = (self.parallel or self.learner)(episode)
                    self.scaler.scale(losses["loss"] / len(episodes)).backward()
                except torch.linalg.LinAlgError:  # The served head's metric, of features that are not finite.
                    raise PcocError(f"The features are not finite, so training stopped. {DIVERGED}") from None
                except (RuntimeError, MemoryError) as error:
                    if is_out_of_memory(error):
                        raise PcocError(out_of_memory(self.learner.chunk_size)) from None
                    raise
            for name, value in losses.items():
                totals[name] = totals.get(name, 0) + value.detach().double() / len(episodes)
        return totals

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value.detach().cpu().contiguous()
            for name, parameter in self.learner.named_parameters()
            for optimizer in self.optimizers
            for key, value in optimizer.state.get(parameter, {}).items()
        }

    def load_state(self, state: dict[str, Tensor]) -> None:
        owners = {p: one for one in self.optimizers for group in one.param_groups for p in group["params"]}
        parameters = dict(self.learner.named_parameters())
        for path, saved in state.items():
            name, _, key = path.rpartition("/")
            parameter = parameters[name]
            # A fused optimiser needs its moments laid out as the parameter is.
            laid_out = torch.empty_like(parameter).copy_(saved) if "exp_avg" in key else saved.to(parameter.device)
            owners[parameter].state[parameter][key] = laid_out


def out_of_memory(chunk_size: int | None) -> str:
    remedy = f"Lower --chunk-size from {chunk_size}" if chunk_size else "Set --chunk-size, to 64 for instance"
    return f"A worker ran out of memory. {remedy}: chunk_size bounds how many images' activations are held at once."
