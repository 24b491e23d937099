"""Sets a model's output layer from the data, in closed form."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from pipeline.heads.fitting import TINY
from pipeline.heads.metric import Scatter
from pipeline.heads.statistics import class_means

SHRINKAGE = 0.5  # How far the within-class covariance moves towards isotropic before whitening.


@torch.no_grad()
def fit_output(output: nn.Linear, features: Tensor, labels: Tensor, whiten: bool) -> None:
    """Sets the layer so that these features come out centred, with variance 1 a dimension on average."""
    centre = features.double().mean(0)
    centred = features.double() - centre
    basis = torch.eye(len(centre), dtype=torch.float64)
    if whiten:
        residuals = centred - class_means(centred, labels)[labels]
        # Of all maps with that metric, the symmetric one turns the features least.
        axes, scales, _ = torch.linalg.svd(Scatter(residuals, len(residuals)).metric(0 * centre, SHRINKAGE)(basis))
        basis = axes * scales @ axes.T
    if output.out_features < len(centre):
        mapped = centred @ basis
        basis = basis @ torch.linalg.eigh(mapped.T @ mapped)[1][:, -output.out_features :]
    basis = basis / (centred @ basis).square().mean().clamp(min=TINY).sqrt()
    output.weight.copy_(basis.T)
    output.bias.copy_(-centre @ basis)


@torch.no_grad()
def pull_back(output: nn.Linear, features: Tensor, labels: Tensor, whiten: bool, share: float) -> None:
    """Moves a trained layer `share` of the way to the closed form of its own scale, and centres these features."""
    closed = deepcopy(output)
    fit_output(closed, features, labels, whiten)
    features = features.to(output.weight)
    output.weight.lerp_(closed.weight * output(features).var(0, correction=0).mean().sqrt(), share)
    output.bias.copy_(-output.weight @ features.mean(0))
