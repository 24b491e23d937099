"""Classifiers on embeddings: the Bayesian head, its priors and its fit, the metric, the decision rule and baselines.

Axes: S support, Q queries, T stream, K classes, D dimensions. Leading axes are a batch of tasks.
"""
