"""Adapts the embedding to a user's images: by fine-tuning the last layer, and by how unlabelled images vary."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor, nn

from pipeline.heads.fitting import variances
from pipeline.heads.metric import Unlabelled
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import class_means
from pipeline.knowledge.examples import Examples
from pipeline.knowledge.tensors import TaughtTensors
from pipeline.model.finetune import finetuned_output
from pipeline.model.settings import FinetuneSettings

MAX_FINETUNE_IMAGES = 2000
MAX_UNLABELLED_KEPT = 5000


@dataclass(frozen=True, eq=False)
class UnlabelledImages:
    variation: Unlabelled
    features: Tensor | None  # Of some of them, to measure it again when the output layer changes.

    @classmethod
    def of(cls, taught: TaughtTensors, features: Tensor) -> "UnlabelledImages":
        z = taught.embed(features)
        variation = replace(taught.support, unlabelled=None).with_unlabelled(z).with_unlabelled(z).unlabelled
        assert variation
        kept = features if len(features) <= MAX_UNLABELLED_KEPT else features[:MAX_UNLABELLED_KEPT].clone()
        return cls(replace(variation, scatter=variation.scatter.compact()).scaled(1 / taught.balance), kept)


class Adaptation(NamedTuple):
    finetuned: nn.Linear | None
    unlabelled: UnlabelledImages | None


def can_finetune(taught: TaughtTensors) -> bool:
    return not taught.base and 2 <= len(taught.examples.labels) < len(taught.examples)


def _finetuned(taught: TaughtTensors, settings: FinetuneSettings) -> nn.Linear:
    model = taught.model
    examples = Examples.of(taught.examples.shuffled()[:MAX_FINETUNE_IMAGES])
    features = examples.features(model.config.width)
    labels = taught.tensors(examples)[1].unique(return_inverse=True)[1]
    z = model.project(features)
    centre = class_means(z, labels).mean(0)
    noise_var, prior_var = variances(z - centre, labels)
    head = PosteriorHead(0.5, 1, noise_var, prior_var, max(1, z.shape[1] / 16), count_exponent=0)
    return finetuned_output(model, features, labels, settings, head, centre)


def adapt(taught: TaughtTensors, settings: FinetuneSettings | None, unlabelled: UnlabelledImages | None) -> Adaptation:
    """Afresh from the model's own last layer."""
    finetuned = _finetuned(taught, settings) if settings and can_finetune(taught) else None
    if unlabelled and unlabelled.features is not None:
        unlabelled = UnlabelledImages.of(replace(taught, output=finetuned or taught.model.output), unlabelled.features)
    return Adaptation(finetuned, unlabelled)
