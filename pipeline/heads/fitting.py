"""Starting values from the data: the output layer in closed form, then the head."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Evidence

SHRINKAGE = 0.5  # How far the within-class covariance moves towards isotropic before whitening.
VARIANCE_FACTOR = 32  # How far a fit or a search may move a variance.
TINY = 1e-12
_LINEAR = ("alpha", "count_exponent")  # The head's other values are fitted by their logarithms.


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


def learnable_ranges(head: PosteriorHead, dim: int) -> dict[str, tuple[float, float]]:
    now = head.values()
    ranges = {name: (now[name] / VARIANCE_FACTOR, now[name] * VARIANCE_FACTOR) for name in ("noise_var", "prior_var")}
    return ranges | {"strength": (1e-2, 1e3), "temperature": (0.5, 4.0 * dim)}


def fit_head(head: PosteriorHead, evidence: Evidence, targets: Tensor, ranges: dict[str, tuple[float, float]]) -> None:
    """Minimises the NLL of `targets` over the head's values in `ranges`, where `strength` is β + α."""
    from scipy.optimize import minimize

    if not ranges:
        return
    current = {**head.values(), "strength": head.log_strength.exp().item()}

    def coordinate(name: str, value: float) -> float:
        return value if name in _LINEAR else math.log(value)

    def state(point: Tensor) -> dict[str, Tensor]:
        return {name if name in _LINEAR else f"log_{name}": x for name, x in zip(ranges, point, strict=True)}

    @torch.enable_grad()
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.tensor(values, requires_grad=True)
        log_proba = torch.func.functional_call(head, state(point), evidence)
        nll = nn.functional.nll_loss(log_proba.flatten(0, -2), targets.flatten(), ignore_index=-1)
        return nll.item(), torch.autograd.grad(nll, point)[0].numpy()

    start = [coordinate(name, current[name]) for name in ranges]
    bounds = [(coordinate(name, low), coordinate(name, high)) for name, (low, high) in ranges.items()]
    best = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 50, "ftol": 1e-6}).x
    head.load_state_dict(state(torch.tensor(best)), strict=False)
