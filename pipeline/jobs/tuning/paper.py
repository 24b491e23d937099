"""The search for the paper's head, by rescoring tasks or by training further."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

from torch import Tensor

from pipeline.errors import PcocError
from pipeline.evaluation.methods import head_outcomes
from pipeline.evaluation.metrics import estimate
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.protocols import PROTOCOLS, fitted
from pipeline.evaluation.validation.tasks import Labelled, Validation, head_metrics, known_score_quantiles
from pipeline.heads.fitting import measured_variances
from pipeline.jobs.embedding import store_features
from pipeline.jobs.settings import MetaTrain, TuneCrp
from pipeline.jobs.tokens import caches
from pipeline.jobs.training import best_model
from pipeline.jobs.tuning.search import FRESH, Kept, Search, best_trial, confirmed
from pipeline.locations import Location
from pipeline.model.network import Model
from pipeline.model.settings import ComputeSettings
from pipeline.options import validate
from pipeline.runs.folders import Running
from pipeline.store.pixels import Pixels
from pipeline.store.store import Store
from pipeline.training.planning import check_task, meta_training_plan
from pipeline.training.setup import Setup, held_out_images
from pipeline.tuning.space import Space
from pipeline.tuning.trials import INHERITED, Rescore, Retrain, first_guess

RUNGS = 4  # Validations in a retraining trial, after the one at its start.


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
    check_task(training, setup)
    plan = meta_training_plan(training, caches(store, training), setup, folder)
    assert isinstance(plan.validation, Validation)
    images = {"images": plan.validation.images, "held_out": validation.held_out and plan.validation.held_out}
    return Retrain(replace(plan, validation=replace(validation, **images)))  # type: ignore[arg-type]


def tune_paper(config: TuneCrp, model: Model, store: Store, job: Running) -> Kept:
    validation = _validation(config, model, store)
    retrain = config.mode == "retrain"
    embedded = _features(config, model, store, validation)
    current = model.head.values()
    batches = validation.batches(model, embedded)
    sample = validation.sample(model, embedded, 2**22)
    space = Space.of(config, current, measured_variances(sample.evidence, sample.targets), model.config.dim)
    retraining = partial(_retraining, config, model, store, validation, job.folder / "trials")
    plan = Search(
        head="paper",
        space=space,
        current=current,
        standing=head_metrics(model.head, batches, validation.watched),
        trials=8 if retrain else 200,
        function=retraining if retrain else lambda: Rescore(batches, validation.watched),
        guesses=lambda: [first_guess(space, current, sample)],
        rungs=1 + -(-config.steps // max(1, config.steps // RUNGS)) if retrain else 1,
    )
    winner = best_trial(config, plan, job)
    tuned = deepcopy(model)
    fresh = replace(validation, seed=config.seed + FRESH)
    tasks = [fresh.batches(model, embedded)] * 2
    if winner.checkpoint:
        best_model(tuned, Location(winner.checkpoint))
        tasks[1] = fresh.batches(tuned, _features(config, tuned, store, validation))
    else:
        tuned.head.assign(**winner.values)
    found = [
        estimate(Outcomes.join([head_outcomes(one.head, batch) for batch in drawn]))
        for one, drawn in zip((model, tuned), tasks, strict=True)
    ]
    better = confirmed(config, [current, tuned.head.values()], found, job)
    kept = tuned if better else model
    kept.revise(validation_scores=known_score_quantiles(kept.head, tasks[better]))
    return Kept(kept, replace(fresh, objective=None).plain(kept.head, tasks[better]), better)
