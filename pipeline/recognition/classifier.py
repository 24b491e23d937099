"""The classifier that users are served and that `evaluate` scores. It is immutable: a change makes a new one."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor, nn

from pipeline.heads.decision import KnownScores, is_new
from pipeline.heads.metric import Metric
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.priors import crp_log_prior
from pipeline.heads.statistics import Classes, Evidence
from pipeline.model.network import Model
from pipeline.recognition.examples import Examples
from pipeline.recognition.settings import DEFAULT_FALSE_ALARMS, CalibrationSettings
from pipeline.schema import Settings

Basis = Literal["validation", "left out", "separate photos", "nothing"]


class Fitted(Settings):
    """The numbers of a calibration. The novelty score is `slope` x the head's log Bayes factor + `offset`."""

    head: dict[str, float]
    known: KnownScores
    basis: Basis
    slope: float = 1.0
    offset: float = 0.0
    novel_shares: tuple[float, float] = (0, 1)  # Limits on the CRP's prior share of new images.


@dataclass(frozen=True)
class Calibration:
    metric: Metric
    fitted: Fitted

    @classmethod
    def of_model(cls, model: Model) -> "Calibration":
        """The model as it was trained, with the threshold of its validation tasks."""
        known = KnownScores(scores=model.config.validation_scores)
        fitted = Fitted(head=model.head.values(), known=known, basis="validation")
        return cls(Metric.shift(torch.zeros(model.config.dim, dtype=torch.float64)), fitted)


@dataclass(frozen=True)
class Verdicts:
    log_joint: Tensor  # (N, K+1), novel last, unnormalised.
    score: Tensor  # (N,): the log Bayes factor for a new class.
    new: Tensor  # (N,)

    @property
    def probabilities(self) -> Tensor:
        return self.log_joint.softmax(-1)

    @property
    def label(self) -> Tensor:
        """A class's number, or -1 for new."""
        return torch.where(self.new, -1, self.log_joint[:, :-1].argmax(-1))


@dataclass(frozen=True)
class Classifier:
    model: Model
    output: nn.Linear  # The model's own last layer, or a fine-tuned copy.
    calibration: Calibration
    settings: CalibrationSettings
    labels: tuple[str, ...]
    classes: Classes

    @classmethod
    def of_base(
        cls,
        model: Model,
        output: nn.Linear,
        calibration: Calibration,
        settings: CalibrationSettings,
        base: dict[str, int],
    ) -> "Classifier":
        """Knows only `base`: an I-PCOC model's base classes by their present names, with their numbers in it."""
        means = calibration.metric(model.base_means.detach()[list(base.values())])
        count = model.config.pseudo_count
        return cls(
            model,
            output,
            calibration,
            settings,
            tuple(base),
            Classes(means.new_full([len(base)], count), count * means),
        )

    def taught(self, examples: Examples) -> "Classifier":
        """With these examples counted too (Eq. 5). The calibration stays as it is."""
        numbers = {label: k for k, label in enumerate(dict.fromkeys([*self.labels, *examples.labels]))}
        labels = torch.tensor([numbers[example.label] for example in examples], dtype=torch.long)
        z, before = self.embed(examples.features(self.model.config.width)), self.classes.padded(len(numbers))
        classes = Classes(before.counts + labels.bincount(minlength=len(numbers)), before.sums.index_add(0, labels, z))
        return replace(self, labels=tuple(numbers), classes=classes)

    def embed(self, features: Tensor) -> Tensor:
        return self.calibration.metric(self.model.project(features, self.output))

    @cached_property
    def head(self) -> PosteriorHead:
        return PosteriorHead(**self.calibration.fitted.head).requires_grad_(False)

    @cached_property
    def _sum_sq(self) -> Tensor:
        return self.classes.sums.square().sum(1)[None]

    @cached_property
    def _log_shares(self) -> Tensor:
        return self.head.log_prior(self.classes.counts[None])[0].log_softmax(-1)

    @cached_property
    def prior_log_odds(self) -> float:
        """That an image is new: as the user set it, or by Eq. 6."""
        share = self.settings.novel_rate
        if share is None:
            low, high = self.calibration.fitted.novel_shares
            crp = crp_log_prior(self.classes.counts, self.head.alpha, self.head.beta, self.head.count_exponent)[1]
            share = min(max(crp.exp().item(), low), high)
        return math.log(share / (1 - share))

    @cached_property
    def conformal_threshold(self) -> float | None:
        return self.calibration.fitted.known.threshold(self.settings.false_alarms or DEFAULT_FALSE_ALARMS)

    @cached_property
    def threshold(self) -> float:
        """The score above which an image is called new."""
        even_odds = -self.prior_log_odds
        if self.conformal_threshold is None:
            return even_odds
        if self.settings.false_alarms:
            return self.conformal_threshold
        # Unless a rate was asked for, an image that fits a known class better than a new one is no false alarm.
        return max(self.conformal_threshold, min(0.0, even_odds))

    def classify(self, features: Tensor) -> Verdicts:
        """Judges each row of backbone features alone. It needs at least one class. ONNX export traces this."""
        z, classes, fitted = self.embed(features), self.classes, self.calibration.fitted
        evidence = Evidence(classes.counts[None], self._sum_sq, z @ classes.sums.T, z.square().sum(1, True), z.shape[1])
        known, novel = self.head.log_likelihood(evidence)
        known = known + self._log_shares
        score = fitted.slope * (novel[:, 0] - known.logsumexp(-1)) + fitted.offset
        log_joint = torch.cat([known.log_softmax(-1), score[:, None] + self.prior_log_odds], -1)
        return Verdicts(log_joint, score, is_new(score, self.threshold))
