"""Runs a search's trials, and confirms its winner on fresh tasks."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.console import say, table
from pipeline.distributed.search import search
from pipeline.errors import PcocError
from pipeline.evaluation.metrics import Estimate
from pipeline.evaluation.scorecard import Scorecard
from pipeline.heads.fitting import Values
from pipeline.jobs.settings import TuneCrp
from pipeline.jobs.verdict import announce
from pipeline.locations import Location
from pipeline.model.network import HeadName, Model, named
from pipeline.reports.plots import plot_search
from pipeline.runs.folders import Running
from pipeline.runs.ledger import Ledger
from pipeline.tuning.space import Judge, Space, Trial, TrialFunction

FRESH = 1_000_003  # Added to the seed, for the tasks that confirm a winner.


def _plot(trials: list[Trial], space: Space, judge: Judge, job: Running) -> None:
    ended = [trial for trial in trials if trial.metrics]
    names = ["beta" if name == "strength" else name for name in space.ranges]
    plot_search(
        {name: np.array([trial.values[name] for trial in ended]) for name in names},
        judge.objective,
        np.array([trial.metrics[judge.objective] for trial in ended]),
        np.array([judge.allows(trial.metrics) for trial in ended]),
        judge.winner([trial.metrics for trial in ended]),
        job.out / "search.png",
    )


class Kept(NamedTuple):
    model: Model
    standing: Scorecard
    changed: bool


@dataclass(frozen=True)
class Search:
    head: HeadName
    space: Space
    current: Values
    standing: Values  # The metrics of the current values.
    trials: int
    function: Callable[[], TrialFunction]  # These two take long, and a finished search needs neither.
    guesses: Callable[[], list[Values]]
    rungs: int = 1


def best_trial(config: TuneCrp, plan: Search, job: Running) -> Trial:
    """The best trial on the search's own tasks."""
    if not plan.space.ranges:
        raise PcocError("Every value is pinned, so there is nothing to search. Give one a range.")
    total = config.trials or plan.trials
    ranges = {name: f"{ends.low:.3g} to {ends.high:.3g}" for name, ends in plan.space.ranges.items()}
    searched = {f"search_{name}": value for name, value in named(plan.head, ranges | plan.space.fixed).items()}
    job.tracker.log_params({"trials": total, **searched})
    judge = Judge.against(plan.standing, config)
    ledger = Ledger(job.folder / "trials.json", job.tracker, total, plan.head)
    if not ledger.trials:
        ledger.add(
            Trial(point={}, values=plan.current, history=[(0, plan.standing)], metrics=plan.standing), None, judge
        )
    if len(ledger.trials) < total:
        search(
            plan.function(),
            plan.space,
            judge,
            count=total - len(ledger.trials),
            earlier=list(ledger.trials),
            first=[*plan.guesses(), plan.space.nearest(plan.current)][len(ledger.trials) - 1 :],
            seed=config.seed,
            rungs=plan.rungs,
            parallel=config.parallel,
            device=config.device if plan.rungs > 1 else "cpu",
            folder=job.folder / "trials",
            on_trial=lambda trial, error: ledger.add(trial, error, judge),
        )
    _plot(ledger.trials, plan.space, judge, job)
    return ledger.trials[judge.winner([trial.metrics for trial in ledger.trials])]


def confirmed(config: TuneCrp, values: list[Values], found: list[dict[str, Estimate]], job: Running) -> bool:
    """Whether the winner also beats the old values on fresh tasks. Shows and records both."""
    before, after = ({name: one.mean for name, one in estimates.items()} for estimates in found)
    better = bool(Judge.against(before, config).winner([before, after]))
    changes = {name: (found[1][name] - found[0][name]).summary() for name in before if name in after}
    shown = {name: f"{change['mean']:+.4f} ± {change['ci95']:.4f}" for name, change in changes.items()}
    say("")
    table(["value", "before", "best trial"], [[name, *(f"{own[name]:.4g}" for own in values)] for name in values[0]])
    both = ", as a mean of predict and discover" if config.on_inboxes else ""
    say(f"\nOn fresh validation tasks{both}, with 95% intervals over the tasks:")
    rows = [[name, f"{before[name]:.4f}", f"{after[name]:.4f}", shown[name]] for name in shown]
    table(["metric", "before", "best trial", "change"], rows)
    if better:
        change = changes[config.objective]
        unclear = abs(change["mean"]) <= change["ci95"]
        doubt = ", which may be chance" if unclear else ""
        said = f"The best trial is confirmed and kept: {config.objective} {shown[config.objective]}{doubt}."
    else:
        unclear = True
        said = "No trial was confirmed as better, so the old values stay."
    announce(said, ["the old values"] if unclear else [], job.tracker)
    summary = {"before": before, "best_trial": after, "kept": better, "values": values[better]}
    Location.of(job.out / "search.json").write(json.dumps(summary, indent=1).encode())
    for stage, metrics in {"before": before, "after": after}.items():
        job.tracker.log(0, {f"{stage}_{name}": value for name, value in metrics.items()})
    job.tracker.tag("pcoc.confirmed", "yes" if better else "no")
    return better
