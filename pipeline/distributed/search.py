"""A search on Ray Tune, with Optuna's sampler, reused actors and, for training trials, ASHA."""

import logging
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from pipeline.distributed.resources import usable_resources
from pipeline.heads.fitting import Values
from pipeline.locations import Location
from pipeline.tuning.sampler import distributions, sampler
from pipeline.tuning.space import Judge, Space, Trial, TrialFunction

FAILED_COST = 1e9
MAX_AT_ONCE = 8  # The sampler learns little from trials that have not ended.


def _trainable(point: Values, function: TrialFunction, space: Space, judge: Judge, folder: Location) -> None:
    checkpoint = folder / f"{tune.get_context().get_trial_id()}.safetensors"
    history: list[tuple[int, Values]] = []

    def report(step: int, metrics: Values) -> None:
        history.append((step, metrics))
        cost = min(FAILED_COST, *(judge.cost(found) for _, found in history))
        tune.report({"cost": cost, "history": list(history), "checkpoint": checkpoint.uri})

    try:
        function(space.values(point), checkpoint, report)
    except Exception as error:  # Reported as a result, so that the actor can be used again.
        tune.report({"cost": FAILED_COST, "history": [], "error": str(error)})


@dataclass(eq=False)
class _Recorder(tune.Callback):
    space: Space
    judge: Judge
    trains: bool
    on_trial: Callable[[Trial, str | None], None]

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore of its own, which we do not use.

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        result = trial.last_result
        history = result.get("history", [])
        found = Trial(
            point=trial.config,
            values=self.space.values(trial.config),
            history=history,
            metrics=min((metrics for _, metrics in history), key=self.judge.cost, default={}),
            checkpoint=result.get("checkpoint") if self.trains else None,
        )
        self.on_trial(found, result.get("error"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.on_trial(Trial(point=trial.config, values=self.space.values(trial.config)), "its process died")


def search(
    function: TrialFunction,
    space: Space,
    judge: Judge,
    *,
    count: int,
    earlier: list[Trial],
    first: list[Values],
    seed: int,
    rungs: int,
    device: str,
    folder: Location,
    on_trial: Callable[[Trial, str | None], None],
    parallel: int | None = None,
) -> None:
    """Runs `count` trials, the points `first` before any others. Each reports `rungs` times unless it is stopped."""
    os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
    os.environ.setdefault("RAY_AIR_NEW_OUTPUT", "0")  # The newer output prints even at verbose=0.
    os.environ.setdefault("TUNE_DISABLE_SIGINT_HANDLER", "1")
    os.environ.setdefault("RAY_CHDIR_TO_TRIAL_DIR", "0")
    os.environ.setdefault("TUNE_GLOBAL_CHECKPOINT_S", "86400")  # The caller's record of trials is what resumes.
    resources = usable_resources(device)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    gpu = resources["GPU"] > 0
    at_once = max(1, min(parallel or MAX_AT_ONCE, int(resources["GPU" if gpu else "CPU"])))

    own = sampler(seed + len(earlier))
    searcher = OptunaSearch(distributions(space), "cost", "min", points_to_evaluate=first[:count], sampler=own)
    for trial in earlier:
        if trial.point and math.isfinite(cost := judge.cost(trial.metrics)):
            searcher.add_evaluated_point(trial.point, cost)

    # `with_parameters` puts the function, and so the task statistics, in the object store once.
    trainable = tune.with_parameters(_trainable, function=function, space=space, judge=judge, folder=folder)
    tune.Tuner(
        tune.with_resources(trainable, {"cpu": 1, "gpu": int(gpu)}),
        tune_config=tune.TuneConfig(
            metric="cost",
            mode="min",
            search_alg=searcher,
            scheduler=ASHAScheduler(max_t=rungs + 1, grace_period=2, reduction_factor=2) if rungs > 1 else None,
            num_samples=count,
            max_concurrent_trials=at_once,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune", storage_path=folder.uri, verbose=0, callbacks=[_Recorder(space, judge, rungs > 1, on_trial)]
        ),
    ).fit()
