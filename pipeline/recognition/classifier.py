"""The classifier that users are served and that `evaluate` scores. It is immutable: a change makes a new one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor, nn

from pipeline.heads.cues import Alone
from pipeline.heads.decision import Rule, Verdicts, log_odds
from pipeline.heads.metric import Metric
from pipeline.heads.network import ServedHead
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.priors import crp_log_prior
from pipeline.heads.statistics import Classes
from pipeline.heads.thresholds import KnownScores
from pipeline.model.network import Model
from pipeline.recognition.settings import CalibrationSettings
from pipeline.schema import Settings

Basis = Literal["validation", "left out", "separate photos", "nothing"]


class Fitted(Settings):
    """The numbers of a calibration. The served head needs only its scores, and the rest is a `Plain` classifier's."""

    head: dict[str, float] = {}
    known: KnownScores
    classes: list[str] = []  # The ids of the classes that `known` has numbers for.
    typical_new: float | None = None  # Only where `known` is too small for a threshold.
    basis: Basis
    slope: float = 1.0  # The novelty score is `slope` x the head's log Bayes factor + `offset`.
    offset: float = 0.0
    novel_shares: tuple[float, float] = (0, 1)  # Limits on the CRP's prior share of new images.


@dataclass(frozen=True)
class Calibration:
    fitted: Fitted
    metric: Metric | None = None  # A `Plain` classifier's.
    on_sphere: bool = False
    served: ServedHead | None = None  # The head that its scores are from, where the model has since got a better one.

    @classmethod
    def of_model(cls, model: Model) -> "Calibration":
        """The paper's head as it was trained, with the threshold of its validation tasks."""
        known = KnownScores(scores=model.config.validation_scores)
        return cls(Fitted(head=model.head.values(), known=known, basis="validation"))

    def place(self, z: Tensor) -> Tensor:
        x = self.metric(z) if self.metric else z.double()
        return nn.functional.normalize(x, dim=-1) * x.shape[-1] ** 0.5 if self.on_sphere else x


@dataclass(frozen=True)
class Classifier:
    model: Model
    output: nn.Linear  # The model's own last layer, or a fine-tuned copy.
    calibration: Calibration
    settings: CalibrationSettings
    labels: tuple[str, ...]
    known: KnownScores  # The calibration's, with the classes numbered as they are now.

    @cached_property
    def rule(self) -> Rule:
        odds = self._crp_log_odds() if self.settings.novel_rate is None else log_odds(self.settings.novel_rate)
        fitted = self.calibration.fitted
        own = (self.known, len(self.labels), self.settings.false_alarms, odds)
        return Rule(*own, agreeing=not fitted.head, typical_new=fitted.typical_new)

    def classify(self, features: Tensor) -> Verdicts:
        """Judges each row of backbone features alone. It needs at least one class. ONNX export traces this."""
        return self.rule.verdicts(*self.scores(self.model.project(features, self.output)))

    @torch.no_grad()
    def classify_all(self, features: Tensor) -> Verdicts:
        """The same in pieces, for any number of rows."""
        parts = [vars(self.classify(part)).values() for part in features.split(1024)]
        return Verdicts(*map(torch.cat, zip(*parts, strict=True)))

    def _crp_log_odds(self) -> float:
        raise NotImplementedError

    def scores(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The known classes' log probabilities (N, K), and the log Bayes factor for a new one (N,)."""
        raise NotImplementedError

    def directions(self, z: Tensor) -> Tensor:
        """Unit vectors in the classifier's metric."""
        raise NotImplementedError


@dataclass(frozen=True)
class Learned(Classifier):
    alone: Alone

    @property
    def head(self) -> ServedHead:
        return self.calibration.served or self.model.served

    def _crp_log_odds(self) -> float:
        return self.head.prior_log_odds(self.alone.support.counts).item()

    def scores(self, z: Tensor) -> tuple[Tensor, Tensor]:
        found = self.head.alone(self.alone, z)
        return found.known, found.score

    def directions(self, z: Tensor) -> Tensor:
        return nn.functional.normalize(self.alone.metrics[0](z))


@dataclass(frozen=True)
class Plain(Classifier):
    """The paper's head with no correction. It serves I-PCOC, whose base classes have no images to measure cues on,
    a calibration on validation tasks, and one that was stored in format 1 or 2."""

    classes: Classes  # Of embeddings that the calibration has placed.

    @cached_property
    def head(self) -> PosteriorHead:
        return PosteriorHead(**self.calibration.fitted.head).requires_grad_(False)

    @cached_property
    def _log_shares(self) -> Tensor:
        return self.head.log_prior(self.classes.counts[None])[0].log_softmax(-1)

    def _crp_log_odds(self) -> float:
        low, high = self.calibration.fitted.novel_shares
        crp = crp_log_prior(self.classes.counts, self.head.alpha, self.head.beta, self.head.count_exponent)[1]
        return log_odds(min(max(crp.exp().item(), low), high))

    def scores(self, z: Tensor) -> tuple[Tensor, Tensor]:
        fitted = self.calibration.fitted
        known, novel = self.head.log_likelihood(self.classes.frozen(self.calibration.place(z)))
        known = known + self._log_shares
        return known.log_softmax(-1), fitted.slope * (novel[:, 0] - known.logsumexp(-1)) + fitted.offset

    def directions(self, z: Tensor) -> Tensor:
        return nn.functional.normalize(self.calibration.place(z).float())
