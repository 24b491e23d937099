"""`meta-train --data RECOGNIZER`: trains a small, fast network for that recogniser's own task."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from pipeline.console import say
from pipeline.episodes.lessons import Lessons
from pipeline.errors import PcocError
from pipeline.evaluation.compare.choice import trained_on
from pipeline.evaluation.compare.cross_validation import Folds, HeldOutImages, in_units
from pipeline.jobs.embedding import store_features
from pipeline.jobs.own_images import OwnImages
from pipeline.jobs.settings import MetaTrain
from pipeline.jobs.training import MODEL_FILES, finish, origin_settings, run_plan
from pipeline.locations import digest, user_path
from pipeline.model.files import fingerprints, snapshot, with_head
from pipeline.model.network import ID_START, Model, ModelConfig, Origin, create_model, refuse_other_encoder
from pipeline.recognizer.api import Recognizer
from pipeline.runs.folders import job_run
from pipeline.runs.models import find_model
from pipeline.store.pixels import Pixels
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


def run(given: MetaTrain) -> None:
    recognizer = Recognizer.load(given.data, device="cpu")
    knowledge = recognizer.knowledge
    config = _with_defaults(given, recognizer.knowledge.model.config)
    if len(knowledge.examples.labels) < 2:
        raise PcocError(f"Training needs taught images of two classes, and {config.data} has fewer.")
    examples, units = in_units(knowledge, A_CLASS)
    images = OwnImages.of(user_path(given.data).resolve(), knowledge, examples, config.unlabelled, config)
    if "tasks" not in given.model_fields_set:
        config = config.model_copy(update={"tasks": min(STEPS[0] + len(images.unlabelled) // 4, STEPS[1])})
    readable = np.array([example.id in images.rows for example in examples])
    examples = [e for e in examples if e.id in images.rows]
    units = units[readable]
    store = images.store
    teacher = deepcopy(knowledge.model)
    model = _student(config, knowledge.model)
    teacher.revise(intake=None)  # The store's images are trimmed.
    settle_on(store, model)
    seen = trained_on(teacher, examples) | trained_on(model, examples)
    held = held_out(examples, units, seen)
    folds = Folds.of(examples, units, held & ~seen)
    if len(set(folds.labels[folds.fold >= 0])) < 2:
        raise PcocError("Validation needs two classes with an image to spare that no model was trained on. Teach more.")
    rows, others = (
        np.array([images.rows[i] for i in ids], int) for ids in ([e.id for e in examples], images.unlabelled)
    )
    trained = [example for example, out in zip(examples, held, strict=True) if not out]
    earlier = model.config.origin
    inputs = fingerprints(model, "init") | {
        "labels": digest([e.key for e in trained], fingerprints(teacher, "teacher"))
    }
    with job_run("meta-train", config, [store], inputs, MODEL_FILES, teacher.config.origin) as job:
        if job is None:
            return
        view = model.config
        classes = len(set(folds.labels))
        turns = ", averaging turns" if view.average_turns else ""
        say(f"Confirmed images: {len(trained):,} train and {held.sum():,} validate, in {classes} classes.")
        say(f"Student: {view.backbone} at {view.framing.size} px{turns}, with --augment {config.augment}.")
        everything = store.classes("train")
        features = store_features(teacher, store, [("train", everything)], config).whole().numpy()
        labels, targets = lessons(teacher, trained, rows[~held], others, features)
        if len(others):
            groups = labels.max() + 1 - len({example.label for example in trained})
            sure = (labels[others] >= 0).sum()
            say(f"discover is sure of {sure:,} unlabelled images, among them {groups} new groups.")
        origin = Origin(
            job="meta-train",
            run_id=job.tracker.id,
            store=store.location.uri,
            fingerprint=store.manifest.fingerprint,
            settings=origin_settings(config),
            classes=sorted({*(earlier.classes if earlier else ()), *(example.label for example in trained)}),
            labelled=sorted({*(earlier.labelled if earlier else ()), *(example.id[:ID_START] for example in trained)}),
            unlabelled=sorted({*(earlier.unlabelled if earlier else ()), *(i[:ID_START] for i in images.unlabelled)}),
        )
        lr = config.lr or Setup(config, store, model, 0, everything).default_lr(pretraining=True)
        model.revise(origin=origin)
        pixels = Pixels(store, "train", view.framing, config.cache_gib)
        size = config.batch_size
        confirmed = max(1, size // 4) if len(others) else size
        drawing = (config.seed, config.augment, False)
        plan = Plan(
            config=model.config,
            weights=snapshot(model),
            frozen=False,
            objective=Student(
                view.width, labels.max() + 1, targets.shape[1], confirmed, config.distil_weight, config.guess_weight
            ),
            episodes=Lessons(everything, pixels, *drawing, rows[~held], others, labels, targets, confirmed, size),
            start=None,
            validation=HeldOutImages(folds, pixels, rows, knowledge.settings),
            settings=config,
            compute=config,
            lr=lr,
            train_size=config.train_size,
            checkpoint=job.folder / CHECKPOINT,
        )
        start, best = run_plan(plan, config, model, store, job)
        present = folds.scorecard(folds.served(teacher, torch.from_numpy(features[rows]), knowledge.settings))
        finish(model, best, {"the recogniser's model": present, "the starting model": start}, job, on_images=True)
        say(f"Next: pcoc compare {config.data} --models {job.out}")
