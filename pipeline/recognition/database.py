"""What a recogniser knows, as the rows of its table. docs/formats.md lists their kinds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import safetensors.torch
import torch

from pipeline.heads.metric import Metric, Scatter, Unlabelled
from pipeline.heads.network import head_of
from pipeline.inspection.bank import Kept
from pipeline.model.network import Model
from pipeline.model.settings import FinetuneSettings
from pipeline.recognition.catalogue import Catalogue
from pipeline.recognition.changes import IMAGES, Changes
from pipeline.recognition.classifier import Calibration, Fitted
from pipeline.recognition.examples import Example, Examples
from pipeline.recognition.knowledge import Finetuned, Knowledge, Mark
from pipeline.recognition.promise import promise
from pipeline.recognition.settings import CalibrationSettings
from pipeline.recognition.table import Table, damaged
from pipeline.schema import Framing, Settings

BY_ENCODER = ("features", "fit", "spare")  # These kinds are followed by the encoder's key.
PICTURES = ("thumbnail", "copy")
Pictures = Callable[[str, Example], bytes | None]  # Finds an example's picture of one of those kinds.
_FACTORS, _SERVED = ("left", "right"), "served."


class Fit(Settings):
    base: dict[str, int]
    fitted: Fitted | None
    on_sphere: bool
    finetune: FinetuneSettings | None
    unlabelled: float | None  # How many residuals its scatter counts as.


def with_fit(knowledge: Knowledge, fit: Fit, t: dict[str, torch.Tensor]) -> Knowledge:
    metric = Metric(t["centre"], tuple(t[name] for name in _FACTORS if name in t)) if "centre" in t else None
    served = {name.removeprefix(_SERVED): value for name, value in t.items() if name.startswith(_SERVED)}
    calibration = fit.fitted and Calibration(fit.fitted, metric, fit.on_sphere, head_of(served) if served else None)
    model = knowledge.model
    return replace(
        knowledge,
        base=fit.base,
        unlabelled=None if fit.unlabelled is None else Unlabelled(t["mean"], Scatter(t["factor"], fit.unlabelled)),
        finetuned=Finetuned.of(model, t, fit.finetune) if fit.finetune else None,
        calibration=calibration or Knowledge.blank(model).calibration,
    )


def read_encoder(table: Table, knowledge: Knowledge, encoder: str) -> tuple[Knowledge, dict[str, dict[str, Any]]]:
    """The knowledge with what was fitted for this encoder, and by image the fields of an example that it decides."""
    (record, blob), spare = table.one(f"fit {encoder}"), table.all(f"spare {encoder}").get("")
    knowledge = with_fit(knowledge, Fit.model_validate(record), safetensors.torch.load(blob))
    rows = table.all(f"features {encoder}").items()
    return (
        replace(knowledge, spare=spare and safetensors.torch.load(spare[1])["features"]),
        {image: {"features": np.frombuffer(data, "<f4"), "pixels": pixels} for image, (pixels, data) in rows},
    )


def read(table: Table, model: Model, encoder: str) -> Knowledge:
    classes = Catalogue.of(table.one("classes")[0])
    record = table.one("settings")[0]
    old_framing = record.pop("old_framing", None)
    knowledge = Knowledge(
        model,
        classes,
        marks={image: Mark.of(**mark) for image, (mark, _) in table.all("marks").items()},
        patches={image: Kept(**safetensors.torch.load(data)) for image, (_, data) in table.all("patches").items()},
        settings=CalibrationSettings(**record),
        old_framing=old_framing and Framing(**old_framing),
    )
    knowledge, embedded = read_encoder(table, knowledge, encoder)

    def example(image: str, box: list[int] | None = None, **facts: Any) -> Example:
        if image not in embedded:
            raise damaged(table.file)
        return Example(classes.names[facts["class_id"]], image, **facts, **embedded[image], box=box and tuple(box))  # type: ignore[arg-type]

    held = {
        role: Examples({image: tuple(example(image, **e) for e in row) for image, (row, _) in table.all(role).items()})
        for role in IMAGES
    }
    return replace(knowledge, **held)  # type: ignore[arg-type]


def _blob(tensors: dict[str, torch.Tensor]) -> bytes:
    return safetensors.torch.save({k: v.clone(memory_format=torch.contiguous_format) for k, v in tensors.items()})


def _write_fit(table: Table, now: Knowledge, encoder: str) -> None:
    tensors: dict[str, torch.Tensor] = dict(now.finetuned.output.state_dict()) if now.finetuned else {}
    if metric := now.calibration and now.calibration.metric:
        tensors |= {"centre": metric.centre, **dict(zip(_FACTORS, metric.factors, strict=False))}
    if served := now.calibration and now.calibration.served:
        tensors |= served.state_dict(prefix=_SERVED)
    if now.unlabelled:
        tensors |= {"mean": now.unlabelled.mean, "factor": now.unlabelled.scatter.factor}
    fit = Fit(
        base=now.base,
        fitted=now.calibration.fitted if now.calibration else None,
        on_sphere=bool(now.calibration and now.calibration.on_sphere),
        finetune=now.finetuned.settings if now.finetuned else None,
        unlabelled=now.unlabelled.scatter.count if now.unlabelled else None,
    )
    table.put(f"fit {encoder}", "", fit.model_dump(), _blob(tensors))


def _write_images(table: Table, changes: Changes, now: Knowledge, encoders: list[str], pictures: Pictures) -> None:
    for role in IMAGES:
        for image, (_, held) in changes.edits[role].items():
            if held:
                table.put(role, image, [example.record() for example in held])
                table.put(f"features {encoders[0]}", image, held[0].pixels, held[0].features.astype("<f4").tobytes())
                for kind in PICTURES:
                    if picture := pictures(kind, held[0]):
                        table.put(kind, image, data=picture)
                continue
            table.delete(role, image)
            if not any(image in getattr(now, other).by_id for other in IMAGES):
                for kind in (*PICTURES, *(f"features {encoder}" for encoder in encoders)):
                    table.delete(kind, image)


def write(table: Table, stored: Knowledge | None, now: Knowledge, encoders: list[str], pictures: Pictures) -> None:
    """Turns a table that holds `stored`, or nothing, into one that holds `now`. The first encoder is the present."""
    changes = Changes.between(stored or Knowledge(now.model), now)
    _write_images(table, changes, now, encoders, pictures)
    for image, (_, mark) in changes.edits["marks"].items():
        table.put("marks", image, mark.record()) if mark else table.delete("marks", image)
    for image, (_, kept) in changes.edits["patches"].items():
        table.put("patches", image, data=_blob({**vars(kept)})) if kept else table.delete("patches", image)
    if not stored or changes.edits["classes"]:
        table.put("classes", "", now.classes.record())
    if not stored or changes.edits["base"] or changes.fitted:
        _write_fit(table, now, encoders[0])
    if now.inspects or not (now.calibration and now.labels):  # It would take too long to work out at each save.
        table.delete("promise")
    elif "calibration" in changes.fitted or changes.edits["settings"] or changes.edits["classes"]:
        table.put("promise", "", promise(now))
    if "spare" in changes.fitted:
        kind = f"spare {encoders[0]}"
        table.delete(kind) if now.spare is None else table.put(kind, data=_blob({"features": now.spare}))
    table.put("settings", "", {**now.settings.model_dump(), "old_framing": now.old_framing and vars(now.old_framing)})
