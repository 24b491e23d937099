"""Finds taught images that look mislabelled, and classes that look the same."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import torch

from pipeline.recognition.examples import Example
from pipeline.recognition.knowledge import Knowledge

SUSPECT_ODDS = 10  # How much more probable than its own another class must be.
CONFUSED = 0.3  # The mean probability that two classes' images give to the other class.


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
    head = knowledge.with_settings(calibrate_on="taught").calibrated().classifier.head
    sample, taught = knowledge.sample(len(knowledge.examples))
    examples, suspects, judged = list(sample), [], Counter[str]()
    passed: dict[tuple[str, str], float] = defaultdict(float)
    for cases in taught.known_cases(limit=len(examples)):
        rows = iter(cases.rows.tolist())
        for evidence, own in cases.evidence():
            shares = head.log_likelihood(evidence)[0].softmax(1)
            p_own, rival = shares.gather(1, own[:, None])[:, 0], shares.scatter(1, own[:, None], -1).max(1)
            for mine, p, k in zip(p_own.tolist(), rival.values.tolist(), rival.indices.tolist(), strict=True):
                example = examples[next(rows)]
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
