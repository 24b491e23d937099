"""The head's fit, on generated classes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipeline import PosteriorHead
from pipeline.evaluation.methods import Thresholded, cosine, head_outcomes
from pipeline.evaluation.metrics import measure
from pipeline.evaluation.protocols import PROTOCOLS, fitted, sample_tasks
from pipeline.heads.fitting import bounds, fit_head, measured_variances
from pipeline.store.store import ClassRows

FREE = ("noise_var", "prior_var", "strength", "temperature", "count_exponent")


def batches(dim, scale, overlap, uneven, seed):
    """Tasks to fit on and fresh ones. As in real features, a few directions hold most of the variance."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(4, 60, 30) if uneven else np.full(30, 25)
    classes, spread = ClassRows.packed(list(map(str, range(30))), counts), np.arange(1, dim + 1) ** -0.5
    z = (rng.normal(size=(30, dim))[classes.labels()] + overlap * rng.normal(size=(counts.sum(), dim))) * spread
    z = scale * dim**0.5 * torch.nn.functional.normalize(torch.tensor(z - z.mean(0)))
    protocol, usable, _ = fitted(replace(PROTOCOLS["open_set"], tasks=20), classes, "val")
    return [sample_tasks(protocol, usable, draw).whole(z) for draw in (0, 1)]


def nll(head, batch):
    return measure(head_outcomes(head, batch), ["nll"])["nll"]


@settings(max_examples=20)
@example(dim=512, scale=1, overlap=1.5, uneven=True, seed=0)
@example(dim=2048, scale=100, overlap=2.5, uneven=True, seed=1)
@given(
    dim=st.sampled_from([16, 64, 384, 512, 2048]),
    scale=st.sampled_from([0.01, 1, 100]),
    overlap=st.floats(0.2, 2.5),
    uneven=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_fitted_head_is_no_worse_than_class_means_or_its_start(dim, scale, overlap, uneven, seed):
    (fitting, fresh), head = batches(dim, scale, overlap, uneven, seed), PosteriorHead()
    before = nll(head, fitting)
    fit_head(head, fitting.evidence, fitting.targets, FREE)
    assert nll(head, fitting) <= before
    ours, means = measure(head_outcomes(head, fresh)), measure(Thresholded(cosine)(fresh))
    assert ours["known_accuracy"] > means["known_accuracy"] - 0.02
    assert ours["auroc"] > means["auroc"] - 0.02


def test_a_collapsed_head_recovers_and_repeated_fits_stay_in_bounds():
    batch, _ = batches(512, 1, 1.5, True, 0)
    good, collapsed = PosteriorHead(), PosteriorHead(noise_var=26, prior_var=0.012, temperature=2048)
    fit_head(good, batch.evidence, batch.targets, FREE)
    for _ in range(4):
        fit_head(collapsed, batch.evidence, batch.targets, FREE)
    assert nll(collapsed, batch) == pytest.approx(nll(good, batch), rel=0.01)
    limits = bounds(measured_variances(batch.evidence, batch.targets), 512)
    assert all(limits[name][0] <= collapsed.values()[name] <= limits[name][1] for name in ("noise_var", "prior_var"))


def test_a_start_that_is_better_than_anything_in_bounds_is_kept():
    batch, head = batches(64, 1, 1, False, 0)[0], PosteriorHead()
    fit_head(head, batch.evidence, batch.targets, FREE)
    before = head.values()
    fit_head(head, batch.evidence, batch.targets, ["temperature"], {"temperature": (1e4, 1e5)})
    assert head.values() == pytest.approx(before)


def test_variances_are_measured_from_tasks():
    rng, classes = np.random.default_rng(0), ClassRows.packed(list(map(str, range(200))), np.full(200, 20))
    z = torch.tensor(2 * rng.normal(size=(200, 32))[classes.labels()] + 0.5 * rng.normal(size=(4000, 32)))
    batch = sample_tasks(PROTOCOLS["open_set"], classes, 0).whole(z)
    assert measured_variances(batch.evidence, batch.targets) == pytest.approx((0.25, 4), rel=0.05)
