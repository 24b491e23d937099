"""A recogniser's examples as the tensors that a head takes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.heads.calibration import Scored, folds
from pipeline.heads.constants import FALSE_ALARMS, SAMPLE
from pipeline.heads.metric import Unlabelled
from pipeline.heads.network import Fitted
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Classes, class_means
from pipeline.heads.support import Names, Support, totals
from pipeline.heads.thresholds import needed
from pipeline.knowledge.examples import Examples
from pipeline.model.network import ID_START, Model
from pipeline.model.text import check_reads_words

BALANCED_ON = 1000  # Images.


def names_of(model: Model, vectors: Sequence[Tensor | None]) -> Names | None:
    """Of classes whose words have these vectors, if any has."""
    first = next((vector for vector in vectors if vector is not None), None)
    if first is None:
        return None
    return Names(torch.stack([0 * first if own is None else own for own in vectors]), check_reads_words(model))


@dataclass(frozen=True)
class TaughtTensors:
    model: Model
    output: nn.Linear
    labels: tuple[str, ...]
    base: dict[str, int]  # These come first in `labels`.
    examples: Examples
    unlabelled: Unlabelled | None  # Before the `balance`, which changes with each lesson.
    groups: bool
    names: Names | None

    @cached_property
    @torch.no_grad()
    def balance(self) -> Tensor:
        """(D,): the weights of a joined model's parts, as the taught images set them."""
        some = Examples.of(self.examples.shuffled()[:BALANCED_ON] if self.model.config.parts else ())
        return self.model.balance(self.model.project(some.features(self.model.config.width), self.output))

    def embed(self, features: Tensor) -> Tensor:
        """Backbone features (N, width) as the head takes them."""
        return self.model.project(features, self.output) * self.balance

    @torch.no_grad()
    def tensors(self, examples: Examples) -> tuple[Tensor, Tensor]:
        """Their embeddings, and their classes, of which -1 is none that is known."""
        numbers = {label: k for k, label in enumerate(self.labels)}
        z = self.embed(examples.features(self.model.config.width))
        return z, torch.tensor([numbers.get(example.label, -1) for example in examples], dtype=torch.long)

    def sample(self, a_class: int) -> tuple[Examples, Support]:
        """Up to so many examples of each class, whatever the order in which they were taught. Base classes follow."""
        seen = Counter[str]()
        chosen = []
        for example in self.examples.shuffled():
            seen[example.label] += 1
            if seen[example.label] <= a_class:
                chosen.append(example)
        # Folds follow this order. It depends on the features alone, so `evaluate`, which has no hashes, gets the same.
        examples = Examples.of(sorted(chosen, key=lambda e: np.abs(e.features).sum()))
        numbers: dict[object, int] = {}
        bursts = [(e.class_id or e.label, (self.groups and e.group) or e.burst or (e.id,)) for e in examples]
        groups = torch.tensor([numbers.setdefault(burst, len(numbers)) for burst in bursts], dtype=torch.long)
        unlabelled = self.unlabelled and self.unlabelled.scaled(self.balance)
        support = replace(Support.of(*self.tensors(examples), groups, unlabelled), names=self.names)
        unseen = torch.tensor([e.id[:ID_START] not in self.trained_on for e in examples], dtype=torch.bool)
        enough = self.trained_on and unseen.sum() >= needed(FALSE_ALARMS)
        return examples, replace(support, unseen=unseen if enough else None).with_means(*self._base())

    @cached_property
    def trained_on(self) -> set[str]:
        """The starts of the ids of the images whose labels the model was trained on."""
        return set(self.model.config.origin.labelled if self.model.config.origin else ())

    def _base(self) -> tuple[Tensor, Tensor, Tensor]:
        means = self.model.base_means.detach()[list(self.base.values())]
        return means, torch.arange(len(means)), means.new_full([len(means)], self.model.config.pseudo_count)

    @cached_property
    def sampled(self) -> tuple[Examples, Support]:
        """The examples that are kept apart."""
        return self.sample(max(SAMPLE[0], SAMPLE[1] // max(len(self.labels), 1)))

    @cached_property
    def support(self) -> Support:
        """All examples. Beyond a sample, those of a class count by their mean alone."""
        sampled, support = self.sampled
        if len(sampled) == len(self.examples):
            return support
        z, labels = self.tensors(self.examples.remove(sampled.by_key))
        classes, place, counts = labels.unique(return_inverse=True, return_counts=True)
        return support.with_means(class_means(z, place), classes, counts)

    def scores(self, support: Support, z: Tensor) -> tuple[Tensor, Tensor]:
        """Of embeddings, by some of the taught rows: the known classes' log probabilities, and the novelty score."""
        if self.base:
            classes = Classes(support.counts.double(), support.sums(support.z).double())
            return paper_scores(self.model.head, classes, z)
        return self.model.served.judge(Fitted.of(support), z)

    @torch.no_grad()
    def scored(self, unseen: Examples) -> Scored:
        z, labels = self.tensors(unseen)
        return labels, *self.scores(self.support, z)

    def left_out(self) -> Iterator[Scored]:
        support = self.support
        for kept, out in folds(support):
            yield support.labels[out], *self.scores(support[kept], support.z[out])

    @torch.no_grad()
    def class_statistics(self) -> Classes:
        """Eq. 5, of every example and base class."""
        z, labels = self.tensors(self.examples)
        means, numbers, counts = self._base()
        labels = torch.cat([labels, numbers])
        weights = torch.cat([z.new_ones(len(z)), counts]).double()
        weighted = weights[:, None] * torch.cat([z, means]).double()
        return Classes(totals(weights, labels, len(self.labels)), totals(weighted, labels, len(self.labels)))


def paper_scores(head: PosteriorHead, classes: Classes, z: Tensor) -> tuple[Tensor, Tensor]:
    """As `TaughtTensors.scores`, by Eq. 7 to 9 alone."""
    known, novel = head.log_likelihood(classes.frozen(z.double()))
    known = known + head.log_prior(classes.counts[None])[0].log_softmax(-1)
    return known.log_softmax(-1), novel[:, 0] - known.logsumexp(-1)
