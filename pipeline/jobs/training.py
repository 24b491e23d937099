"""Carries out training plans as one MLflow run, with or without Ray."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.evaluation.scorecard import Scorecard
from pipeline.jobs.embedding import store_features
from pipeline.jobs.inputs import open_data
from pipeline.jobs.verdict import COLUMNS, judge
from pipeline.locations import Location, digest
from pipeline.model.compute import Compute
from pipeline.model.files import CONFIG, HEAD, WEIGHTS, fingerprints, requirements, save_model
from pipeline.model.network import ID_START, Model, Origin, refuse_other_encoder
from pipeline.runs import tracking
from pipeline.runs.folders import RECORD, Running, job_run
from pipeline.runs.models import find_model
from pipeline.runs.settings import Training, storage_root
from pipeline.store.store import MANIFEST, Store
from pipeline.store.summary import summary
from pipeline.training.checkpoint import CHECKPOINT, Best, Checkpoint, History
from pipeline.training.loop import train
from pipeline.training.plan import Plan
from pipeline.training.setup import Setup

PROGRESS_SECONDS = 10
MODEL_FILES = (f"model/{CONFIG}", f"model/{WEIGHTS}", f"model/{HEAD}")


@dataclass(frozen=True)
class Stage:
    """One pass of the training loop within a job. Its metrics and its checkpoint are named with `prefix`."""

    plan: Callable[[Setup, Location], Plan]
    prefix: str = ""


def init_model(config: Training) -> Model | None:
    model = find_model(config.init, config) if config.init else None
    if model:
        refuse_other_encoder(model, config, "The --init model")
    return model


def open_setup(config: Training) -> Setup:
    model = init_model(config)
    return Setup.of(config, open_data(config.data, config, storage_root(config.storage), config.no_ray), model)


class _Progress:
    """Sends each report to MLflow, and some to the terminal."""

    def __init__(self, tracker: tracking.Run, prefix: str) -> None:
        self.tracker = tracker
        self.prefix = prefix
        self.shown = 0.0
        self.since: tuple[int, float] | None = None

    def __call__(self, history: History, last: int) -> None:
        for step, metrics in history:
            self.tracker.log(step, {self.prefix + name: value for name, value in metrics.items()})
        now = time.monotonic()
        line = f"{self.prefix.replace('_', ' ')}step {step:>{len(str(last))}}/{last}"
        if "loss" in metrics:
            self.since = self.since or (step, now)
            line += f"  loss {metrics['loss']:.3f}"
            if step > self.since[0]:
                line += f"  {metrics['images_per_second']:,.0f} images/s"
                line += (
                    f"  ETA {timedelta(seconds=round((now - self.since[1]) / (step - self.since[0]) * (last - step)))}"
                )
        if "val_auroc" in metrics:
            line += f"  validation: accuracy {metrics['val_known_accuracy']:.3f}, AUROC {metrics['val_auroc']:.3f}"
        if "val_discover_auroc" in metrics:
            line += f", in discover {metrics['val_discover_auroc']:.3f}"
        if "val_score" in metrics or step == 1 or now - self.shown > PROGRESS_SECONDS:
            say(line)
            self.shown = now


def best_model(model: Model, checkpoint: Location) -> Best:
    """Gives `model` the weights that validated best. A frozen backbone's are not in the checkpoint."""
    saved = Checkpoint.load(checkpoint)
    model.load_state_dict({**model.state_dict(), **saved.best})
    model.revise(validation_scores=saved.progress.best.validation_scores)
    return saved.progress.best


def _train(plan: Plan, config: Training, store: Store, run: Running, report: _Progress) -> None:
    if config.no_ray:
        return train(plan, Compute.start(config), report)
    from pipeline.distributed import resources, trainer

    team = resources.choose_team(config, config.device, resources.usable_resources(config.device))
    if (plan.settings.tasks_per_step or team.workers) % team.workers:
        raise PcocError(f"--tasks-per-step {config.tasks_per_step} must be a multiple of the {team.workers} workers.")
    shared = {
        "put the store in a bucket or on a shared disk": store.location / MANIFEST,
        "pass a bucket or a shared disk as --storage": run.folder / RECORD,
    }
    resources.check_nodes(shared, tracking.where())
    run.tracker.log_params({"workers": team.workers})
    say(f"Training on {team.workers} {'GPU' if team.gpu else 'CPU'} worker{'s' if team.workers > 1 else ''}")
    if team.awaited:
        say("Waiting for the cluster to grow. `ray status` shows how far it is.")
    trainer.train_on_ray(plan, team, config.max_failures, run.folder, report)


def _save_best_so_far(model: Model, checkpoint: Location, folder: Path) -> str:
    """After a failure. Returns a line for its message, which is empty if nothing could be saved."""
    if not checkpoint.exists():
        return ""
    kept = best_model(model, checkpoint)
    try:
        save_model(model, folder)
    except OSError:
        return ""
    return f"\nThe best model so far, from step {kept.step}, is in {folder}."


