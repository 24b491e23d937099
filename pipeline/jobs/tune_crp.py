"""Searches the head's values on validation classes, and writes the tuned model."""

import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pipeline.console import say, table
from pipeline.distributed.search import search
from pipeline.errors import PcocError
from pipeline.evaluation.benchmark.images import Images
from pipeline.evaluation.metrics import METRICS
from pipeline.evaluation.protocols import PROTOCOLS, fitted
from pipeline.evaluation.scorecard import Scorecard, gain
from pipeline.evaluation.validation.inboxes import ValidationInboxes, joined
from pipeline.evaluation.validation.tasks import Labelled, Validation, embed, head_metrics, known_score_quantiles
from pipeline.heads.fitting import Values, measured_variances
from pipeline.jobs import meta_train, verdict
from pipeline.jobs.domains import DomainSource, open_domains
from pipeline.jobs.embedding import store_features
from pipeline.jobs.inputs import open_data
from pipeline.jobs.settings import MetaTrain, TuneCrp
from pipeline.jobs.training import MODEL_FILES, best_model
from pipeline.locations import Location
from pipeline.model.files import fingerprints, requirements, save_model, with_head
from pipeline.model.network import Model, Origin
from pipeline.model.settings import ComputeSettings
from pipeline.options import read_preset, validate
from pipeline.reports.plots import plot_search
from pipeline.runs import tracking
from pipeline.runs.folders import Running, earlier_model, job_run
from pipeline.runs.ledger import Ledger
from pipeline.runs.models import find_model, model_data
from pipeline.runs.settings import storage_root
from pipeline.store.pixels import Pixels
from pipeline.store.store import Store
from pipeline.training.planning import check_task, meta_training_plan
from pipeline.training.settings import DOMAIN_IMAGES
from pipeline.training.setup import Setup, held_out_images, settle_on
from pipeline.tuning.inbox_trials import Reanswer, served_space
from pipeline.tuning.space import Judge, Space, Trial, TrialFunction
from pipeline.tuning.trials import INHERITED, Rescore, Retrain, first_guess

RUNGS = 4  # Validations in a retraining trial, after the one at its start.


def _model(config: TuneCrp) -> Model:
    if config.model is None and tracking.run_with_model(None) is None:
        say("There is no finished model yet, so the default one is trained first.")
        preset = read_preset("glyphs", "meta-train", {}) if config.data in (None, "glyphs") else {}
        meta_train.run(validate(MetaTrain, {**preset, "data": config.data or "glyphs", "storage": config.storage}))
    return with_head(find_model(config.model or earlier_model(config), config), config.head)


def _validation(config: TuneCrp, model: Model, store: Store) -> Validation:
    _, classes, _ = fitted(PROTOCOLS[config.protocol], store.classes("val").first(config.val_images), "val")
    held_out = None
    if PROTOCOLS[config.protocol].base:
        if model.config.setting != "incremental" or not held_out_images(model, store):
            raise PcocError(f"{config.protocol} needs an I-PCOC model that was trained on this data with --hold-out.")
        rows = store.classes("train").held_out(held_out_images(model, store), "val")
        held_out = Labelled(rows, Pixels(store, "train", model.config.framing, config.cache_gib))
    images = Labelled(classes, Pixels(store, "val", model.config.framing, config.cache_gib))
    return Validation(images, config.tasks or 300, held_out, False, config.protocol, config.seed, config.objective)


def _features(config: TuneCrp, model: Model, store: Store, validation: Validation) -> Tensor:
    parts = {"val": validation.images, "train": validation.held_out}
    return store_features(
        model, store, [(split, part.classes) for split, part in parts.items() if part], config
    ).whole()


