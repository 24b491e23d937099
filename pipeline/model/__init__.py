"""The Bayesian head, the encoders and model files.

Axes: S support, Q queries, T stream, K classes, D dimensions. Leading axes are a batch of tasks.
"""
