"""What pre-training and meta-training share: the starting model, the data, and carrying out a plan."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import torch

from pipeline.console import say, table
from pipeline.data.pixels import Pixels
from pipeline.data.store import MANIFEST, ClassRows, Store
from pipeline.data.task_shape import TaskShape
from pipeline.errors import PcocError
from pipeline.evaluation.protocols import PROTOCOLS, fitted
from pipeline.evaluation.validation import Labelled
from pipeline.model.compute import Compute
from pipeline.model.files import CONFIG, save_model, weights_digest
from pipeline.model.network import Model, Origin, create_model
from pipeline.runs import tracking
from pipeline.runs.folders import RECORD, Running, job_run
from pipeline.runs.inputs import open_data, storage_root, summary
from pipeline.runs.models import held_out_images, open_model
from pipeline.runs.settings import Training
from pipeline.storage import Location
from pipeline.training.checkpoint import CHECKPOINT, Best, Checkpoint, History
from pipeline.training.loop import train
from pipeline.training.plan import Plan

PROGRESS_SECONDS = 10


@dataclass(frozen=True)
class Setup:
    config: Training
    store: Store
    model: Model
    hold_out: int
    fitted_here: bool  # The model's output layer was fitted on this very store.

    @classmethod
    def of(cls, config: Training, model: Model | None = None) -> "Setup":
        model = model or (open_model(config.init) if config.init else None)
        if model:
            _refuse_other_encoder(model, config)
        store = open_data(config.data, config, storage_root(config.storage), config.no_ray)
        store.check("train", "val")
        if model is None:
            torch.manual_seed(config.seed)
            model = create_model(config, default_size=int(np.clip(store.manifest.median_side, 16, 84)))
        origin = model.config.origin
        same = bool(origin and origin.fingerprint == store.manifest.fingerprint)
        unseen = held_out_images(model, store)
        hold_out = unseen if config.hold_out is None else config.hold_out
        if same and hold_out > unseen:
            raise PcocError(
                f"The --init model was trained with --hold-out {unseen}, so it has seen images that --hold-out "
                f"{hold_out} would test on. Pass --hold-out {unseen}, or pre-train with --hold-out {hold_out}."
            )
        return cls(config, store, model, hold_out, same)

    @property
    def from_scratch(self) -> bool:
        return not (self.model.config.origin or self.model.config.architecture)

    @property
    def lr(self) -> float:
        return self.config.lr or (3e-3 if self.from_scratch else 1e-5 if self.model.config.architecture else 3e-4)

    def pixels(self, split: str) -> Pixels:
        return Pixels(self.store, split, self.model.config.framing, self.config.cache_gib)

    def train_classes(self) -> ClassRows:
        return self.store.classes("train").without_last(self.hold_out)

    def val_classes(self) -> ClassRows:
        _, classes, notes = fitted(
            PROTOCOLS["open_set"], self.store.classes("val").first(self.config.val_images), "val"
        )
        for note in notes:
            say(note)
        return classes

    def sample(self, images: Labelled, shape: TaskShape, every_class: bool) -> Labelled:
        """Enough of the training images to measure variances and fit the head on."""
        classes, a_class = images.classes, shape.max_shot + shape.n_query
        if not every_class:
            count = max(shape.n_way + shape.n_novel, self.config.fit_images // a_class)
            classes = classes.select(np.sort(np.random.default_rng(0).permutation(len(classes))[:count]))
        return Labelled(classes.first(max(a_class, self.config.fit_images // len(classes))), images.read)


def _refuse_other_encoder(model: Model, config: Training) -> None:
    own = model.config
    fixed = {
        "backbone": own.backbone,
        "dim": own.dim,
        "normalize": own.normalize,
        "image_size": own.framing.size,
    }
    for name, value in {**fixed, "crop_fraction": own.framing.crop_fraction}.items():
        if getattr(config, name) not in (None, value):
            raise PcocError(
                f"The --init model has {name} {value}, but the flags or the preset ask for {getattr(config, name)}. "
                "Make them agree."
            )


class _Progress:
    """Sends each report to MLflow, and some to the terminal."""

    def __init__(self, tracker: tracking.Run) -> None:
        self.tracker, self.shown = tracker, 0.0
        self.since: tuple[int, float] | None = None

    def __call__(self, history: History, last: int) -> None:
        for step, metrics in history:
            self.tracker.log(step, metrics)
        now = time.monotonic()
        line = f"step {step:>{len(str(last))}}/{last}"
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
        if "val_score" in metrics or step == 1 or now - self.shown > PROGRESS_SECONDS:
            say(line)
            self.shown = now


def best_model(model: Model, checkpoint: Location) -> Best:
    """Gives `model` the weights that validated best. A frozen backbone's are not in the checkpoint."""
    saved = Checkpoint.load(checkpoint)
    model.load_state_dict({**model.state_dict(), **saved.best})
    model.revise(validation_scores=saved.progress.best.validation_scores)
    return saved.progress.best


