"""What one trial of a search does."""

from dataclasses import dataclass, replace

from pipeline.data.settings import AugmentSettings, TaskSettings
from pipeline.evaluation.methods import head_outcomes
from pipeline.evaluation.metrics import METRICS, measure
from pipeline.evaluation.protocols import Batch
from pipeline.heads.posterior import PosteriorHead
from pipeline.model.compute import Compute
from pipeline.storage import Location
from pipeline.training.checkpoint import History
from pipeline.training.loop import train
from pipeline.training.plan import Plan
from pipeline.training.settings import ObjectiveSettings
from pipeline.tuning.space import Report, Values

# Retraining takes these from the run that made the model.
INHERITED = {*AugmentSettings.model_fields, *TaskSettings.model_fields, *ObjectiveSettings.model_fields}
INHERITED |= {"chunk_size", "frozen", "frozen_images", "fit_images"}


@dataclass(frozen=True)
class Rescore:
    batch: Batch
    metrics: tuple[str, ...]

    def __call__(self, values: Values, checkpoint: Location, report: Report) -> None:
        report(0, measure(head_outcomes(PosteriorHead(**values), self.batch), self.metrics))


@dataclass(frozen=True)
class Retrain:
    """Trains inside the trial's own process, so no trial waits for resources that another holds."""

    plan: Plan

    def __call__(self, values: Values, checkpoint: Location, report: Report) -> None:
        def relay(history: History, last: int) -> None:
            for step, metrics in history:
                if "val_score" in metrics:
                    report(step, {name: metrics[f"val_{name}"] for name in METRICS if f"val_{name}" in metrics})

        plan = replace(self.plan, start=replace(self.plan.start, given=values), checkpoint=checkpoint)
        train(plan, Compute.start(plan.compute), relay)
