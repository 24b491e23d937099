"""The L-PCOC posterior over K known classes and a novel one: Eq. 8, Eq. 9 and Algorithm 1."""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.errors import PcocError
from pipeline.heads.priors import crp_log_prior
from pipeline.heads.statistics import Classes, Evidence

A = TypeVar("A", Tensor, np.ndarray)


class PosteriorHead(nn.Module):
    """Isotropic Gaussian classes under a Chinese restaurant process.

    `beta`, `prior_var` and `temperature` are learnable. The head is the paper's when `temperature`
    and `count_exponent` are 1.

    >>> head = PosteriorHead(alpha=0.5, beta=1.0, noise_var=0.01, prior_var=1.0)
    >>> support, labels = torch.tensor([[1.0, 0.0], [0.0, 1.0]]), torch.tensor([0, 1])
    >>> head.log_proba(support, labels, torch.tensor([[0.9, 0.1], [-1.0, -1.0]])).argmax(-1).tolist()
    [0, 2]
    """

    alpha: Tensor
    count_exponent: Tensor

    def __init__(
        self,
        alpha: float = 0.5,
        beta: float = 1.0,
        noise_var: float = 0.5,
        prior_var: float = 1.0,
        temperature: float = 1.0,
        count_exponent: float = 1.0,
    ) -> None:
        super().__init__()
        if not 0 <= alpha < 1:
            raise PcocError(f"alpha must be at least 0 and below 1, not {alpha}.")
        if not -alpha < beta < math.inf:
            raise PcocError(f"beta must be finite and above -alpha = {-alpha}, not {beta}.")
        if not 0 <= count_exponent <= 1:
            raise PcocError(f"count_exponent must be between 0 and 1, not {count_exponent}.")
        for name, value in {
            "noise_var": noise_var,
            "prior_var": prior_var,
            "temperature": temperature,
        }.items():
            if not 0 < value < math.inf:
                raise PcocError(f"{name} must be positive and finite, not {value}.")
        for name, value in {"alpha": alpha, "count_exponent": count_exponent}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))
        self.log_strength = _log_parameter(beta + alpha)
        self.log_noise_var = _log_parameter(noise_var, learned=False)
        self.log_prior_var = _log_parameter(prior_var)
        self.log_temperature = _log_parameter(temperature)

    @property
    def beta(self) -> Tensor:
        return self.log_strength.exp() - self.alpha

    @property
    def noise_var(self) -> Tensor:
        return self.log_noise_var.exp()

    @property
    def prior_var(self) -> Tensor:
        return self.log_prior_var.exp()

    @property
    def temperature(self) -> Tensor:
        return self.log_temperature.exp()

    def values(self) -> dict[str, float]:
        """The constructor's arguments, as they stand now."""
        names = ("alpha", "beta", "noise_var", "prior_var", "temperature", "count_exponent")
        return {name: getattr(self, name).item() for name in names}

    def assign(self, **values: float) -> None:
        self.load_state_dict(PosteriorHead(**{**self.values(), **values}).state_dict())

    def log_likelihood(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """Eq. 8 for the known classes (..., Q, K) and Eq. 9 for a novel one (..., Q, 1), tempered."""
        posterior_var = 1 / (1 / self.prior_var + evidence.counts / self.noise_var)  # Λ⁻¹
        shrink = posterior_var / self.noise_var  # The posterior mean is shrink·S.
        slope, offset = self._gaussian(posterior_var + self.noise_var, evidence.dim)
        # slope·‖z − shrink·S‖² + offset, ordered so that only two operations span (Q, K).
        known = torch.addcmul(offset + slope * shrink.square() * evidence.sum_sq, slope, evidence.z_sq)
        known = torch.addcmul(known, -2 * slope * shrink, evidence.dot)
        slope, offset = self._gaussian(self.prior_var + self.noise_var, evidence.dim)
        return known, slope * evidence.z_sq + offset

    def _gaussian(self, variance: Tensor, dim: int) -> tuple[Tensor, Tensor]:
        """log N(z; m, variance·I) / temperature = slope·‖z − m‖² + offset."""
        scale = -0.5 / self.temperature
        return scale / variance, scale * dim * torch.log(2 * math.pi * variance)

    def log_prior(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        return crp_log_prior(counts, self.alpha, self.beta, self.count_exponent)

    def log_joint(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        known, novel = self.log_likelihood(evidence)
        known_prior, novel_prior = self.log_prior(evidence.counts)
        return known + known_prior, novel + novel_prior

    def log_bayes_factor(self, evidence: Evidence) -> Tensor:
        """How far each query (..., Q) moves the log-odds of novelty from the prior's."""
        known, novel = self.log_likelihood(evidence)
        shares = self.log_prior(evidence.counts)[0].log_softmax(-1)
        return novel.squeeze(-1) - (known + shares).logsumexp(-1)

    def forward(self, evidence: Evidence) -> Tensor:
        """Algorithm 1, line 11: log probabilities (..., Q, K+1), novel last."""
        return torch.cat(self.log_joint(evidence), -1).log_softmax(-1)

    def log_proba(self, support: A, labels: Any, query: A) -> A:
        """(S, D), (S,) in 0..K-1 and (Q, D) to (Q, K+1), novel last. Leading axes batch tasks.

        Tensors give a tensor, and NumPy arrays an array.
        """
        taught, numbers, asked = map(_tensor, (support, labels, query))
        classes = _count_classes(taught, numbers)
        if asked.ndim < 2 or asked.shape[-1] != taught.shape[-1]:
            raise PcocError(f"Queries of shape {tuple(asked.shape)} do not fit support {tuple(taught.shape)}.")
        return _like(query, self(Classes.of(taught, numbers, classes).frozen(asked)))

    def stream_log_proba(self, z: A, labels: Any) -> A:
        """(T, D) and (T,) to (T, K+1). Row t has seen rows < t; classes that it has not seen are -inf."""
        points = _tensor(z)
        numbers = _tensor(labels)
        return _like(z, self(Classes.empty(_count_classes(points, numbers), points).stream(points, numbers)))


def _tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    try:
        return torch.from_numpy(np.array(values))
    except (TypeError, ValueError):
        raise PcocError("Embeddings must be arrays of numbers, and labels whole numbers from 0 up.") from None


def _log_parameter(value: float, learned: bool = True) -> nn.Parameter:
    return nn.Parameter(torch.tensor(math.log(value), dtype=torch.float64), requires_grad=learned)


def _count_classes(z: Tensor, labels: Tensor) -> int:
    if z.ndim < 2 or z.shape[:-1] != labels.shape:
        raise PcocError(f"Embeddings of shape {tuple(z.shape)} need one label each, not {tuple(labels.shape)}.")
    if labels.numel() == 0:
        return 0
    if labels.is_floating_point() or labels.min() < 0:
        raise PcocError("Labels must be whole numbers from 0 up.")
    return int(labels.max()) + 1


def _like(z: Any, result: Tensor) -> Any:
    result = result.to(torch.promote_types(_tensor(z).dtype, torch.float32))
    return result if isinstance(z, Tensor) else result.detach().numpy()
