"""What one trial of a search does, and the record of trials that a killed search resumes from."""

from dataclasses import dataclass, replace
from typing import Any

from pipeline import tracking
from pipeline.console import say, warn
from pipeline.data.settings import AugmentSettings, TaskSettings
from pipeline.distributed.search import Report
from pipeline.evaluation.methods import head_outcomes
from pipeline.evaluation.metrics import METRICS, measure
from pipeline.evaluation.protocols import Batch
from pipeline.evaluation.search import Judge, Trial, Values
from pipeline.model.compute import Compute
from pipeline.model.head import PosteriorHead
from pipeline.schema import Stored, parse_stored
from pipeline.storage import Location
from pipeline.training.checkpoint import History
from pipeline.training.loop import train
from pipeline.training.plan import Plan
from pipeline.training.settings import ObjectiveSettings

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


class _Record(Stored):
    trials: list[Trial]


class Ledger:
    """A trial is written here before it becomes an MLflow child run, so resuming can make the two agree."""

    def __init__(self, file: Location, tracker: tracking.Run, total: int) -> None:
        self.file, self.tracker, self.total = file, tracker, total
        self.trials = parse_stored(_Record, file.read(), file).trials if file.exists() else []
        children = tracker.children()
        for number in range(len(self.trials)):
            child: Any = children.get(_name(number))
            if child and child.status == "RUNNING":
                tracker.drop_child(child.run_id)
            if not child or child.status == "RUNNING":
                self._log(number)

    def _log(self, number: int) -> None:
        trial = self.trials[number]
        # MLflow compares runs by a metric's last value, which should be the trial's best.
        again = [(trial.history[-1][0] + 1, trial.metrics)] if len(trial.history) > 1 else []
        params = {name: f"{value:.6g}" for name, value in trial.values.items()}
        self.tracker.log_child(_name(number), params, trial.history + again, "FINISHED" if trial.metrics else "FAILED")

    def add(self, trial: Trial, error: str | None, judge: Judge) -> None:
        if judge.objective not in trial.metrics:
            warn(f"Trial {len(self.trials)} failed: {error or f'its {judge.objective} is not finite'}")
            trial = trial.model_copy(update={"metrics": {}})
        self.trials.append(trial)
        self.file.write(_Record(trials=self.trials).model_dump_json().encode())
        self._log(len(self.trials) - 1)
        best = self.trials[judge.winner([t.metrics for t in self.trials])].metrics[judge.objective]
        self.tracker.log(len(self.trials) - 1, {f"best_{judge.objective}": best})
        if len(self.trials) % max(1, self.total // 10) == 0:
            say(f"trial {len(self.trials):>{len(str(self.total))}}/{self.total}  best {judge.objective} {best:.4f}")


def _name(number: int) -> str:
    return f"trial-{number:03}"
