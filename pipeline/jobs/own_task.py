"""What `meta-train --data RECOGNIZER` starts from: a student, the recogniser's images, and its model as the teacher."""

from copy import deepcopy

import numpy as np
import torch

from pipeline.console import say
from pipeline.errors import PcocError
from pipeline.evaluation.compare.cross_validation import in_units
from pipeline.jobs.own_images import OwnImages
from pipeline.jobs.settings import MetaTrain
from pipeline.jobs.training import init_model
from pipeline.locations import user_path
from pipeline.model.files import with_head
from pipeline.model.network import Model, create_model
from pipeline.model.settings import FAST
from pipeline.recognizer.api import Recognizer
from pipeline.store.store import ClassRows
from pipeline.training.setup import Setup, settle_on
from pipeline.training.teacher import Confirmed, Teacher

A_CLASS = 1000  # The most confirmed images of a class that are used.


def _with_defaults(config: MetaTrain, teacher: Model) -> MetaTrain:
    """Without --init, the student frames images as its teacher does."""
    values: dict[str, object] = {"objective": "served", "setting": "lifelong", "pretrain_tasks": 0, "frozen": None}
    if not config.init:
        framing = teacher.config.each_part[teacher.config.for_detail].framing
        values |= {"backbone": config.backbone or FAST, "framing": config.framing or framing.mode}
    return config.model_copy(update=values)


def _student(config: MetaTrain, teacher: Model) -> Model:
    torch.manual_seed(config.seed)
    model = init_model(config)
    if model is None:
        model = create_model(config, teacher.config.framing.size)
        model.served = deepcopy(teacher.served)
    model.revise(intake=None)
    return with_head(model, config.head)


def open_own_task(given: MetaTrain) -> tuple[MetaTrain, Setup]:
    knowledge = Recognizer.load(given.data, device="cpu").knowledge
    if len(knowledge.examples.labels) < 2:
        raise PcocError(f"Training needs taught images of two classes, and {given.data} has fewer.")
    config = _with_defaults(given, knowledge.model)
    examples, units = in_units(knowledge, A_CLASS)
    images = OwnImages.of(user_path(config.data).resolve(), knowledge, examples, config.unlabelled, config)
    teacher = deepcopy(knowledge.model)
    teacher.revise(intake=None)  # The store's images are trimmed.
    model = _student(config, knowledge.model)
    settle_on(images.store, model)
    confirmed = Confirmed.of(examples, units, images.rows, [teacher, model])
    counts = f"{len(confirmed.trained):,} train and {confirmed.held.sum():,} validate"
    say(f"Confirmed images: {counts}, in {len(confirmed.classes)} classes.")
    unlabelled = {image: images.rows[image] for image in images.unlabelled}
    in_their_order = ClassRows(["confirmed"], np.zeros(1, int), np.array([len(confirmed.rows)]), confirmed.rows)
    teaching = Teacher(teacher, knowledge.settings, confirmed, unlabelled)
    return config, Setup(config, images.store, model, 0, in_their_order, teaching)
