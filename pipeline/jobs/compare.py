"""Cross-validates other models on a recogniser's own classes."""

import math
import os
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from pipeline.console import say, some, table, warn
from pipeline.errors import PcocError
from pipeline.evaluation.compare.choice import trained_on, winner
from pipeline.evaluation.compare.cross_validation import METRICS, Folds, Marks, in_units
from pipeline.images.decoding import Content, UnreadableImage
from pipeline.jobs.embedding import on_pool
from pipeline.jobs.settings import Compare
from pipeline.knowledge.embedding import framing_sample
from pipeline.knowledge.settings import CalibrationSettings
from pipeline.model.embedder import Embedded, Embedder, identity, stacked
from pipeline.model.network import Model
from pipeline.model.settings import SHORT_NAMES, ComputeSettings, DeviceSettings
from pipeline.recognizer.api import Recognizer
from pipeline.recognizer.index import saved_folder
from pipeline.reports.records import print_records
from pipeline.runs.models import other_model

PRESENT = "present"
BASELINE = "logistic regression"
IMAGES_A_CLASS = 40
TIMED = 16  # Images.


@dataclass(frozen=True)
class Result:
    marks: Marks
    rate: float | None = None  # Images a second.
    features: Tensor | None = None


def _tried(
    folds: Folds, pictures: list[Content], rates: CalibrationSettings, cache: bool, compute: ComputeSettings
) -> Callable[[Model], Result]:
    def tried(model: Model) -> Result:
        embedder = Embedder.serving(model, compute, cache)
        found = list(embedder.pictures(pictures))
        if bad := [
            f"{e.source}: {one}" for e, one in zip(folds.examples, found, strict=True) if not isinstance(one, Embedded)
        ]:
            raise PcocError(f"{model.config.backbone} cannot embed {some(bad, 3)}.")
        embedder.cache = None
        list(embedder.pictures(pictures[:4]))
        began = time.perf_counter()
        rate = len(list(embedder.pictures(pictures[:TIMED]))) / (time.perf_counter() - began)
        features = stacked(found)  # type: ignore[arg-type]
        return Result(folds.served(model, features, rates), rate, features)

    return tried


def _candidates(config: Compare, present: Model, first: list[Content]) -> dict[str, Model]:
    """Of the usual ones, those that cannot be had are left out."""
    size = present.config.framing.size
    trained = present.config.origin is not None
    hub = [name for name, backbone in SHORT_NAMES.items() if trained or backbone != present.config.backbone]
    models = {}
    known = identity(present)
    for name in dict.fromkeys(config.models or ["+middle", "+turns", f"+{size * 3 // 2}px", *hub]):
        try:
            model = other_model(name, present)
            model.settle_framing(framing_sample(first))
        except PcocError as error:
            if config.models:
                raise
            warn(f"Left out {name}. {error}")
            continue
        model.revise(intake=present.config.intake)
        if config.models or identity(model) != known:
            models[name] = model
    return models


def _record(name: str, folds: Folds, found: Result, present: Result) -> dict[str, Any]:
    record: dict[str, Any] = {
        "model": name,
        **{m: folds.mean(found.marks[m]) for m in METRICS},
        "images_per_second": found.rate,
    }
    for metric in METRICS[:3]:
        gains = found.marks[metric] - present.marks[metric]
        mean, margin = (math.nan, math.nan) if found is present else (folds.mean(gains), folds.margin(gains))
        record |= {f"{metric}_gain": mean, f"{metric}_low": mean - margin, f"{metric}_high": mean + margin}
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in record.items()
    }


def _show(records: list[dict[str, Any]]) -> None:
    def cells(record: dict[str, Any], metric: str) -> list[str]:
        value, gain, high = (record.get(metric + end) for end in ("", "_gain", "_high"))
        gained = "" if gain is None else f"{gain:+.3f}" + ("" if high is None else f" ±{high - gain:.3f}")
        shown = "" if value is None else f"{value:.3f}"
        return [shown] if metric == "false_alarms" else [shown, gained]

    rates = ["" if record["images_per_second"] is None else f"{record['images_per_second']:.1f}" for record in records]
    header = ["model", "accuracy", "gain", "AUROC", "gain", "new found", "gain", "false alarms", "images/s"]
    table(
        header,
        [
            [r["model"], *(c for m in METRICS for c in cells(r, m)), rate]
            for r, rate in zip(records, rates, strict=True)
        ],
    )


