"""Starting values from the data: the output layer in closed form, then the head."""

import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.model.head import PosteriorHead
from pipeline.model.statistics import Evidence

SHRINKAGE = 0.5  # How far the within-class covariance moves towards isotropic before whitening.
TINY = 1e-12


def class_means(z: Tensor, labels: Tensor) -> Tensor:
    """(N, D) and (N,) in 0..K-1, each label present, to (K, D)."""
    counts = labels.bincount()
    return z.new_zeros(len(counts), z.shape[1]).index_add(0, labels, z) / counts[:, None]


def variances(z: Tensor, labels: Tensor) -> tuple[float, float]:
    """The variance a dimension within classes, and that of class means about the origin."""
    z = z.double()
    means = class_means(z, labels)
    within = (z - means[labels]).square().sum().item() / (max(len(z) - len(means), 1) * z.shape[1])
    between = means.square().mean().item() - within * (1 / labels.bincount()).mean().item()
    floor = max(1e-4 * (within + abs(between)), TINY)
    return max(within, floor), max(between, floor)


@torch.no_grad()
def fit_output(output: nn.Linear, features: Tensor, labels: Tensor, whiten: bool) -> None:
    """Sets the layer so that these features come out centred, with variance 1 a dimension on average."""
    centre = features.double().mean(0)
    centred = features.double() - centre
    basis = torch.eye(len(centre), dtype=torch.float64)
    if whiten:
        residuals = centred - class_means(centred, labels)[labels]
        spread, axes = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
        shrunk = (1 - SHRINKAGE) * spread + SHRINKAGE * spread.mean()
        basis = axes / shrunk.clamp(min=TINY).sqrt() @ axes.T
    if output.out_features < len(centre):
        mapped = centred @ basis
        basis = basis @ torch.linalg.eigh(mapped.T @ mapped)[1][:, -output.out_features :]
    basis = basis / (centred @ basis).square().mean().clamp(min=TINY).sqrt()
    output.weight.copy_(basis.T)
    output.bias.copy_(-centre @ basis)


def fit_head(head: PosteriorHead, evidence: Evidence, targets: Tensor, free: Collection[str]) -> None:
    """Minimises the NLL of `targets` over those of beta, prior_var and temperature that are `free`."""
    from scipy.optimize import minimize

    prior_var = head.prior_var.item()
    ranges = {
        "beta": (head.log_strength, 1e-2, 1e3),
        "prior_var": (head.log_prior_var, prior_var / 10, prior_var * 10),
        "temperature": (head.log_temperature, 0.5, 4.0 * evidence.dim),
    }
    chosen = [ranges[name] for name in ranges if name in free]
    parameters = [parameter for parameter, _, _ in chosen]
    if not parameters:
        return

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        for parameter, value in zip(parameters, values, strict=True):
            parameter.data.fill_(value)
        with torch.enable_grad():
            nll = nn.functional.nll_loss(head(evidence).flatten(0, -2), targets.flatten(), ignore_index=-1)
            return nll.item(), torch.stack(torch.autograd.grad(nll, parameters)).cpu().numpy()

    start = [parameter.item() for parameter in parameters]
    bounds = [(math.log(low), math.log(high)) for _, low, high in chosen]
    loss(minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 30, "ftol": 1e-6}).x)
