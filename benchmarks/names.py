"""What names add to `best`, and how often a vocabulary names a class. A class's name is its label in the data set.

Each HEAD=DOMAIN,... gives a head from `meta-train --preset names`, and the domains that it has not seen.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.on_samples import Sample, figures
from pipeline.console import table
from pipeline.evaluation.as_method import RecognizerMethods
from pipeline.evaluation.protocols import Task
from pipeline.heads.support import Names
from pipeline.knowledge.results import Group
from pipeline.knowledge.state import Knowledge
from pipeline.knowledge.words import Vocabulary
from pipeline.model.cache import EmbeddingCache
from pipeline.model.files import open_model, with_head
from pipeline.model.network import Model
from pipeline.model.text import check_reads_words, embed_words

METRICS = [f"{method} {metric}" for method in ("predict", "discover") for metric in ("known_accuracy", "auroc")]
VERDICTS = ["discover found", "discover false_alarms"]
GROUP = 8  # Images.


@dataclass(frozen=True)
class WithNames(RecognizerMethods):
    kinds: np.ndarray  # Each row's class in the sample.
    vectors: Tensor  # Of those classes' names.
    with_images: bool

    def taught(self, task: Task) -> Knowledge:
        kinds = dict(zip(map(str, task.support_labels.tolist()), self.kinds[task.support], strict=True))
        known = super().taught(task) if self.with_images else Knowledge(self.model)
        named = known.with_classes(known.classes.with_words({label: label for label in kinds}))
        return named.with_vectors(list(kinds), self.vectors[list(kinds.values())])


def _rows(model: Model, sample: Sample, vectors: Tensor, draws: int) -> dict[int, list[float]]:
    """By the number of images a class: the figures with names, and their gains."""
    rows = {}
    for shots in (0, 1, 5):
        tasks = sample.inboxes(draws, shots or 1)
        named = figures(WithNames(model, sample.features, sample.classes.labels(), vectors, shots > 0), tasks)
        rows[shots] = [named[column].mean for column in METRICS + VERDICTS]
        if shots:
            plain = figures(RecognizerMethods(model, sample.features), tasks)
            rows[shots] += [named[column].mean - plain[column].mean for column in METRICS + VERDICTS]
    return rows


def _suggestions(model: Model, sample: Sample, vectors: dict[str, Tensor]) -> list[float]:
    """The shares of the classes that get names, and their own among them; and that get names if the vocabulary has
    none of their domain's."""
    found = []
    for names in (list(vectors), [name for name in vectors if name not in sample.classes.names]):
        words = Vocabulary(
            model, names, Names(torch.stack([vectors[name] for name in names]), check_reads_words(model))
        )
        groups = [Group(None, list(range(start, start + GROUP)), None, 1) for start in sample.classes.starts]
        found.append([group.names for group in words.named(groups, sample.features.numpy())])
    right = [name in names for name, names in zip(sample.classes.names, found[0], strict=True)]
    return [float(np.mean(own)) for own in (list(map(bool, found[0])), right, list(map(bool, found[1])))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("samples", type=Path)
    parser.add_argument("heads", nargs="+", metavar="HEAD=DOMAIN,...")
    parser.add_argument("--draws", type=int, default=20)
    given = parser.parse_args()
    heads = {domain: head for head, _, own in (one.partition("=") for one in given.heads) for domain in own.split(",")}
    model = open_model("best").requires_grad_(False)
    samples = {domain: Sample.of(given.samples / f"{domain}.parquet", model) for domain in heads}
    names = sorted({name for sample in samples.values() for name in sample.classes.names})
    vectors = embed_words(model, names, EmbeddingCache.usual())
    found = {}
    for domain, sample in samples.items():
        own = vectors[list(map(names.index, sample.classes.names))]
        found[domain] = _rows(with_head(model, heads[domain]), sample, own, given.draws)
    for shots in (0, 1, 5):
        rows = [[domain, *(f"{value:.3f}" for value in own[shots])] for domain, own in found.items()]
        table([f"{shots} images a class", *METRICS, *VERDICTS, *(["gains", *[""] * 5] if shots else [])], rows)
    by_name = dict(zip(names, vectors, strict=True))
    rows = [[domain, *(f"{x:.2f}" for x in _suggestions(model, own, by_name))] for domain, own in samples.items()]
    table([f"{len(names)} words", "get names", "their own among them", "get names from other domains alone"], rows)


if __name__ == "__main__":
    main()
