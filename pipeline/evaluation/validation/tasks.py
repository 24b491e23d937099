"""Scores a model on validation classes while it trains."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pipeline.evaluation.methods import Method, Thresholded, cosine, euclidean, head_outcomes
from pipeline.evaluation.metrics import LOWER_IS_BETTER, measure
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import PROTOCOLS, Batch, Protocol, TaskSet, fitted, sample_tasks
from pipeline.evaluation.scorecard import Scorecard, class_scores
from pipeline.evaluation.validation.inboxes import RANKS, WATCHED, ValidationInboxes, joined
from pipeline.heads.network import ServedHead
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Classes
from pipeline.model.compute import Compute
from pipeline.model.network import Model
from pipeline.model.runner import Runner
from pipeline.model.tokens import images_at_once, top_features
from pipeline.store.pixels import Pixels
from pipeline.store.store import ClassRows
from pipeline.store.tokens import TokenFiles

TASKS_AN_INBOX = 5  # An inbox has about as many images as so many other tasks.
SCORE_QUANTILES = 999


@dataclass(frozen=True)
class Labelled:
    """Some classes' images, or their cached tokens or features."""

    classes: ClassRows
    read: Callable[[np.ndarray], np.ndarray]

    @torch.no_grad()
    def features(self, model: Model, compute: Compute) -> Tensor:
        rows = self.classes.rows()
        if isinstance(self.read, TokenFiles):
            size = images_at_once(self.read.shape[0], compute)
            pieces = (torch.from_numpy(self.read(rows[start : start + size])) for start in range(0, len(rows), size))
            top = partial(top_features, model.eval(), top=self.read.top, compute=compute)
            return torch.cat([top(tokens.to(compute.device)).cpu() for tokens in pieces])
        if isinstance(self.read, Pixels):
            return Runner(model, compute).pixels(self.read.batches(rows))
        return self.cached_features()

    def cached_features(self) -> Tensor:
        """Of all its images, where features are what it reads."""
        return torch.from_numpy(self.read(self.classes.rows()))


@torch.no_grad()
def embed(model: Model, features: Tensor) -> Tensor:
    z = model.project(features.to(model.output.weight.device))
    return (z * model.balance(z)).cpu()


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
def known_score_quantiles(head: PosteriorHead, batches: Iterable[Batch]) -> list[float]:
    """The head's novelty score on queries of known classes, from which a recogniser can take a threshold."""
    scores = [
        head.log_bayes_factor(b.evidence)[(b.targets >= 0) & (b.targets < b.evidence.dot.shape[-1])] for b in batches
    ]
    levels = np.arange(1, SCORE_QUANTILES + 1) / (SCORE_QUANTILES + 1)
    return np.quantile(torch.cat(scores).numpy(), levels).round(5).tolist()


@dataclass(frozen=True)
class Validation:
    """Fixed tasks. `held_out` has unseen images of the base classes, for the incremental protocols."""

    images: Labelled
    tasks: int
    held_out: Labelled | None = None
    closed_set: bool = False  # The model trains no novel class, so class means judge it.
    protocol: str = "open_set"
    seed: int = 0
    objective: str | None = None  # What checkpoints compete on. Default: the mean of known_accuracy and AUROC.
    served: bool = False  # They compete on the served head's answers, and the paper's head is only refitted.

    @property
    def watched(self) -> tuple[str, ...]:
        return RANKS if self.closed_set else tuple(dict.fromkeys((*WATCHED, self.objective or "nll")))

    def features(self, model: Model, compute: Compute) -> Tensor:
        return torch.cat([part.features(model, compute) for part in (self.images, self.held_out) if part])

    def _tasks(self, model: Model, features: Tensor) -> tuple[TaskSet, Tensor, Classes]:
        protocol = replace(PROTOCOLS[self.protocol], tasks=self.tasks)
        held_out = self.held_out.classes if self.held_out else None
        base = model.base()
        tasks, _ = make_tasks(protocol, self.images.classes, held_out, "val", self.seed)
        return tasks, embed(model, features), Classes(base.counts.detach().cpu(), base.sums.detach().cpu())

    def batches(self, model: Model, features: Tensor) -> Iterable[Batch]:
        """All of the tasks, to be scored any number of times."""
        return TaskSet.kept(*self._tasks(model, features))

    def sample(self, model: Model, features: Tensor, values: int = 2**19) -> Batch:
        """Enough of the tasks to fit a head on."""
        return TaskSet.whole(*self._tasks(model, features), values)

    def plain(self, head: PosteriorHead, batches: Iterable[Batch]) -> Scorecard:
        """Of the paper's head."""
        method: Method = Thresholded(euclidean) if self.closed_set else partial(head_outcomes, head)
        parts = [(method(b), Thresholded(cosine)(b), b.tasks.query.numpy()) for b in batches if b.tasks]
        own = Outcomes.join([part[0] for part in parts])
        baseline = Outcomes.join([part[1] for part in parts])
        found = measure(own, self.watched)
        score = (found.get("known_accuracy", 0) + found.get("auroc", 0)) / 2
        if self.objective:
            score = (-1 if self.objective in LOWER_IS_BETTER else 1) * found[self.objective]
        found |= {f"ncm_cosine_{name}": value for name, value in measure(baseline, RANKS).items()}
        counts = np.concatenate([part.classes.counts for part in (self.images, self.held_out) if part])
        classes = np.repeat(np.arange(len(counts)), counts)[np.concatenate([part[2] for part in parts])]
        scores = {"own": class_scores(own, classes).tolist(), "ncm_cosine": class_scores(baseline, classes).tolist()}
        return Scorecard(metrics={**found, "score": score}, classes=scores)

    def of_served(self, head: ServedHead, z: Tensor, protocol: str = "inbox_varied") -> Scorecard:
        inboxes = ValidationInboxes.drawn(protocol, z, self.images.classes, -(-self.tasks // TASKS_AN_INBOX), self.seed)
        return inboxes.scorecard(deepcopy(head).cpu())


@dataclass(frozen=True)
class HeldOut:
    """Whole domains by name, each with the cached features of every backbone."""

    domains: dict[str, list[Labelled]]
    tasks: int

    def scorecard(self, head: ServedHead) -> Scorecard:
        def of(images: Labelled) -> Scorecard:
            z = torch.nn.functional.normalize(images.cached_features())
            return Validation(images, self.tasks).of_served(head, z, "inbox_mixed")

        return joined({name: list(map(of, views)) for name, views in self.domains.items()})


def head_metrics(head: PosteriorHead, batches: Iterable[Batch], names: Iterable[str]) -> dict[str, float]:
    return measure(Outcomes.join([head_outcomes(head, batch) for batch in batches]), tuple(names))
