"""Starts the output layer and the head from the data, so that the first gradients do not wreck the encoder."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pipeline.evaluation.compare.cross_validation import HeldOutImages
from pipeline.evaluation.protocols import Batch, Protocol
from pipeline.evaluation.scorecard import Scorecard
from pipeline.evaluation.validation.tasks import Labelled, Validation, embed, make_tasks
from pipeline.heads.fitting import fit_head, variances
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import class_means
from pipeline.model.compute import Compute
from pipeline.model.files import snapshot
from pipeline.model.network import Model
from pipeline.model.output import fit_output, pull_back
from pipeline.store.pixels import Pixels
from pipeline.training.plan import Start
from pipeline.training.replay import batch_norms

FIT_TASKS = 12


def refit(head: PosteriorHead, batch: Batch, start: Start, on_sphere: bool, counts_too: bool = False) -> None:
    """Fits the learnable values that the user did not give, and with `counts_too` the count exponent."""
    free = {"strength", "prior_var", "temperature"}
    if on_sphere:
        free.add("noise_var")
    if counts_too:
        free.add("count_exponent")
    fixed = {"strength" if name == "beta" else name for name in start.given}
    fit_head(head, batch.evidence, batch.targets, free - fixed)


def judged(
    model: Model, start: Start, validation: Validation, features: Tensor
) -> tuple[PosteriorHead, Iterable[Batch], Scorecard]:
    """Refits a copy of the head and validates it. Returns that head, the validation tasks and its scorecard.

    The refit is needed because a head that has learned on the training classes is overconfident on new ones.
    """
    head = PosteriorHead(**model.head.values())
    if start.validation_head:
        # Base classes all have one count, so only a stream shows how the head should weigh a class of few images.
        protocol = "incremental" if validation.held_out else validation.protocol
        other_tasks = replace(validation, protocol=protocol, seed=validation.seed + 1, tasks=min(validation.tasks, 60))
        refit(head, other_tasks.sample(model, features), start, model.config.normalize, True)
    batches = validation.batches(model, features)
    return head, batches, validation.plain(head, batches)


@torch.no_grad()
def variants(model: Model, start: Start, compute: Compute) -> list[Model]:
    """Copies of a meta-trained model, with what episodes overfit measured afresh. They share its backbone.

    A network from scratch gets its output layer centred again, as it is and halfway back to the closed form. A
    pre-trained one whose blocks train gets the closed form itself.
    """
    shares: list[float | None] = [None] if len(model.base_means) else []
    if not model.config.architecture:
        shares = [0.0, 0.5]
    if start.moving_features:
        shares = [1.0]
    if start.when != "once" or not start.validation_head or not shares:
        return []
    features = start.sample.features(model, compute)
    labels = torch.from_numpy(start.sample.classes.labels())
    found = []
    for share in shares:
        variant = model.sharing_backbone()
        if share is not None:
            pull_back(variant.output, features, labels, start.whiten is not False, share)
        if len(variant.base_means):
            variant.base_means.copy_(class_means(embed(variant, features), labels))
        found.append(variant)
    return found


@torch.no_grad()
def measure_batch_norm(model: Model, sample: Labelled, compute: Compute) -> None:
    norms = {norm: norm.momentum for norm in batch_norms(model)}
    if not norms or not isinstance(sample.read, Pixels):
        return
    for norm in norms:
        norm.momentum = None  # A plain average.
    rows = np.random.default_rng(0).permutation(sample.classes.rows())[:128]
    for part in np.array_split(rows, -(-len(rows) // 32)):
        model.train().features(torch.from_numpy(sample.read(part)).to(compute.device), compute)
    for norm, momentum in norms.items():
        norm.momentum = momentum
    model.eval()


def start_from_data(
    model: Model, start: Start, validation: Validation | HeldOutImages, val_features: Tensor, compute: Compute
) -> None:
    features = start.sample.features(model, compute)
    labels = torch.from_numpy(start.sample.classes.labels())
    tasks, _ = make_tasks(Protocol(start.shape, FIT_TASKS), start.sample.classes, None, "train", 0)
    candidates = []
    # Whitening random features only helps until they have been trained, so it would win unfairly.
    # Pre-trained blocks learn more without it, and get it as one of their `variants`.
    whitened_later = start.moving_features and start.validation_head
    will_move = start.when == "once" and (start.batch_norm or whitened_later)
    undecided = start.whiten is None and start.output and not will_move
    for whiten in (False, True) if undecided else (bool(start.whiten),):
        if start.output:
            fit_output(model.output, features, labels, whiten)
        z = embed(model, features)
        if start.base_means:
            model.base_means.data.copy_(class_means(z, labels))
        noise_var, prior_var = variances(z, labels)
        kept = {name: model.head.values()[name] for name in ("alpha", "count_exponent")}
        head = PosteriorHead(**{**kept, "noise_var": noise_var, "prior_var": prior_var, **start.given})
        refit(head, tasks.whole(z), start, model.config.normalize)
        model.head.load_state_dict(head.state_dict())
        score = 0.0
        if undecided and isinstance(validation, Validation):
            score = judged(model, start, validation, val_features)[2].metrics["score"]
        candidates.append((score, snapshot(model)))
    model.load_state_dict(max(candidates, key=lambda candidate: candidate[0])[1])
