"""The one fit of a head's values, and its bounds. Training, validation, the search and the baselines all use it."""

import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Evidence, class_means

VARIANCE_FACTOR = 32  # How far a fit or a search may move a variance from the measured one.
TINY = 1e-12
LINEAR = ("alpha", "count_exponent")  # The head's other values are fitted by their logarithms.
Values = dict[str, float]
Bounds = dict[str, tuple[float, float]]  # By name, where `strength` is β + α.


def variances(z: Tensor, labels: Tensor) -> tuple[float, float]:
    """The variance a dimension within classes, and that of class means about the origin."""
    z = z.double()
    means = class_means(z, labels)
    within = (z - means[labels]).square().sum().item() / (max(len(z) - len(means), 1) * z.shape[1])
    between = means.square().mean().item() - within * (1 / labels.bincount()).mean().item()
    floor = max(1e-4 * (within + abs(between)), TINY)
    return max(within, floor), max(between, floor)


def measured_variances(evidence: Evidence, targets: Tensor) -> tuple[float, float]:
    """Σε and the prior variance by the method of moments, from the queries of known classes.

    A query's squared distance from the mean of n others of its class is D·Σε·(1 + 1/n) on average.
    """
    known = (targets >= 0) & (targets < evidence.dot.shape[-1])
    own = torch.where(known, targets, 0).unsqueeze(-1)
    count, sum_sq, dot = (
        values.expand_as(evidence.dot).gather(-1, own)[known]
        for values in (evidence.counts, evidence.sum_sq, evidence.dot)
    )
    total = max(evidence.z_sq[targets >= 0].mean().item() / evidence.dim, TINY)
    if not known.any():
        return total / 2, total / 2
    distances = evidence.z_sq[known] - 2 * dot / count + sum_sq / count.square()
    within = (distances / (1 + 1 / count)).mean().item() / evidence.dim
    return max(within, 1e-4 * total), max(total - within, 1e-4 * total)


def bounds(measured: tuple[float, float], dim: int) -> Bounds:
    """They follow from the data and not from a head, so one fit after another cannot walk away from it."""
    noise_var, prior_var = measured
    return {
        "alpha": (0, 0.99),
        "strength": (1e-2, 1e3),
        "noise_var": (noise_var / VARIANCE_FACTOR, noise_var * VARIANCE_FACTOR),
        "prior_var": (prior_var / VARIANCE_FACTOR, prior_var * VARIANCE_FACTOR),
        "temperature": (0.5, 4.0 * dim),
        "count_exponent": (0, 1),
    }


def fit_head(
    head: PosteriorHead, evidence: Evidence, targets: Tensor, free: Collection[str], given: Bounds | None = None
) -> None:
    """Minimises the NLL of `targets` over the `free` values, within `bounds` unless others are `given`.

    At a temperature far too low, the NLL is so steep that a gradient step lands in a corner where all classes look
    alike and nothing has a slope. So the descent starts from the best of a scan over temperatures at the measured
    variances. The head keeps its values unless others are better.
    """
    from scipy.optimize import minimize

    if not free:
        return
    measured = measured_variances(evidence, targets)
    limits = bounds(measured, evidence.dim) | (given or {})
    names = [name for name in limits if name in free]

    def coordinates(values: Values) -> np.ndarray:
        return np.array([values[name] if name in LINEAR else math.log(values[name]) for name in names])

    def state(point: Tensor) -> dict[str, Tensor]:
        return {name if name in LINEAR else f"log_{name}": x for name, x in zip(names, point, strict=True)}

    def nll(point: Tensor) -> Tensor:
        log_proba = torch.func.functional_call(head, state(point), evidence)
        return nn.functional.nll_loss(log_proba.flatten(0, -2), targets.flatten(), ignore_index=-1)

    @torch.no_grad()
    def cost(point: np.ndarray) -> float:
        return nll(torch.tensor(point)).nan_to_num(math.inf).item()

    @torch.enable_grad()
    def cost_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        tracked = torch.tensor(point, requires_grad=True)
        value = nll(tracked)
        return value.item(), torch.autograd.grad(value, tracked)[0].numpy()

    current = {**head.values(), "strength": head.log_strength.exp().item()}
    low, high = (coordinates({name: ends[side] for name, ends in limits.items()}) for side in (0, 1))
    guess = {**current, "noise_var": measured[0], "prior_var": measured[1], "strength": 10.0, "count_exponent": 0.0}
    scan = [{**guess, "temperature": value} for value in np.geomspace(*limits["temperature"], 9)]
    start = min((coordinates(values).clip(low, high) for values in (current, *scan)), key=cost)
    options = {"maxiter": 50, "ftol": 1e-6}
    found = minimize(cost_and_slope, start, jac=True, bounds=list(zip(low, high, strict=True)), options=options).x
    head.load_state_dict(state(torch.tensor(min(coordinates(current), start, found, key=cost))), strict=False)
