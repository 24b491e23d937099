"""Reads formats 1 to 3 of a recogniser, and format 1 of its review. The first save writes the newest."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.heads.metric import Metric
from pipeline.heads.thresholds import KnownScores
from pipeline.model.files import former_head, read_tensors
from pipeline.model.network import Model
from pipeline.model.settings import FinetuneSettings
from pipeline.recognition.catalogue import Catalogue, Entry
from pipeline.recognition.classifier import Basis, Calibration, Fitted
from pipeline.recognition.database import Fit, with_fit
from pipeline.recognition.examples import Example, Examples
from pipeline.recognition.folder import STATE, TENSORS
from pipeline.recognition.knowledge import Finetuned, Knowledge, Mark
from pipeline.recognition.settings import CalibrationSettings
from pipeline.recognition.table import TAUGHT, damaged, opened
from pipeline.schema import Stored, parse_stored
from pipeline.storage import digest, saved_file

REVIEW = "review.json"


class _State(Stored):
    """Format 1's `recognizer.json`."""

    base: list[str]  # The model's base classes that have not been forgotten.
    examples: list[tuple[str, str, str | None]]  # Label, hash and group of each row of `features`.
    head: dict[str, float]
    calibration: CalibrationSettings
    scores: list[float]


class _Review(Stored):
    skipped: frozenset[str] = frozenset()
    rejected: dict[str, frozenset[str]] = {}  # By image, the labels that it was dropped from.


def version(folder: Path, format: int, patience: float) -> tuple[str, str]:
    """The recogniser's id, and what changes with each save."""
    if format == 1:
        return hashlib.sha256(saved_file(folder, STATE).read_bytes()).hexdigest()[:32], "0"
    with opened(file := saved_file(folder, TAUGHT), patience) as database:
        if not (found := database.execute("select id, revision from state").fetchone()):
            raise damaged(file)
    return found[0], str(found[1])


def thumbnail(folder: Path, image: str) -> bytes | None:
    with opened(saved_file(folder, TAUGHT)) as database:
        return (database.execute("select jpeg from thumbnails where id = ?", [image]).fetchone() or [None])[0]


def _format_1(folder: Path, model: Model) -> Knowledge:
    """Its metric is a shift and its score is not rescaled, so it answers as it always did."""
    state = parse_stored(_State, saved_file(folder, STATE).read_bytes(), folder / STATE)
    tensors = read_tensors(saved_file(folder, TENSORS))
    if not {"features", "centre"} <= set(tensors) or len(tensors["features"]) != len(state.examples):
        raise PcocError(f"{folder / TENSORS} does not belong to {folder / STATE}. Copy the whole folder again.")
    rows = zip(state.examples, tensors["features"].numpy(), strict=True)
    basis: Basis = "validation" if state.scores == model.config.validation_scores else "left out"
    fitted = Fitted(head=state.head, known=KnownScores(scores=state.scores), basis=basis)
    return Knowledge(
        model=model,
        base={name: k for k, name in enumerate(model.config.base_classes) if name in state.base},
        examples=Examples.of(Example(label, image, features, group) for (label, image, group), features in rows),
        finetuned=Finetuned.of(model, tensors, FinetuneSettings()) if "weight" in tensors else None,
        settings=state.calibration,
        calibration=Calibration(fitted, Metric(tensors["centre"])),
    )


def _format_2(folder: Path, model: Model) -> Knowledge:
    query = "select label, id, features, grp, source from examples where role = ? order by rowid"
    with opened(file := saved_file(folder, TAUGHT)) as database:
        text, blob = database.execute("select record, tensors from state").fetchone()
        rows = [database.execute(query, [role]).fetchall() for role in ("examples", "separate")]
    try:
        record, tensors = json.loads(text), safetensors.torch.load(blob)
        examples, separate = (
            Examples.of(
                Example(json.loads(label), image, np.frombuffer(z, "<f4"), json.loads(group), json.loads(source))
                for label, image, z, group, source in held
            )
            for held in rows
        )
        settings, fit = CalibrationSettings(**record.pop("settings")), Fit(**record)
    except (ValueError, TypeError, KeyError, safetensors.SafetensorError):
        raise damaged(file) from None
    if "axes" in tensors:
        tensors |= {"left": tensors["axes"] * tensors["gains"], "right": tensors["axes"].T}
    return with_fit(Knowledge(model, examples=examples, separate=separate, settings=settings), fit, tensors)


def _review(file: Path) -> _Review:
    """A damaged one must not keep the recogniser from opening."""
    try:
        return parse_stored(_Review, file.read_bytes(), file) if file.exists() else _Review()
    except PcocError as error:
        warn(f"{error} Confirmed labels are safe. Restore it before the next change, or what was skipped comes back.")
        return _Review()


def read(folder: Path, format: int, model: Model) -> Knowledge:
    """Classes had no ids. They get ones that follow from their names, so that two readers agree."""
    old, review = (_format_1 if format == 1 else _format_2)(folder, model), _review(folder / REVIEW)
    names = [
        *old.base,
        *(e.label for e in (*old.examples, *old.separate)),
        *sorted(set().union(*review.rejected.values())),
    ]
    classes = Catalogue({digest(name): Entry(name.encode(errors="backslashreplace").decode()) for name in names})
    if broken := sum(not np.isfinite(e.features).all() for e in old.examples):
        warn(f"{broken:,} taught images in {folder} have no usable features. Remove them, and teach them again.")
    examples, separate = (
        Examples.of(
            replace(
                e, class_id=digest(e.label), pixels=e.id, features=np.nan_to_num(e.features) if broken else e.features
            )
            for e in held
        ).named(classes)
        for held in (old.examples, old.separate)
    )
    marks = {
        image: Mark(image in review.skipped, frozenset(map(digest, review.rejected.get(image, ()))))
        for image in sorted({*review.skipped, *review.rejected})
    }
    return replace(
        old,
        classes=classes,
        base={digest(name): k for name, k in old.base.items()},
        examples=examples,
        separate=separate,
        marks=marks,
        old_framing=model.config.framing if marks else None,
    )


def with_former_head(folder: Path, knowledge: Knowledge) -> Knowledge:
    """A calibration of format 3, which names no classes, goes on with the head that it was made with."""
    calibration = knowledge.calibration
    if not calibration or calibration.fitted.head or calibration.fitted.classes or calibration.served:
        return knowledge
    return replace(knowledge, calibration=replace(calibration, served=former_head(folder)))
