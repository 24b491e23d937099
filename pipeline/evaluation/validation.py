"""Scores a model on validation classes while it trains."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pipeline.data.pixels import Pixels
from pipeline.data.store import ClassRows
from pipeline.evaluation.methods import Thresholded, cosine, head_outcomes
from pipeline.evaluation.metrics import LOWER_IS_BETTER, measure
from pipeline.evaluation.protocols import PROTOCOLS, Batch, Protocol, TaskSet, fitted, sample_tasks
from pipeline.heads.closed_set import prototype_logits
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Classes
from pipeline.model.compute import Compute
from pipeline.model.network import Model

WATCHED = ("known_accuracy", "auroc", "nll", "ece")
SCORE_QUANTILES = 999


@dataclass(frozen=True)
class Labelled:
    """Some classes' images, or their cached features."""

    classes: ClassRows
    read: Callable[[np.ndarray], np.ndarray]

    def features(self, model: Model, compute: Compute) -> Tensor:
        rows = self.classes.rows()
        if isinstance(self.read, Pixels):
            return model.extract(self.read.batches(rows), compute)
        return torch.from_numpy(self.read(rows))


@torch.no_grad()
def embed(model: Model, features: Tensor) -> Tensor:
    return model.project(features.to(model.output.weight.device)).cpu()


def with_base(classes: ClassRows, held_out: ClassRows | None) -> tuple[ClassRows, ClassRows | None]:
    """Where both stand in one array that holds `classes`' images and then `held_out`'s."""
    if held_out is None:
        return classes.compact(), None
    after = held_out.compact()
    return classes.compact(), replace(after, starts=after.starts + classes.counts.sum())


def make_tasks(
    protocol: Protocol, classes: ClassRows, held_out: ClassRows | None, split: str, seed: int
) -> tuple[TaskSet, list[str]]:
    classes, base = with_base(classes, held_out)
    protocol, usable, notes = fitted(protocol, classes, split)
    return sample_tasks(protocol, usable, seed, base), notes


@torch.no_grad()
def known_score_quantiles(head: PosteriorHead, batch: Batch) -> list[float]:
    """The recogniser's novelty score on queries of known classes, from which it can take a threshold."""
    scores = head.log_bayes_factor(batch.evidence)[
        (batch.targets >= 0) & (batch.targets < batch.evidence.dot.shape[-1])
    ]
    return np.quantile(scores.numpy(), np.arange(1, SCORE_QUANTILES + 1) / (SCORE_QUANTILES + 1)).round(5).tolist()


@dataclass(frozen=True)
class Validation:
    """Fixed tasks. `held_out` has unseen images of the base classes, for `incremental_frozen`."""

    images: Labelled
    tasks: int
    held_out: Labelled | None = None
    closed_set: bool = False  # The model trains no novel class, so class means judge it.
    protocol: str = "open_set"
    seed: int = 0
    objective: str | None = None  # What checkpoints compete on. Default: the mean of known_accuracy and AUROC.

    @property
    def watched(self) -> tuple[str, ...]:
        return WATCHED[:2] if self.closed_set else tuple(dict.fromkeys((*WATCHED, self.objective or "nll")))

    def features(self, model: Model, compute: Compute) -> Tensor:
        return torch.cat([part.features(model, compute) for part in (self.images, self.held_out) if part])

    def batch(self, model: Model, features: Tensor, values: int = 2**22) -> Batch:
        protocol = replace(PROTOCOLS[self.protocol], tasks=self.tasks)
        tasks, _ = make_tasks(
            protocol, self.images.classes, self.held_out.classes if self.held_out else None, "val", self.seed
        )
        base = model.base()
        return tasks.whole(
            embed(model, features), Classes(base.counts.detach().cpu(), base.sums.detach().cpu()), values
        )

    def score(self, head: PosteriorHead, batch: Batch) -> dict[str, float]:
        """Metrics, and under `score` the one figure that checkpoints compete on."""
        outcomes = Thresholded(prototype_logits)(batch) if self.closed_set else head_outcomes(head, batch)
        found = measure(outcomes, self.watched)
        baseline = measure(Thresholded(cosine)(batch), WATCHED[:2])
        score = (found.get("known_accuracy", 0) + found.get("auroc", 0)) / 2
        if self.objective:
            score = (-1 if self.objective in LOWER_IS_BETTER else 1) * found[self.objective]
        return {**found, **{f"ncm_cosine_{name}": value for name, value in baseline.items()}, "score": score}
