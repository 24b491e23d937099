"""What one trial of a search does."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pipeline.episodes.settings import AugmentSettings, TaskSettings
from pipeline.evaluation.metrics import METRICS
from pipeline.evaluation.protocols import Batch
from pipeline.evaluation.validation.tasks import head_metrics
from pipeline.heads.fitting import Values, fit_head
from pipeline.heads.posterior import PosteriorHead
from pipeline.locations import Location
from pipeline.model.compute import Compute
from pipeline.training.checkpoint import History
from pipeline.training.loop import train
from pipeline.training.plan import Plan
from pipeline.training.settings import ObjectiveSettings
from pipeline.tuning.space import Report, Space

# Retraining takes these from the run that made the model.
INHERITED = {*AugmentSettings.model_fields, *TaskSettings.model_fields, *ObjectiveSettings.model_fields}
INHERITED |= {"chunk_size", "frozen", "frozen_images", "fit_images", "train_blocks", "batch_size", "views"}


@dataclass(frozen=True)
class Rescore:
    batches: Iterable[Batch]
    metrics: tuple[str, ...]

    def __call__(self, values: Values, checkpoint: Location, report: Report) -> None:
        report(0, head_metrics(PosteriorHead(**values), self.batches, self.metrics))


@dataclass(frozen=True)
class Retrain:
    """Trains inside the trial's own process, so no trial waits for resources that another holds."""

    plan: Plan

    def __call__(self, values: Values, checkpoint: Location, report: Report) -> None:
        def relay(history: History, last: int) -> None:
            for step, metrics in history:
                if "val_score" in metrics:
                    report(step, {name: metrics[f"val_{name}"] for name in METRICS if f"val_{name}" in metrics})

        assert self.plan.start
        plan = replace(self.plan, start=replace(self.plan.start, given=values), checkpoint=checkpoint)
        train(plan, Compute.start(plan.compute), relay)


def first_guess(space: Space, current: Values, batch: Batch) -> Values:
    """The point of the space that a gradient fit of the NLL finds."""
    head = PosteriorHead(**{**current, **space.values(space.nearest(current))})
    free = {name: (ends.low, ends.high) for name, ends in space.ranges.items() if name != "beta"}
    fit_head(head, batch.evidence, batch.targets, free, free)
    return space.nearest(head.values())
