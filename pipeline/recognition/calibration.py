"""Estimates a head from taught images alone, and a conformal threshold from leaving them out."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Classes, Evidence

MAX_LEFT_OUT = 2000


@dataclass(frozen=True)
class Estimate:
    centre: Tensor
    head: PosteriorHead
    scores: list[float]  # Novelty scores of left-out images, in ascending order.


def needed(false_alarms: float) -> int:
    """The fewest scores from which `threshold` can promise this rate."""
    return math.ceil(1 / false_alarms - 1 - 1e-9)


def threshold(scores: list[float], false_alarms: float) -> float | None:
    """A known-class image that is exchangeable with the scored ones exceeds this with chance ≤ `false_alarms`."""
    rank = math.ceil((len(scores) + 1) * (1 - false_alarms) - 1e-9)
    return scores[max(rank, 1) - 1] if 0 < len(scores) >= rank else None


def within_share(trained: PosteriorHead | None) -> float:
    """A guess at the share of all variance that lies within classes, which counts as one example's worth."""
    if trained is None:
        return 0.6  # About what DINOv2 has on ImageNet's classes.
    return (trained.noise_var / (trained.noise_var + trained.prior_var)).clamp(0.3, 0.8).item()


def estimate(classes: Classes, z: Tensor, labels: Tensor, units: Tensor, within_share: float) -> Estimate:
    """`classes` (two or more) include the taught `z` (N, D). Images with the same `units` are left out together."""
    means = classes.sums / classes.counts[:, None]
    centre = means.mean(0)
    count, dim = means.shape
    spread = max((means - centre).square().sum().item() / ((count - 1) * dim), 1e-9)
    inverse_count = (1 / classes.counts).mean().item()

    unit_counts = units.bincount().double() if len(units) else z.new_zeros(0)
    unit_sums = z.new_zeros(len(unit_counts), dim).index_add(0, units, z)
    # What remains of each image's class without its unit. Residuals from that are what a new photo would have.
    rest_counts = classes.counts[labels] - unit_counts[units]
    rest_sums = classes.sums[labels] - unit_sums[units]
    usable = (rest_counts > 0).nonzero().squeeze(1)
    residuals = (z - rest_sums / rest_counts.clamp(min=1)[:, None]).square().mean(1) / (
        1 + 1 / rest_counts.clamp(min=1)
    )
    guess = within_share * spread / (1 - within_share + within_share * inverse_count)
    noise_var = (residuals[usable].sum().item() + guess) / (len(usable) + 1)
    # A new class's mean also differs from the centre by the centre's own error.
    prior_var = max(spread - noise_var * inverse_count, 0.02 * noise_var) + spread / count
    # How often a class was photographed says little of how often it will turn up.
    head = PosteriorHead(noise_var=noise_var, prior_var=prior_var, temperature=max(1, dim / 16), count_exponent=0)
    if not len(usable):
        return Estimate(centre, head, [])

    limit = max(200, min(MAX_LEFT_OUT, 2**21 // count))
    rows = usable[torch.randperm(len(usable), generator=torch.Generator().manual_seed(0))[:limit]]
    query, own = z[rows] - centre, labels[rows]
    centred = Classes(classes.counts, classes.sums - classes.counts[:, None] * centre)
    rest_count, own_mean = rest_counts[rows, None], means[own] - centre
    rest = rest_sums[rows] - rest_count * centre
    known = _without(centred, query, own, rest_count, rest, shift=(rest / rest_count - own_mean) / count)
    as_new = _without(centred, query, own, 0 * rest_count, 0 * rest, shift=-own_mean / (count - 1))
    _fit_probabilities(head, known, as_new)
    return Estimate(centre, head, sorted(head.log_bayes_factor(known).tolist()))


def _without(classes: Classes, query: Tensor, own: Tensor, count: Tensor, total: Tensor, shift: Tensor) -> Evidence:
    """Each query (N, D) meets the classes with its `own` cut down to (`count`, `total`).

    The centre, too, must not have seen what was cut, so it moves by `shift` (N, D).
    """
    query = query - shift

    def per_class(of_all: Tensor, of_own: Tensor) -> Tensor:
        return of_all.expand(len(query), -1).scatter(1, own[:, None], of_own.sum(1, keepdim=True))

    counts = per_class(classes.counts, count)
    dot = per_class(query @ classes.sums.T, query * total) - counts * (query * shift).sum(1, keepdim=True)
    sum_sq = per_class(classes.sums.square().sum(1), total.square())
    sum_sq -= counts * (2 * per_class(shift @ classes.sums.T, shift * total) - counts * shift.square().sum(1, True))
    return Evidence(counts, sum_sq, dot, query.square().sum(1, keepdim=True), query.shape[1])


def _fit_probabilities(head: PosteriorHead, known: Evidence, as_new: Evidence) -> None:
    """Platt scaling in the head's own terms: the temperature is the slope, and the variances' scale the offset.

    Each left-out image is a known case and, with its whole class hidden, a novel one.
    """
    from scipy.optimize import minimize

    cases, start = len(known.dot), head.values()
    sure = (cases + 1) / (cases + 2)  # A few cases that all come out right do not prove certainty.

    def loss(point: np.ndarray) -> float:
        temperature, scale = np.exp(point).tolist()
        head.assign(temperature=temperature, **{name: scale * start[name] for name in ("noise_var", "prior_var")})
        right = torch.cat([-head.log_bayes_factor(known), head.log_bayes_factor(as_new)])
        fit = torch.nn.functional.binary_cross_entropy_with_logits(right, torch.full_like(right, sure)).item()
        return fit + point[1] ** 2 / (4 * cases)  # With few cases, stay near the measured variances.

    bounds = [(0, math.log(4 * known.dim)), (-2, 2)]
    loss(minimize(loss, [math.log(start["temperature"]), 0], bounds=bounds, options={"ftol": 1e-5, "eps": 1e-5}).x)
