"""Test-time fine-tuning of the last linear layer (appendix A.2)."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Classes, stream_targets
from pipeline.model.network import Model
from pipeline.model.settings import FinetuneSettings


@torch.enable_grad()
def finetuned_output(
    model: Model,
    features: Tensor,
    labels: Tensor,
    settings: FinetuneSettings,
    head: PosteriorHead | None = None,
    centre: Tensor | float = 0.0,
) -> nn.Linear:
    """A copy of the output layer, trained to predict each of (S, width) from those before it.

    The model itself is left as it is. A recogniser passes its own `head` and `centre`.
    """
    output = deepcopy(model.output).requires_grad_()
    parameters = list(output.parameters())
    scale = output.weight.square().mean().sqrt().item()
    optimizer = torch.optim.Adam(parameters, lr=settings.finetune_lr * scale)
    generator = torch.Generator().manual_seed(0)
    classes = int(labels.max()) + 1
    for _ in range(settings.finetune_steps):
        order = torch.randperm(len(labels), generator=generator)
        z = model.project(features[order], output) - centre
        evidence = Classes.empty(classes, z).stream(z, labels[order])
        loss = nn.functional.nll_loss((head or model.head)(evidence), stream_targets(evidence, labels[order]))
        optimizer.zero_grad()
        loss.backward(inputs=parameters)
        optimizer.step()
    return output.requires_grad_(False)
