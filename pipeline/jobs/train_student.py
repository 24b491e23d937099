"""`meta-train --data RECOGNIZER`: trains a small, fast network for that recogniser's own task."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.console import say
from pipeline.episodes.lessons import Lessons
from pipeline.errors import PcocError
from pipeline.evaluation.compare.choice import trained_on
from pipeline.evaluation.compare.cross_validation import Folds, HeldOutImages, in_units
from pipeline.jobs.embedding import store_features
from pipeline.jobs.own_images import OwnImages
from pipeline.jobs.settings import MetaTrain
from pipeline.jobs.training import MODEL_FILES, finish, origin_settings, run_plan
from pipeline.knowledge.examples import Example
from pipeline.locations import digest, user_path
from pipeline.model.files import fingerprints, snapshot, with_head
from pipeline.model.network import ID_START, Model, ModelConfig, Origin, create_model, refuse_other_encoder
from pipeline.recognizer.api import Recognizer
from pipeline.runs.folders import Running, job_run
from pipeline.runs.models import find_model
from pipeline.store.pixels import Pixels
from pipeline.store.store import Store
from pipeline.training.checkpoint import CHECKPOINT
from pipeline.training.plan import Plan
from pipeline.training.setup import Setup, settle_on
from pipeline.training.student import Student, held_out, lessons

STUDENT = "hf:timm/resnet18.a1_in1k"
STEPS = (300, 1500)  # With no unlabelled images, and at most. Each of those is seen about a dozen times.
A_CLASS = 1000  # The most confirmed images of a class that are used.


def _with_defaults(config: MetaTrain, teacher: ModelConfig) -> MetaTrain:
    """Cut-out objects seldom have an upright. Turning them costs four passes, so they are seen smaller."""
    turned = config.average_turns
    if turned is None:
        turned = config.augment == "rotations" or teacher.average_turns or teacher.framing.mode == "whole"
    defaults: dict[str, Any] = {
        "augment": "rotations" if turned else "photos",
        "log_every": 25,
        "validate_every": 10**6,
    }
    if not config.init:
        defaults |= {"backbone": STUDENT, "average_turns": turned, "framing": teacher.framing.mode}
    if not (config.init or config.backbone):
        defaults |= {"image_size": 96 if turned else 128, "train_blocks": 6}
    return config.model_copy(update={k: v for k, v in defaults.items() if k not in config.model_fields_set})


def _student(config: MetaTrain, teacher: Model) -> Model:
    torch.manual_seed(config.seed)
    if config.init:
        model = find_model(config.init, config)
        refuse_other_encoder(model, config, "The --init model")
    else:
        model = create_model(config, teacher.config.framing.size)
        model.served = deepcopy(teacher.served)
    model.revise(setting="lifelong", intake=None)
    return with_head(model, config.head)


@dataclass(frozen=True)
class _Split:
    """The confirmed images that could be read, and which of them validate."""

    examples: list[Example]
    rows: np.ndarray  # In the store.
    held: np.ndarray
    folds: Folds

    @classmethod
    def of(cls, examples: list[Example], units: np.ndarray, images: OwnImages, models: list[Model]) -> "_Split":
        units = units[[example.id in images.rows for example in examples]]
        examples = [example for example in examples if example.id in images.rows]
        seen = np.any([trained_on(model, examples) for model in models], 0)
        held = held_out(examples, units, seen)
        folds = Folds.of(examples, units, held & ~seen)
        if len(set(folds.labels[folds.fold >= 0])) < 2:
            raise PcocError(
                "Validation needs two classes with a further image that no model was trained on. Teach more."
            )
        return cls(examples, np.array([images.rows[example.id] for example in examples], int), held, folds)

    @property
    def trained(self) -> list[Example]:
        return [example for example, held in zip(self.examples, self.held, strict=True) if not held]


def _origin(config: MetaTrain, earlier: Origin | None, split: _Split, images: OwnImages, job: Running) -> Origin:
    earlier = earlier or Origin(job="", run_id="", store="", fingerprint="")
    return Origin(
        job="meta-train",
        run_id=job.tracker.id,
        store=images.store.location.uri,
        fingerprint=images.store.manifest.fingerprint,
        settings=origin_settings(config),
        classes=sorted({*earlier.classes, *(example.label for example in split.trained)}),
        labelled=sorted({*earlier.labelled, *(example.id[:ID_START] for example in split.trained)}),
        unlabelled=sorted({*earlier.unlabelled, *(image[:ID_START] for image in images.unlabelled)}),
    )


def _lessons(
    config: MetaTrain, teacher: Model, split: _Split, images: OwnImages, features: Tensor, pixels: Pixels
) -> Lessons:
    confirmed = split.rows[~split.held]
    unlabelled = np.array([images.rows[image] for image in images.unlabelled], int)
    labels, targets = lessons(teacher, split.trained, confirmed, unlabelled, features.numpy())
    a_batch = config.batch_size  # Confirmed images.
    if len(unlabelled):
        a_batch = max(1, a_batch // 4)
        groups = labels.max() + 1 - len({example.label for example in split.trained})
        sure = (labels[unlabelled] >= 0).sum()
        say(f"discover is sure of {sure:,} unlabelled images, among them {groups} new groups.")
    drawing = (images.store.classes("train"), pixels, config.seed, config.augment, False)
    return Lessons(*drawing, confirmed, unlabelled, labels, targets, a_batch, config.batch_size)


def _plan(
    config: MetaTrain, model: Model, store: Store, batches: Lessons, validation: HeldOutImages, job: Running
) -> Plan:
    sizes = (model.config.width, batches.labels.max() + 1, batches.targets.shape[1], batches.confirmed_a_batch)
    return Plan(
        config=model.config,
        weights=snapshot(model),
        frozen=False,
        objective=Student(*sizes, config.distil_weight, config.guess_weight),
        episodes=batches,
        start=None,
        validation=validation,
        settings=config,
        compute=config,
        lr=config.lr or Setup(config, store, model, 0, store.classes("train")).default_lr(pretraining=True),
        train_size=config.train_size,
        checkpoint=job.folder / CHECKPOINT,
    )


def _say_what_trains(config: MetaTrain, view: ModelConfig, split: _Split) -> None:
    classes = len(set(split.folds.labels))
    turns = ", averaging turns" if view.average_turns else ""
    say(f"Confirmed images: {len(split.trained):,} train and {split.held.sum():,} validate, in {classes} classes.")
    say(f"Student: {view.backbone} at {view.framing.size} px{turns}, with --augment {config.augment}.")


def run(given: MetaTrain) -> None:
    knowledge = Recognizer.load(given.data, device="cpu").knowledge
    config = _with_defaults(given, knowledge.model.config)
    if len(knowledge.examples.labels) < 2:
        raise PcocError(f"Training needs taught images of two classes, and {config.data} has fewer.")
    examples, units = in_units(knowledge, A_CLASS)
    images = OwnImages.of(user_path(given.data).resolve(), knowledge, examples, config.unlabelled, config)
    store = images.store
    if "tasks" not in given.model_fields_set:
        config = config.model_copy(update={"tasks": min(STEPS[0] + len(images.unlabelled) // 4, STEPS[1])})
    teacher = deepcopy(knowledge.model)
    teacher.revise(intake=None)  # The store's images are trimmed.
    model = _student(config, knowledge.model)
    settle_on(store, model)
    split = _Split.of(examples, units, images, [teacher, model])
    inputs = fingerprints(model, "init")
    inputs["labels"] = digest([example.key for example in split.trained], fingerprints(teacher, "teacher"))
    with job_run("meta-train", config, [store], inputs, MODEL_FILES, teacher.config.origin) as job:
        if job is None:
            return
        _say_what_trains(config, model.config, split)
        model.revise(origin=_origin(config, model.config.origin, split, images, job))
        features = store_features(teacher, store, [("train", store.classes("train"))], config).whole()
        pixels = Pixels(store, "train", model.config.framing, config.cache_gib)
        batches = _lessons(config, teacher, split, images, features, pixels)
        validation = HeldOutImages(split.folds, pixels, split.rows, knowledge.settings)
        start, best = run_plan(_plan(config, model, store, batches, validation, job), config, model, store, job)
        present = split.folds.scorecard(split.folds.served(teacher, features[split.rows], knowledge.settings))
        finish(model, best, {"the recogniser's model": present, "the starting model": start}, job, on_images=True)
        say(f"Next: pcoc compare {config.data} --models {job.out}")
