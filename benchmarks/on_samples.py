"""Scores what users are served on inboxes of the samples that `benchmarks.samples` wrote."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from pipeline.evaluation.as_method import RecognizerMethods
from pipeline.evaluation.inbox_protocols import sample_inboxes
from pipeline.evaluation.metrics import Estimate, estimate
from pipeline.evaluation.protocols import PROTOCOLS, TaskSet
from pipeline.jobs.domains import open_domains
from pipeline.jobs.settings import Evaluate
from pipeline.model.network import Model
from pipeline.store.store import ClassRows

METRICS = ("known_accuracy", "auroc", "found", "false_alarms")
Figures = dict[str, Estimate]  # By method and metric, as in "discover auroc".


@dataclass(frozen=True)
class Sample:
    classes: ClassRows
    features: Tensor

    @classmethod
    def of(cls, file: Path, model: Model) -> "Sample":
        config = Evaluate(no_ray=True)
        (source,) = open_domains([str(file)], config, 10**6, no_ray=True)
        images = source.embedded(model, config)
        return cls(images.classes, images.cached_features())

    def inboxes(self, draws: int, shots: int = 5, protocol: str = "inbox") -> TaskSet:
        usual = PROTOCOLS[protocol]
        wanted = replace(usual, tasks=draws, shape=replace(usual.shape, min_shot=shots, max_shot=shots))
        return sample_inboxes(wanted, self.classes, "test", 0, None)[0]


def figures(served: RecognizerMethods, tasks: TaskSet) -> Figures:
    batch = tasks.whole(served.features, values=2**40)
    with torch.no_grad():
        methods = {"predict": served.recognizer(batch), "discover": served.discover(batch)}
    found = {method: estimate(outcomes, METRICS, auroc_by_task=True) for method, outcomes in methods.items()}
    return {f"{method} {metric}": value for method, own in found.items() for metric, value in own.items()}