def _train(plan: Plan, setup: Setup, run: Running) -> None:
    config = setup.config
    if config.no_ray:
        return train(plan, Compute.start(config), _Progress(run.tracker))
    from pipeline.distributed import resources, runtime, trainer

    team = resources.choose_team(config, config.device, runtime.cluster_resources())
    if (config.tasks_per_step or team.workers) % team.workers:
        raise PcocError(f"--tasks-per-step {config.tasks_per_step} must be a multiple of the {team.workers} workers.")
    shared = {
        "put the store in a bucket or on a shared disk": setup.store.location / MANIFEST,
        "pass a bucket or a shared disk as --storage": run.folder / RECORD,
    }
    resources.check_nodes(shared, tracking.where())
    say(f"Training on {team.workers} {'GPU' if team.gpu else 'CPU'} worker{'s' * (team.workers > 1)}")
    trainer.train_on_ray(plan, team, config.max_failures, run.folder, _Progress(run.tracker))


def carry_out(job: str, setup: Setup, make_plan: Callable[[Location], Plan], tags: dict[str, str]) -> None:
    """Trains as one MLflow run, and writes the model that validated best."""
    model, store, source = setup.model, setup.store, setup.model.config.origin
    inputs = {"data_fingerprint": store.manifest.fingerprint}
    if setup.config.init:
        inputs["init_weights"] = weights_digest(model)
    with job_run(job, setup.config, inputs, f"model/{CONFIG}", source, tags) as run:
        if run is None:
            return
        say(f"Data: {summary(store)}")
        origin = Origin(
            job=job,
            run_id=run.tracker.id,
            store=store.location.uri,
            fingerprint=store.manifest.fingerprint,
            hold_out=setup.hold_out,
            settings=setup.config.model_dump(
                mode="json", exclude={"data", "init", "images", "out", "run_name", "storage"}
            ),
        )
        plan = make_plan(run.folder / CHECKPOINT)
        model.revise(origin=origin)
        try:
            _train(plan, setup, run)
        except PcocError as error:
            if not plan.checkpoint.exists():
                raise
            kept = best_model(model, plan.checkpoint)
            try:
                save_model(model, run.out / "model")
            except OSError:
                raise error from None
            raise PcocError(
                f"{error}\nThe best model so far, from step {kept.step}, is in {run.out / 'model'}."
            ) from None
        best = best_model(model, plan.checkpoint)
        save_model(model, run.out / "model")
        run.tracker.log(best.step, {f"best_val_{name}": value for name, value in best.metrics.items()})
        run.tracker.log_model(run.out / "model")
        say(f"\nKept the model of step {best.step}. On held-out validation classes:")
        names = [name for name in ("known_accuracy", "auroc", "nll", "ece") if name in best.metrics]
        rows = {"this model": "", "cosine class means": "ncm_cosine_"}
        table(
            ["", *names],
            [
                [row, *(f"{best.metrics[p + n]:.3f}" if p + n in best.metrics else "" for n in names)]
                for row, p in rows.items()
            ],
        )
        say(f"For the test classes: pcoc evaluate --model {run.out / 'model'}")
