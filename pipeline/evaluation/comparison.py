"""Runs every method on one protocol's tasks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pipeline.evaluation.methods import (
    Method,
    Thresholded,
    cosine,
    head_outcomes,
    position_only,
    similarities,
)
from pipeline.evaluation.metrics import METRICS, NOVELTY, Estimate, estimate
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import Batch, TaskSet
from pipeline.heads.statistics import Classes
from pipeline.model.finetune import finetuned_output
from pipeline.model.network import Model
from pipeline.model.settings import FinetuneSettings

# These have no fitted probabilities, so they are judged on what they do have.
_RANKING_ONLY = {
    "position_only": tuple(NOVELTY),
    "protonet": ("known_accuracy", *NOVELTY),
    "ncm_cosine_finetuned": ("known_accuracy", *NOVELTY),
}


@dataclass(frozen=True)
class Embedded:
    tasks: TaskSet
    features: Tensor


def _run(methods: dict[str, Method], batches: Iterator[Batch]) -> dict[str, Outcomes]:
    found = [[method(batch) for method in methods.values()] for batch in batches]
    return {name: Outcomes.join(list(parts)) for name, parts in zip(methods, zip(*found, strict=True), strict=True)}


def _finetuned(model: Model, test: Embedded, settings: FinetuneSettings) -> Iterator[Batch]:
    classes = test.tasks.classes
    for i in range(len(test.tasks)):
        task = test.tasks[i : i + 1]
        real = task.support_labels >= 0
        output = finetuned_output(model, test.features[task.support[real]], task.support_labels[real], settings)
        support, query = (model.project(test.features[rows], output) for rows in (task.support, task.query))
        yield task.to_batch(support, query, None, classes)


@torch.no_grad()
def compare(
    model: Model,
    test: Embedded,
    validation: Embedded,
    measured_base: Classes | None,
    settings: FinetuneSettings,
) -> dict[str, Outcomes]:
    """The model's own method comes first. The others' temperatures and thresholds are fitted on `validation`.

    On the incremental protocols, `ipcoc` starts from its learned means and the rest from `measured_base`.
    """
    protocol, z, head = test.tasks.protocol, model.project(test.features), partial(head_outcomes, model.head)
    found: dict[str, Outcomes] = {}
    if protocol.base and model.config.setting == "incremental":
        found |= _run({"ipcoc": head}, test.tasks.batches(z, model.base()))
    fitting = validation.tasks.whole(model.project(validation.features), measured_base, values=2**20)
    baselines = {
        name: Thresholded(similarity) if name in _RANKING_ONLY else Thresholded.fit(similarity, fitting)
        for name, similarity in similarities(model.head, fitting).items()
    }
    found |= _run({"lpcoc": head, **baselines}, test.tasks.batches(z, measured_base))
    if settings.finetune and test.tasks.support.numel():
        found |= _run(
            {"lpcoc_finetuned": head, "ncm_cosine_finetuned": Thresholded(cosine)},
            _finetuned(model, test, settings),
        )
    if protocol.online:
        found["position_only"] = position_only(found["lpcoc"])
    return found


def estimates(methods: dict[str, Outcomes], auroc_by_task: bool) -> dict[str, dict[str, Estimate]]:
    return {name: estimate(found, _RANKING_ONLY.get(name, METRICS), auroc_by_task) for name, found in methods.items()}


def calibrated(methods: dict[str, Outcomes]) -> dict[str, Outcomes]:
    return {name: found for name, found in methods.items() if name not in _RANKING_ONLY}