def _retraining(config: TuneCrp, model: Model, store: Store, validation: Validation, folder: Location) -> Retrain:
    inherited = {
        k: v for k, v in (model.config.origin.settings if model.config.origin else {}).items() if k in INHERITED
    }
    own = config.model_dump(
        include={*ComputeSettings.model_fields, "storage", "cache_gib", "steps", "seed", "val_images"}
    )
    every = max(1, config.steps // RUNGS)
    training = validate(
        MetaTrain,
        {
            **inherited,
            **own,
            "objective": "lpcoc",
            "validation_head": False,
            "validate_on": "plain",
            "data": store.location.uri,
            "validate_every": every,
        },
    )
    setup = Setup.of(training, store, deepcopy(model))
    embed = partial(store_features, setup.model, store, config=training)
    plan = meta_training_plan(training, check_task(training, setup), embed, setup, folder)
    assert isinstance(plan.validation, Validation)
    images = {"images": plan.validation.images, "held_out": validation.held_out and plan.validation.held_out}
    return Retrain(replace(plan, validation=replace(validation, **images)))  # type: ignore[arg-type]


def _show(values: list[Values], scores: list[Values], job: Running) -> None:
    say("\nOn fresh validation tasks:")
    rows = [
        [k, f"{v:.4f}", f"{scores[1][k]:.4f}", f"{scores[1][k] - v:+.4f}"]
        for k, v in scores[0].items()
        if k in scores[1]
    ]
    table(["metric", "before", "best trial", "change"], rows)
    say("")
    table(
        ["value", "before", "best trial"],
        [[name, f"{old:.4g}", f"{values[1][name]:.4g}"] for name, old in values[0].items()],
    )
    for stage, found in zip(("before", "after"), scores, strict=True):
        job.tracker.log(0, {f"{stage}_{name}": value for name, value in found.items()})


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


@dataclass(frozen=True)
class _Search:
    space: Space
    current: Values
    standing: Values  # The metrics of the current values.
    trials: int
    function: Callable[[], TrialFunction]  # These two take long, and a finished search needs neither.
    guesses: Callable[[], list[Values]]
    rungs: int = 1


def _winner(config: TuneCrp, plan: _Search, job: Running) -> Trial:
    """The best trial on the search's own tasks."""
    if not plan.space.ranges:
        raise PcocError("Every value is pinned, so there is nothing to search. Give one a range.")
    total = config.trials or plan.trials
    judge = Judge.against(plan.standing, config)
    ledger = Ledger(job.folder / "trials.json", job.tracker, total)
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


def _confirmed(config: TuneCrp, values: list[Values], scores: list[Values], job: Running) -> int:
    """1 if the winner also beats the old values on fresh tasks, and else 0. Shows and records both."""
    _show(values, scores, job)
    better = Judge.against(scores[0], config).winner(scores)
    say(
        "\nThe best trial is confirmed and kept."
        if better
        else "\nNo trial was confirmed as better, so the old values stay."
    )
    summary = {"before": scores[0], "best_trial": scores[1], "kept": bool(better), "values": values[better]}
    Location.of(job.out / "search.json").write(json.dumps(summary, indent=1).encode())
    job.tracker.log(0, values[better])
    job.tracker.tag("pcoc.confirmed", "yes" if better else "no")
    return better


def _verdict(scorecards: list[Scorecard], kept: int, job: Running) -> None:
    say("")
    verdict.judge(scorecards[kept], {"cosine class means": scorecards[kept].class_means()}, job.tracker, verdict.BOTH)
    if kept:
        mean, margin = gain(scorecards[1], scorecards[0])
        say(f"The gain over the old values is {100 * mean:+.1f} ± {100 * margin:.1f}.")


def _tune_head(config: TuneCrp, model: Model, store: Store, job: Running) -> Model:
    validation = _validation(config, model, store)
    retrain = config.mode == "retrain"
    embedded = _features(config, model, store, validation)
    current = model.head.values()
    batches = validation.batches(model, embedded)
    sample = validation.sample(model, embedded, 2**22)
    space = Space.of(config, current, measured_variances(sample.evidence, sample.targets), model.config.dim)
    retraining = partial(_retraining, config, model, store, validation, job.folder / "trials")
    plan = _Search(
        space=space,
        current=current,
        standing=head_metrics(model.head, batches, validation.watched),
        trials=8 if retrain else 200,
        function=retraining if retrain else lambda: Rescore(batches, validation.watched),
        guesses=lambda: [first_guess(space, current, sample)],
        rungs=1 + -(-config.steps // max(1, config.steps // RUNGS)) if retrain else 1,
    )
    winner = _winner(config, plan, job)
    tuned = deepcopy(model)
    fresh = replace(validation, seed=config.seed + 1_000_003)
    tasks = [fresh.batches(model, embedded)] * 2
    if winner.checkpoint:
        best_model(tuned, Location(winner.checkpoint))
        tasks[1] = fresh.batches(tuned, _features(config, tuned, store, validation))
    else:
        tuned.head.assign(**winner.values)
    scores = [head_metrics(m.head, drawn, METRICS) for m, drawn in zip((model, tuned), tasks, strict=True)]
    better = _confirmed(config, [current, tuned.head.values()], scores, job)
    kept = tuned if better else model
    scorecards = [
        replace(fresh, objective=None).plain(m.head, drawn) for m, drawn in zip((model, tuned), tasks, strict=True)
    ]
    _verdict(scorecards, better, job)
    kept.revise(validation_scores=known_score_quantiles(kept.head, tasks[better]))
    return kept


def _inboxes(
    config: TuneCrp, model: Model, store: Store, sources: list[DomainSource]
) -> list[dict[str, ValidationInboxes]]:
    """Those of the search and fresh ones, by domain."""
    found: list[dict[str, ValidationInboxes]] = [{}, {}]
    for source in sources or [None]:  # type: ignore[list-item]
        if source:
            cached = source.embedded(model, config)
            images = Images(source.store, "val", cached.classes)
            z = torch.from_numpy(cached.read(cached.classes.rows()))
        else:
            images = Images(store, "val", store.classes("val").first(config.val_images), None, config.taught_from)
            z = store_features(model, store, images.parts(), config).whole()
        for drawn, seed in zip(found, (config.seed, config.seed + 1_000_003), strict=True):
            tasks, _ = images.tasks(config.protocol, -(-(config.tasks or 40) // max(len(sources), 1)), seed)
            drawn[source.name if source else ""] = ValidationInboxes.of(tasks, embed(model, z), images.classes)
    return found


def _tune_served(config: TuneCrp, model: Model, inboxes: list[dict[str, ValidationInboxes]], job: Running) -> Model:
    trial, check = (Reanswer(model.served, list(drawn.values()), config.objective) for drawn in inboxes)
    current = model.served.posterior.values()
    plan = _Search(served_space(config, current), current, trial.measure(current), 60, lambda: trial, list)
    values = [current, _winner(config, plan, job).values]
    better = _confirmed(config, values, list(map(check.measure, values)), job)
    heads = [model.served, check.with_values(values[1])]
    _verdict([joined({name: [one.scorecard(head)] for name, one in inboxes[1].items()}) for head in heads], better, job)
    model.served = heads[better]
    return model


def run(config: TuneCrp) -> None:
    model = _model(config)
    if model.config.setting == "incremental" and "protocol" not in config.model_fields_set and not config.domains:
        config = config.model_copy(update={"protocol": "varied"})
    sources = open_domains(config.domains, config, DOMAIN_IMAGES, no_ray=False)
    stores = [source.store for source in sources]
    if not stores:
        stores = [open_data(model_data(model, config.data), config, storage_root(config.storage), no_ray=False)]
        settle_on(stores[0], model)
    store = stores[0]
    origin = model.config.origin
    results = (*MODEL_FILES, "search.json", "search.png")
    with job_run("tune-crp", config, stores, fingerprints(model, "model"), results, origin) as job:
        if job is None:
            return
        if config.protocol.startswith("inbox"):
            kept = _tune_served(config, model, _inboxes(config, model, store, sources), job)
        else:
            kept = _tune_head(config, model, store, job)
        trained_on = origin or Origin(job="", run_id="", store=store.location.uri, fingerprint="")
        kept.revise(origin=trained_on.model_copy(update={"job": "tune-crp", "run_id": job.tracker.id}))
        save_model(kept, job.out / "model")
        job.tracker.log_files([job.out / "search.json", job.out / "search.png"])
        job.tracker.log_model(job.out / "model", requirements(kept))
    if "trials" in job.folder.names():
        (job.folder / "trials").delete()
