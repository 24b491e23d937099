import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import multivariate_normal

from pipeline import PcocError, PosteriorHead
from pipeline.heads.closed_set import pcoc_logits, prototype_logits
from pipeline.heads.statistics import STREAM_CHUNK, Classes

VALUES = {"alpha": 0.3, "beta": 2.0, "noise_var": 0.6, "prior_var": 1.4}


def task(seed, classes=4, points=14, queries=6, dim=5):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(classes + 1, dim))
    labels = rng.permutation(np.r_[np.arange(classes), rng.integers(classes, size=points - classes)])
    support = means[labels] + 0.7 * rng.normal(size=(points, dim))
    query = means[rng.integers(classes + 1, size=queries)] + 0.7 * rng.normal(size=(queries, dim))
    return torch.tensor(support).float(), torch.tensor(labels), torch.tensor(query).float()


def algorithm_1(support, labels, z, classes, alpha, beta, noise_var, prior_var):
    """One point at a time, in float64 and in the appendix's own variables."""
    n, q, precision = np.zeros(classes + 1), np.zeros((classes + 1, len(z))), np.full(classes + 1, 1 / prior_var)
    for x, k in zip(support.double().numpy(), labels, strict=True):
        n[k], q[k], precision[k] = n[k] + 1, q[k] + x / noise_var, precision[k] + 1 / noise_var
    weights = np.r_[np.maximum(n[:-1] - alpha, 0), beta + alpha * (n > 0).sum() if n.any() else 1]
    variance = 1 / precision + noise_var
    distance = ((z.double().numpy() - q / precision[:, None]) ** 2).sum(1)
    with np.errstate(divide="ignore"):
        return log_softmax(np.log(weights) - distance / (2 * variance) - len(z) / 2 * np.log(variance))


@pytest.mark.parametrize(("dim", "offset"), [(5, 0), (384, 0), (64, 300)])
def test_frozen_matches_algorithm_1(dim, offset):
    support, labels, query = task(0, dim=dim)
    values = {**VALUES, "prior_var": 1.4 + offset**2}
    found = PosteriorHead(**values).log_proba(support + offset, labels, query + offset).detach()
    expected = np.array([algorithm_1(support + offset, labels, z, 4, **values) for z in query + offset])
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found.exp(), np.exp(expected), atol=1e-5)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


def test_stream_matches_algorithm_1_across_chunks():
    z, labels, _ = task(1, classes=30, points=STREAM_CHUNK + 40)
    found = PosteriorHead(**VALUES).stream_log_proba(z, labels).detach()
    expected = [algorithm_1(z[:t], labels[:t], z[t], 30, **VALUES) for t in range(len(z))]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_matches_the_joint_gaussian_marginal():
    support, labels, query = task(2)

    def marginal(points):
        covariance = VALUES["noise_var"] * np.eye(len(points)) + VALUES["prior_var"]
        return sum(multivariate_normal.logpdf(column, cov=covariance) for column in points.double().numpy().T)

    for z, found in zip(query, PosteriorHead(**VALUES).log_proba(support, labels, query).detach(), strict=True):
        members = [support[labels == k] for k in range(4)]
        known = [math.log(len(m) - 0.3) + marginal(torch.cat([m, z[None]])) - marginal(m) for m in members]
        expected = log_softmax([*known, math.log(2.0 + 0.3 * 4) + marginal(z[None])])
        np.testing.assert_allclose(found.exp(), np.exp(expected), atol=1e-4)


@pytest.mark.parametrize("stream", [False, True])
def test_gradients(stream):
    support, labels, query = task(3, points=7, queries=2, dim=3)
    head = PosteriorHead(**VALUES, temperature=2, count_exponent=0.5)

    def function(support, query, *parameters):  # gradcheck perturbs the head's parameters in place.
        return (head.stream_log_proba(support, labels) if stream else head.log_proba(support, labels, query)).exp()

    inputs = (support.double().requires_grad_(), query.double().requires_grad_(), *head.requires_grad_().parameters())
    assert torch.autograd.gradcheck(function, inputs)