def run_plan(
    plan: Plan, config: Training, model: Model, store: Store, run: Running, prefix: str = ""
) -> tuple[Scorecard, Best]:
    """Trains, and gives `model` the best weights. Returns how it stood at the start, and how it stands with those."""
    run.tracker.log_params({prefix + name: value for name, value in plan.in_force().items()})
    try:
        _train(plan, config, store, run, _Progress(run.tracker, prefix))
    except PcocError as error:
        raise PcocError(f"{error}{_save_best_so_far(model, plan.checkpoint, run.out / 'model')}") from None
    return Checkpoint.load(plan.checkpoint).progress.start, best_model(model, plan.checkpoint)


def origin_settings(config: Training) -> dict[str, Any]:
    """Without paths, since a model goes to other people."""
    paths = {"data", "init", "images", "out", "run_name", "storage", "head", "domains", "val_domains", "backbones"}
    return config.model_dump(mode="json", exclude=paths | {"unlabelled"})


def keep(model: Model, standing: Scorecard, step: int, run: Running) -> None:
    """Writes the model. Every job logs it under the same names, so that MLflow can compare any of their runs."""
    save_model(model, run.out / "model")
    own = model.config
    view = own.model_dump(include={"backbone", "average_turns", "dim", "normalize"})
    view |= {"image_size": own.framing.size, "framing": own.framing.mode}
    run.tracker.log_params(view | model.head_values("served") | model.head_values("paper"))
    run.tracker.log(step, {f"best_val_{name}": value for name, value in standing.metrics.items()})
    run.tracker.log_model(run.out / "model", requirements(model))


def finish(model: Model, best: Best, rivals: dict[str, Scorecard], run: Running, on_images: bool = False) -> list[str]:
    """Returns the rivals that the model does not beat."""
    keep(model, best, best.step, run)
    say(f"\nKept the model of step {best.step}. On held-out {'images' if on_images else 'validation classes'}:")
    return judge(best, rivals, run.tracker, ["known_accuracy"] if on_images else list(COLUMNS))


def _origin(job: str, config: Training, setup: Setup, run: Running) -> Origin:
    store = setup.store
    earlier = setup.model.config.origin or Origin(job="", run_id="", store="", fingerprint="")
    seen = {"classes": sorted({*earlier.classes, *store.classes("train").names})}
    if setup.teacher:
        trained = setup.teacher.confirmed.trained
        seen = {
            "classes": sorted({*earlier.classes, *(example.label for example in trained)}),
            "labelled": sorted({*earlier.labelled, *(example.id[:ID_START] for example in trained)}),
            "unlabelled": sorted({*earlier.unlabelled, *(image[:ID_START] for image in setup.teacher.unlabelled)}),
        }
    return Origin(
        job=job,
        run_id=run.tracker.id,
        store=store.location.uri,
        fingerprint=store.manifest.fingerprint,
        hold_out=setup.hold_out,
        settings=origin_settings(config),
    ).model_copy(update=seen)


def _conclude(config: Training, setup: Setup, best: Best, starts: list[Scorecard], run: Running) -> None:
    """`starts` has the model's standing before each stage."""
    if teacher := setup.teacher:
        features = store_features(teacher.model, setup.store, [("train", setup.store.classes("train"))], config)
        rivals = {"the recogniser's model": teacher.standing(features.whole()), "the starting model": starts[0]}
        finish(setup.model, best, rivals, run, on_images=True)
        say(f"Next: pcoc compare {config.data} --models {run.out}")
        return
    rivals = {
        "cosine class means": best.class_means(),
        "the starting model": starts[0],
        "cosine class means at the start": starts[0].class_means(),
        **({"the pre-trained model": starts[-1]} if len(starts) > 1 else {}),
    }
    if "the starting model" in finish(setup.model, best, rivals, run):
        say("More classes would narrow the intervals, and more --tasks may raise the gain.")
    say(f"Next, for the test classes: pcoc evaluate --model {run.out}")
    say(f"To use it: pcoc teach {run.out} SOURCE --out RECOGNIZER")


def carry_out(job: str, config: Training, setup: Setup, stages: list[Stage], own_code: Sequence[Path] = ()) -> None:
    """Runs the stages in turn, each from the model that validated best in the one before, and writes the last's."""
    model = setup.model
    store = setup.store
    teacher = setup.teacher
    inputs = fingerprints(model, "init") if config.init or config.head or teacher else {}
    if teacher:
        inputs["labels"] = digest(
            [one.key for one in teacher.confirmed.trained], fingerprints(teacher.model, "teacher")
        )
    source = (teacher.model if teacher else model).config.origin
    with job_run(job, config, [store], inputs, MODEL_FILES, source) as run:
        if run is None:
            return
        run.tracker.log_files(own_code)
        if not teacher:
            say(f"Data: {summary(store)}")
        origin = _origin(job, config, setup, run)
        starts = []
        for stage in stages:
            plan = stage.plan(setup, run.folder / (stage.prefix + CHECKPOINT))
            model.revise(origin=origin)
            start, best = run_plan(plan, config, model, store, run, stage.prefix)
            starts.append(start)
        _conclude(config, setup, best, starts, run)
