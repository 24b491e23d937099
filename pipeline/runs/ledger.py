"""The record of a search's trials, from which a killed search resumes."""

from typing import Any

from pipeline.console import say, warn
from pipeline.locations import Location
from pipeline.model.network import HeadName, named
from pipeline.runs import tracking
from pipeline.schema import Stored, parse_stored
from pipeline.tuning.space import Judge, Trial


class _Record(Stored):
    trials: list[Trial]


class Ledger:
    """A trial is written here before it becomes an MLflow child run, so resuming can make the two agree."""

    def __init__(self, file: Location, tracker: tracking.Run, total: int, head: HeadName) -> None:
        self.file = file
        self.head = head
        self.tracker = tracker
        self.total = total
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
        params = named(self.head, trial.values)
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