def _log(config: Compare, records: list[dict[str, Any]], images: int, verdict: str) -> str:
    from pipeline.runs import tracking

    folder = os.path.abspath(config.recognizer)
    params = {"recognizer": folder, "images": images}
    run = tracking.Run.start(f"compare on {os.path.basename(folder)}", params, {"pcoc.job": "compare"})
    for record in records:
        figures = {name: value for name, value in record.items() if isinstance(value, float)}
        run.log_child(record["model"], {"model": record["model"]}, [(0, figures)], "FINISHED")
    run.tag("mlflow.note.content", verdict)
    run.end("FINISHED")
    return run.id


def run(config: Compare) -> None:
    recognizer = Recognizer.load(saved_folder(config.recognizer), device="cpu")
    knowledge = recognizer.knowledge
    classes = len(recognizer.knowledge.examples.labels)
    if classes < 2:
        raise PcocError(f"Comparing needs taught images of two classes, and {config.recognizer} has {classes}.")
    examples, units = in_units(knowledge, IMAGES_A_CLASS)
    contents = [image.content for image in recognizer.items(examples)]
    there = np.array([not isinstance(content, UnreadableImage) for content in contents])
    if lost := [e.name for e, found in zip(examples, there, strict=True) if not found]:
        warn(f"Left out {len(lost):,} images that cannot be found: {some(lost)}.")
    if not there.any():
        raise PcocError(f"{config.recognizer} has no copies of its images, and their files are gone. Teach them again.")
    examples = [e for e, found in zip(examples, there, strict=True) if found]
    pictures = [c for c in contents if not isinstance(c, UnreadableImage)]
    models = {PRESENT: knowledge.model} | _candidates(config, knowledge.model, pictures)
    seen = np.any([trained_on(model, examples) for model in models.values()], 0)
    folds = Folds.of(examples, units[there], ~seen)
    scored = folds.fold >= 0
    if len(set(folds.labels[scored])) < 2:
        cause = (
            f"{seen.sum():,} of the images trained one of the models"
            if seen.any()
            else "a class needs two that are not twins or of one group"
        )
        raise PcocError(f"Fewer than two classes have an image to score, since {cause}. Teach more images.")
    left_out = f" A model was trained on {seen.sum():,} others, which are only taught." if seen.any() else ""
    classes = len(set(folds.labels[scored]))
    warn(f"Scoring {len(models)} models on {scored.sum():,} images of {classes} classes.{left_out}")
    pool = config.model_copy(update={"no_ray": config.no_ray or not os.environ.get("RAY_ADDRESS")})
    compute = ComputeSettings(**config.given(DeviceSettings))
    loader = partial(_tried, folds, pictures, knowledge.settings, config.cache)
    results = {}
    for name, result in zip(models, on_pool(loader, list(models.values()), pool, compute), strict=True):
        results[name] = result
        warn(f"Done: {name}")
    present = results[PRESENT]
    assert present.features is not None
    best = winner(
        folds, present.marks, {name: found.marks for name, found in results.items() if found is not present}, seen.any()
    )
    results[BASELINE] = Result(folds.logistic_regression(present.features, knowledge.settings.false_alarms))
    records = [
        _record(name, folds, found, present) | {"recommended": name == (best or PRESENT)}
        for name, found in results.items()
    ]
    verdict = "Nothing is clearly better than the present model."
    if best:
        verdict = (
            f"Switch to {best}, which is clearly better: {shlex.join(['pcoc', 'switch', config.recognizer, best])}"
        )
    _show(records) if config.format == "table" else print_records(list(records[0]), records, config.format)
    tell = say if config.format == "table" else warn
    run_id = _log(config, records, scored.sum(), verdict)
    tell(f"\nGains are over the present model, with 95% intervals. MLflow run: {run_id}")
    if seen.any():
        tell("A model that was trained on the hidden classes finds them too easily, so accuracy alone decides.")
    tell(verdict)
