"""Judges backbone features, each row alone. Users are served this, and `evaluate` scores it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.heads.decision import Rule, Verdicts, log_odds
from pipeline.heads.network import Fitted
from pipeline.heads.priors import crp_log_prior
from pipeline.heads.statistics import Classes
from pipeline.heads.thresholds import KnownScores
from pipeline.knowledge.calibration import Calibration
from pipeline.knowledge.results import JudgedAlone
from pipeline.knowledge.settings import RateSettings
from pipeline.knowledge.tensors import TaughtTensors, paper_scores


@dataclass(frozen=True)
class Classifier(ABC):
    """It needs at least one class."""

    taught: TaughtTensors
    calibration: Calibration
    known: KnownScores  # The calibration's, with the classes numbered as they are now.
    rates: RateSettings

    @cached_property
    def rule(self) -> Rule:
        novel_rate = self.rates.novel_rate
        return Rule(
            known=self.known,
            classes=len(self.taught.labels),
            false_alarms=self.rates.false_alarms,
            prior_log_odds=self._crp_log_odds() if novel_rate is None else log_odds(novel_rate),
            agreeing=not self.calibration.paper_head,
            typical_new=self.calibration.typical_new,
        )

    def classify(self, features: Tensor) -> Verdicts:
        """ONNX export traces this."""
        return self.rule.verdicts(*self._scores(self.taught.embed(features)))

    @torch.no_grad()
    def classify_all(self, features: Tensor) -> Verdicts:
        """The same in pieces, for any number of rows."""
        parts = [self.classify(part) for part in features.split(1024)]
        return Verdicts(
            torch.cat([part.log_joint for part in parts]),
            torch.cat([part.score for part in parts]),
            torch.cat([part.new for part in parts]),
        )

    def judged_alone(self, verdicts: Verdicts) -> JudgedAlone:
        return JudgedAlone(verdicts.new.numpy(), self.rule.unusual(verdicts))

    @abstractmethod
    def _crp_log_odds(self) -> float: ...

    @abstractmethod
    def _scores(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The known classes' log probabilities (N, K), and the log Bayes factor for a new one (N,)."""

    @abstractmethod
    def directions(self, z: Tensor) -> Tensor:
        """Unit vectors in the classifier's metric."""


@dataclass(frozen=True)
class ServedClassifier(Classifier):
    fitted: Fitted

    def _crp_log_odds(self) -> float:
        return self.taught.model.served.prior_log_odds(self.fitted.support.all_counts).item()

    def _scores(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return self.taught.model.served.judge_at_once(self.fitted, z)

    def directions(self, z: Tensor) -> Tensor:
        return normalize(self.fitted.images.metrics[0](z) if self.fitted.images else z)


@dataclass(frozen=True)
class PaperClassifier(Classifier):
    """For I-PCOC, whose base classes have no images to measure cues on, and for `--calibrate-on validation`."""

    classes: Classes

    def _crp_log_odds(self) -> float:
        head = self.taught.model.head
        log_share = crp_log_prior(self.classes.counts, head.alpha, head.beta, head.count_exponent)[1]
        return log_odds(log_share.exp().item())

    def _scores(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return paper_scores(self.taught.model.head, self.classes, z)

    def directions(self, z: Tensor) -> Tensor:
        return normalize(z)


@torch.no_grad()
def classifier_of(
    taught: TaughtTensors, calibration: Calibration, known: KnownScores, rates: RateSettings
) -> Classifier:
    if calibration.paper_head:
        return PaperClassifier(taught, calibration, known, rates, taught.class_statistics())
    return ServedClassifier(taught, calibration, known, rates, Fitted.of(taught.support))