heads = st.builds(
    lambda alpha, strength, **rest: PosteriorHead(alpha, strength - alpha, **rest),
    st.floats(0, 0.99),
    st.floats(0.001, 100),
    noise_var=st.floats(0.05, 5),
    prior_var=st.floats(0.05, 5),
    temperature=st.floats(0.5, 50),
    count_exponent=st.floats(0, 1),
)


@given(heads, st.integers(0, 999), st.integers(1, 6))
def test_order_and_numbering_do_not_matter_and_probabilities_sum_to_one(head, seed, classes):
    support, labels, query = task(seed, classes)
    rng = np.random.default_rng(seed)
    order, names = torch.tensor(rng.permutation(len(labels))), torch.tensor(rng.permutation(classes))
    found = head.log_proba(support, labels, query).exp()
    shuffled = head.log_proba(support[order], names[labels[order]], query).exp()
    torch.testing.assert_close(shuffled[:, [*names, classes]], found)
    torch.testing.assert_close(found.sum(1), torch.ones(len(query)))
    torch.testing.assert_close(head.stream_log_proba(support, labels).exp().sum(1), torch.ones(len(support)))


@given(heads, st.sampled_from([0.01, 100.0]))
def test_scaling_features_and_variances_together_changes_nothing(head, scale):
    support, labels, query = task(4)
    before = head.log_proba(support, labels, query).exp()
    head.assign(noise_var=head.noise_var.item() * scale**2, prior_var=head.prior_var.item() * scale**2)
    torch.testing.assert_close(head.log_proba(support * scale, labels, query * scale).exp(), before, atol=1e-4, rtol=0)


@pytest.mark.parametrize("beta", [-0.4, 0.0, 3.0])
def test_with_no_classes_everything_is_novel(beta):
    head, z = PosteriorHead(alpha=0.5, beta=beta).requires_grad_(), torch.randn(3, 4)
    assert head.log_proba(torch.empty(0, 4), torch.empty(0, dtype=torch.long), z).tolist() == [[0.0]] * 3
    stream = head.stream_log_proba(z, torch.tensor([0, 0, 1]))
    assert stream[0].tolist() == [-math.inf, -math.inf, 0.0]
    (stream[0, 2] + stream[1, 0] + stream[2, 2]).backward()
    assert all(parameter.grad.isfinite() for parameter in head.parameters())


def test_count_exponent_keeps_the_novel_share():
    known, novel = PosteriorHead(alpha=0.5, beta=1, count_exponent=0).log_prior(torch.tensor([1.0, 9.0]).double())
    assert novel.exp().item() == pytest.approx(2 / 11)
    assert known.exp().tolist() == pytest.approx([4.5 / 11] * 2)


def test_batches_of_tasks_and_autocast_give_the_same():
    head, tasks = PosteriorHead(**VALUES), [task(seed) for seed in range(3)]
    with torch.autocast("cpu", torch.bfloat16):
        together = head.log_proba(*map(torch.stack, zip(*tasks, strict=True)))
    torch.testing.assert_close(together, torch.stack([head.log_proba(*one) for one in tasks]))


def test_pcoc_tends_to_the_prototypical_network():
    support, labels, query = task(5, dim=3)
    evidence = Classes.of(support, labels, 4).frozen(query)
    prototypes = torch.stack([support[labels == k].mean(0) for k in range(4)])
    equation_2 = (-torch.cdist(query, prototypes).square()).softmax(1).double()
    torch.testing.assert_close(prototype_logits(evidence).softmax(1), equation_2, atol=1e-5, rtol=0)
    # A flat prior on means and labels, and enough copies of each example for the means to be certain.
    gaps = []
    for limit in (1, 100, 10**6):
        many = Classes.of(support, labels, 4)
        sure = Classes(many.counts * limit, many.sums * limit).frozen(query)
        found = pcoc_logits(PosteriorHead(noise_var=0.5, prior_var=limit), sure, concentration=limit**2).softmax(1)
        gaps.append((found - equation_2).abs().max().item())
    assert gaps[0] > gaps[1] > 1e-4 > gaps[2]


@pytest.mark.parametrize(
    "bad", [{"alpha": 1}, {"beta": -0.5}, {"noise_var": 0}, {"prior_var": math.nan}, {"count_exponent": 2}]
)
def test_invalid_values_are_refused(bad):
    with pytest.raises(PcocError, match=next(iter(bad))):
        PosteriorHead(**bad)
