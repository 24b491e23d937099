"""Runs every method on one protocol's tasks."""

from collections.abc import Callable, Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pipeline.evaluation.as_method import RecognizerMethods
from pipeline.evaluation.baselines import FlagThenCluster, fit_logistic_regression, nearest_neighbour, taught_cosine
from pipeline.evaluation.benchmark.own import OwnMethod
from pipeline.evaluation.methods import Method, Thresholded, cosine, head_outcomes, position_only, similarities
from pipeline.evaluation.metrics import METRICS, NOVELTY, Estimate, estimate
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import Batch, Protocol, TaskSet
from pipeline.heads.fitting import fit_head
from pipeline.heads.statistics import Classes
from pipeline.model.finetune import finetuned_output
from pipeline.model.network import Model
from pipeline.model.output import fit_output
from pipeline.model.settings import FinetuneSettings

FIT_TASKS = 40  # For the baselines that are fitted anew on each task, and so are slow.
# These have no fitted probabilities, so they are judged on what they do have.
_RANKING_ONLY = {
    "position_only": tuple(NOVELTY),
    "protonet": ("known_accuracy", *NOVELTY),
    "ncm_cosine_finetuned": ("known_accuracy", *NOVELTY),
}


@dataclass(frozen=True)
class EmbeddedTasks:
    tasks: TaskSet
    features: Tensor


def _run(methods: dict[str, Method], batches: Iterable[Batch]) -> dict[str, Outcomes]:
    found = [[method(batch) for method in methods.values()] for batch in batches]
    return {name: Outcomes.join(list(parts)) for name, parts in zip(methods, zip(*found, strict=True), strict=True)}


def _finetuned(model: Model, test: EmbeddedTasks, settings: FinetuneSettings) -> Iterator[Batch]:
    classes = test.tasks.classes
    for i in range(len(test.tasks)):
        task = test.tasks[i : i + 1]
        real = task.support_labels >= 0
        output = finetuned_output(model, test.features[task.support[real]], task.support_labels[real], settings)
        support, query = (model.project(test.features[rows], output) for rows in (task.support, task.query))
        yield task.to_batch(support, query, None, classes)


def fitted_on(model: Model, validation: EmbeddedTasks) -> Model:
    """A bare backbone, centred and with its head fitted on validation classes as the baselines are."""
    model = deepcopy(model)
    fit_output(model.output, validation.features, torch.zeros(len(validation.features), dtype=torch.long), whiten=False)
    batch = validation.tasks.whole(model.project(validation.features), values=2**19)
    fit_head(
        model.head,
        batch.evidence,
        batch.targets,
        ("noise_var", "prior_var", "strength", "temperature", "count_exponent"),
    )
    return model


def method_makers(
    served: RecognizerMethods, model: Model, protocol: Protocol, fitting: Batch, few: Batch
) -> dict[str, Callable[[], Method]]:
    """All methods that suit the protocol, its lead first. Making one fits it on `fitting`, or if slow on `few`."""
    makers: dict[str, Callable[[], Method]] = {"lpcoc": lambda: partial(head_outcomes, model.head)}
    if protocol.teaches:
        makers["recognizer"] = lambda: served.recognizer
    if protocol.inbox:
        makers = {
            "recognizer": makers["recognizer"],
            "recognizer_plain": lambda: served.recognizer_plain,
            "recognizer_unlabelled": lambda: served.recognizer_unlabelled,
            "discover": lambda: served.discover,
            **makers,
        }
    for name, similarity in similarities(model.head, fitting).items():
        makers[name] = (
            partial(Thresholded, similarity) if name in _RANKING_ONLY else partial(Thresholded.fit, similarity, fitting)
        )
    if protocol.teaches:
        makers["taught_cosine"] = partial(Thresholded.fit, taught_cosine, few)
        makers["nearest_neighbour"] = partial(Thresholded.fit, nearest_neighbour, few)
        makers["logistic_regression"] = partial(fit_logistic_regression, few)
    if protocol.inbox:
        for kind in ("hdbscan", "average_linkage"):
            makers[f"cosine_{kind}"] = lambda kind=kind: FlagThenCluster.fit(makers["ncm_cosine"](), kind, few)  # type: ignore[misc]
    return makers


@torch.no_grad()
def compare(
    served: Model,
    model: Model,
    test: EmbeddedTasks,
    validation: EmbeddedTasks,
    measured_base: Classes | None,
    settings: FinetuneSettings,
    only: Collection[str] = (),
) -> dict[str, Outcomes]:
    """The lead method comes first. It and `ncm_cosine` run even if `only` names others.

    The recogniser starts from `served`, and the other methods from `model`. On the incremental protocols, `ipcoc`
    starts from the model's own means and the rest from `measured_base`.
    """
    protocol = test.tasks.protocol
    z = model.project(test.features)
    head = partial(head_outcomes, model.head)
    found: dict[str, Outcomes] = {}
    if protocol.base and model.config.setting == "incremental":
        found |= _run({"ipcoc": head}, test.tasks.batches(z, model.base()))
    val_z = model.project(validation.features)
    fitting, few = (
        tasks.whole(val_z, measured_base, 2**20) for tasks in (validation.tasks, validation.tasks[:FIT_TASKS])
    )
    makers = method_makers(RecognizerMethods(served, test.features), model, protocol, fitting, few)
    wanted = {next(iter(makers)), "ncm_cosine", *(only or makers)}
    makers |= {name: partial(OwnMethod, name) for name in only if ":" in name and protocol.teaches}
    found |= _run(
        {name: make() for name, make in makers.items() if name in wanted}, test.tasks.batches(z, measured_base)
    )
    if settings.finetune and test.tasks.support.numel():
        found |= _run(
            {"lpcoc_finetuned": head, "ncm_cosine_finetuned": Thresholded(cosine)}, _finetuned(model, test, settings)
        )
    if protocol.online:
        found["position_only"] = position_only(found["lpcoc"])
    return found


def _metrics(method: str) -> tuple[str, ...]:
    return ("known_accuracy", *NOVELTY) if ":" in method else _RANKING_ONLY.get(method, METRICS)


def estimates(methods: dict[str, Outcomes], auroc_by_task: bool) -> dict[str, dict[str, Estimate]]:
    return {name: estimate(found, _metrics(name), auroc_by_task) for name, found in methods.items()}


def calibrated(methods: dict[str, Outcomes]) -> dict[str, Outcomes]:
    return {name: found for name, found in methods.items() if _metrics(name) == METRICS}
