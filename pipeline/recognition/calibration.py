"""Fits a classifier's metric, head and threshold to the taught images, starting from what the model has learned."""

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.decision import KnownScores, class_weights, fit_scaling
from pipeline.heads.fitting import fit_head
from pipeline.heads.metric import Metric
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Classes, Evidence
from pipeline.recognition.classifier import Basis, Calibration, Fitted
from pipeline.recognition.left_out import Cases, Taught

# How often a class was photographed says little of how often it will turn up, so the CRP's share is held to these.
NOVEL_SHARES = (0.2, 0.5)
USUAL_WITHIN_SHARE = 0.6  # Of all variance. About what DINOv2 has on ImageNet's classes.
ONE_SHOT_QUANTILE = 0.3  # With no second image of any class, this share of the classes would pass for another.
HIDDEN_BIAS = 0.7  # Over K: a hidden class meets one class fewer than a new one would, and so looks newer.
_RIVALS = 32


def _variances(known: list[Cases], total: float, trained: PosteriorHead | None) -> dict[str, float]:
    """Σε from the left-out images' distances to their classes. The model's share of it counts as two more images."""
    share = (trained.noise_var / (trained.noise_var + trained.prior_var)).item() if trained else USUAL_WITHIN_SHARE
    spreads, labels = [np.zeros(0)], [np.zeros(0)]
    for cases in known:
        count = cases.classes.counts[cases.own]
        distances = (cases.z - cases.classes.sums[cases.own] / count[:, None]).square().mean(1)
        spreads.append((distances / (1 + 1 / count)).numpy())
        labels.append(cases.own.numpy())
    weights, guess = class_weights(np.concatenate(labels)), min(max(share, 0.3), 0.8) * total
    noise_var = min((weights @ np.concatenate(spreads) + 2 * guess) / (len(weights) + 2), 0.9 * total)
    return {"noise_var": noise_var, "prior_var": total - noise_var}


def _fit_temperature(head: PosteriorHead, known: list[Cases]) -> None:
    """On each left-out image's own class and its nearest rivals, which is all that the NLL depends on."""
    columns = []
    for evidence, own in (piece for cases in known for piece in cases.evidence()):
        likelihood = head.log_likelihood(evidence)[0].scatter(1, own[:, None], torch.inf)
        top = likelihood.topk(min(_RIVALS, likelihood.shape[1])).indices
        columns.append((evidence.counts[0, top], evidence.sum_sq[0, top], evidence.dot.gather(1, top), evidence.z_sq))
    counts, sum_sq, dot, z_sq = (torch.cat(column)[:2000] for column in zip(*columns, strict=True))
    evidence = Evidence(counts, sum_sq, dot, z_sq, known[0].z.shape[1])
    # With next to no prior on a new class. A few cases that all come out right do not prove certainty.
    closed = PosteriorHead(**{**head.values(), "alpha": 0, "beta": 1e-9})
    sharpest = evidence.dim / min(16 + len(dot) / 4, 64)
    fit_head(
        closed,
        evidence,
        torch.zeros(len(dot), dtype=torch.long),
        ["temperature"],
        {"temperature": (sharpest, evidence.dim / 2)},
    )
    head.assign(temperature=closed.temperature.item())


def _scores(head: PosteriorHead, folds: list[Cases]) -> np.ndarray:
    pieces = [head.log_bayes_factor(evidence).numpy() for cases in folds for evidence, _ in cases.evidence()]
    return np.concatenate([np.zeros(0), *pieces])


def _scaling(known: np.ndarray, novel: np.ndarray, weights: np.ndarray, classes: int) -> tuple[float, float]:
    if len(known) and len(novel):
        novel = novel - HIDDEN_BIAS / classes * (novel.mean() - known.mean())
        return fit_scaling(known, novel, weights, slope=2, stiffness=0)
    if len(novel):  # One image a class.
        return 1.0, -float(np.quantile(novel, ONE_SHOT_QUANTILE))
    if len(known):  # One class. Nothing shows what a new one looks like, so the odds are even at its own fringe.
        spread = ((len(known) * known.var() + 16) / len(known)) ** 0.5
        return 1.5 / spread, -1.5 * (known.mean() / spread + 1.5)
    return 1.0, 0.0


def _separate_cases(metric: Metric, classes: Classes, z: Tensor, labels: Tensor) -> tuple[list[Cases], list[Cases]]:
    """Labelled photos that were not taught. A label of -1 is of no taught class; the others also meet the classes
    with their own hidden."""
    z, rows, novel = metric(z), torch.arange(len(z)), []
    for label in labels.unique():
        counts = classes.counts * (torch.arange(len(classes.counts)) != label)
        if counts.any():
            own = labels == label
            novel.append(Cases(rows[own], z[own], torch.full_like(rows[own], -1), Classes(counts, classes.sums)))
    known = labels >= 0
    return [Cases(rows[known], z[known], labels[known], classes)] if known.any() else [], novel


@torch.no_grad()
def calibrate(taught: Taught, trained: PosteriorHead | None, separate: tuple[Tensor, Tensor] | None) -> Calibration:
    """`trained` is the model's head, if it has learned anything. `separate` has embeddings and labels to calibrate on
    in place of left-out images."""
    metric = taught.metric()
    basis: Basis = "separate photos" if separate else "left out"
    if separate:
        labels, (known, novel) = separate[1], _separate_cases(metric, taught.classes(metric), *separate)
    else:
        labels, known, novel = taught.labels, taught.known_cases(), taught.novel_cases()
    dim, total = taught.z.shape[1], max(metric(taught.z).square().mean().item(), 1e-9)
    prior = trained.values() if trained else {"temperature": max(1, dim / 16)}
    head = PosteriorHead(**{**prior, **_variances(known, total, trained), "count_exponent": 0})
    if known and len(taught.base.counts) > 1:
        _fit_temperature(head, known)
    scores = [_scores(head, folds) for folds in (known, novel)]
    classes = [np.concatenate([np.zeros(0), *(labels[c.rows].numpy() for c in folds)]) for folds in (known, novel)]
    slope, offset = _scaling(
        scores[0], scores[1], np.concatenate(list(map(class_weights, classes))), len(taught.base.counts)
    )
    return Calibration(
        metric,
        Fitted(
            head=head.values(),
            known=KnownScores.of(slope * scores[0] + offset, classes[0]),
            basis=basis if known else "nothing",
            slope=slope,
            offset=offset,
            novel_shares=NOVEL_SHARES,
        ),
    )
