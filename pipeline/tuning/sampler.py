"""Optuna's view of a search: where the values may lie, and how the next are chosen."""

import optuna

from pipeline.tuning.space import Space


def distributions(space: Space) -> dict[str, optuna.distributions.FloatDistribution]:
    return {name: optuna.distributions.FloatDistribution(r.low, r.high, r.log) for name, r in space.ranges.items()}


def sampler(seed: int) -> optuna.samplers.BaseSampler:
    return optuna.samplers.TPESampler(seed=seed, multivariate=True)
