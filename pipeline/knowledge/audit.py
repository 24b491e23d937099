"""Finds taught images that look mislabelled, and classes that look the same."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import torch

from pipeline.heads.calibration import folds
from pipeline.heads.constants import CONFUSED, SUSPECT_ODDS
from pipeline.knowledge.examples import Example
from pipeline.knowledge.state import Knowledge


@dataclass(frozen=True)
class Suspect:
    example: Example
    looks_like: str
    probability: float


@dataclass(frozen=True)
class Audit:
    suspects: list[Suspect]
    """The surest first."""
    alike: list[tuple[str, str, float]]
    """Two classes, and how often their images pass for each other. At 0.5 they cannot be told apart."""


@torch.no_grad()
def audit(knowledge: Knowledge) -> Audit:
    """Each image is judged by a classifier that has not seen it. The only image of a class cannot be."""
    labels = knowledge.labels
    if len(labels) < 2 or not len(knowledge.examples):
        return Audit([], [])
    sample, support = knowledge.as_tensors.sample(len(knowledge.examples))
    examples = list(sample)
    suspects = []
    judged = Counter[str]()
    passed: dict[tuple[str, str], float] = defaultdict(float)
    for kept, out in folds(replace(support, unseen=None)):
        shares = knowledge.as_tensors.scores(support[kept], support.z[out])[0].exp()
        own = support.labels[out, None]
        p_own = shares.gather(1, own)[:, 0]
        p_rival, rival = shares.scatter(1, own, -1).max(1)
        for row, mine, p, k in zip(out.tolist(), p_own.tolist(), p_rival.tolist(), rival.tolist(), strict=True):
            example = examples[row]
            judged[example.label] += 1
            passed[example.label, labels[k]] += p
            if p > max(0.5, SUSPECT_ODDS * mine):
                suspects.append(Suspect(example, labels[k], p))
    pairs = [(a, b) for a, b in passed if a < b and (b, a) in passed]
    confusion = [(a, b, (passed[a, b] / judged[a] + passed[b, a] / judged[b]) / 2) for a, b in pairs]
    return Audit(
        sorted(suspects, key=lambda suspect: -suspect.probability),
        sorted((pair for pair in confusion if pair[2] >= CONFUSED), key=lambda pair: -pair[2]),
    )
