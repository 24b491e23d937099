"""The search for the values with which `discover` groups an inbox."""

from dataclasses import dataclass, replace

from torch import Tensor, nn

from pipeline.evaluation.metrics import measure
from pipeline.evaluation.protocols import Batch, TaskSet
from pipeline.evaluation.served import Served, sorted_outcomes
from pipeline.heads.clustering import USUAL_DIMENSIONS, Grouping
from pipeline.model.network import Model
from pipeline.recognition.discovery import Inbox
from pipeline.storage import Location
from pipeline.tuning.settings import SearchSettings
from pipeline.tuning.space import Range, Report, Space, Values

WATCHED = ("grouped", "known_accuracy", "auroc", "false_alarms", "found", "novel_ece")


def current_values(model: Model) -> Values:
    grouping = model.config.grouping
    return {**grouping.model_dump(), "temperature": grouping.temperature or model.config.dim / USUAL_DIMENSIONS}


def grouping_space(settings: SearchSettings, model: Model) -> Space:
    dim = model.config.dim
    usual = {
        "alpha": Range(0, 0.9),
        "strength": Range(0.1, 20, log=True),
        "noise_var": Range(0.15, 0.8),
        "temperature": Range(dim / 32, dim / 3, log=True),
        "reach": Range(1, 4, log=True),
    }
    return Space.within(usual, settings, current_values(model))


@dataclass(frozen=True)
class Regroup:
    """The inboxes' metrics and neighbours are found once. A trial only merges and judges."""

    batch: Batch
    inboxes: list[Inbox]
    metrics: tuple[str, ...]

    @classmethod
    def of(cls, model: Model, tasks: TaskSet, features: Tensor, objective: str) -> "Regroup":
        light = Model(model.config, nn.Identity()).requires_grad_(False)  # Trials need no backbone.
        light.load_state_dict(model.state_dict(), strict=False)
        batch = tasks.whole(light.project(features), values=2**40)
        inboxes = [Served(light, features).inbox(task) for task in batch.each()]
        return cls(replace(batch, z=None), inboxes, tuple(dict.fromkeys((objective, *WATCHED))))

    def measure(self, values: Values) -> Values:
        found = [inbox.sort(Grouping(**values)) for inbox in self.inboxes]
        return measure(sorted_outcomes(self.batch, found), self.metrics, auroc_by_task=True)

    def __call__(self, values: Values, checkpoint: Location, report: Report) -> None:
        report(0, self.measure(values))
