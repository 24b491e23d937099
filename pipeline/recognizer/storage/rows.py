"""What a recogniser knows, as the rows of its table. docs/formats.md lists their kinds."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import fields, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from pipeline.heads.metric import Scatter, Unlabelled
from pipeline.knowledge.adaptation import UnlabelledImages
from pipeline.knowledge.calibration import Calibration
from pipeline.knowledge.catalogue import Catalogue
from pipeline.knowledge.examples import NO_FEATURES, Example, Examples, Held, records
from pipeline.knowledge.marks import Mark, Statement
from pipeline.knowledge.patch_features import Context, PatchFeatures
from pipeline.knowledge.promise import promise
from pipeline.knowledge.settings import RememberedSettings
from pipeline.knowledge.state import Knowledge
from pipeline.locations import digest
from pipeline.model.network import Model
from pipeline.recognizer.storage.changes import ROLES, Changes, Edits
from pipeline.recognizer.storage.folder import PICTURES, Version
from pipeline.recognizer.storage.table import Row, Table, damaged

Vectors = dict[str, tuple[np.ndarray, str | None]]  # By image id, its features and the hash of its pixels.


def tensor_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({k: v.clone(memory_format=torch.contiguous_format) for k, v in tensors.items()})


def features_row(example: Example) -> Row:
    return example.pixels, example.features.astype("<f4").tobytes()


def vector_of(row: Row) -> tuple[np.ndarray, str | None]:
    pixels, features = row
    return np.frombuffer(features, "<f4"), pixels


def patches_row(patches: PatchFeatures) -> Row:
    tensors = {own.name: getattr(patches, own.name) for own in fields(patches) if own.name != "context"}
    return None, tensor_bytes(tensors | (patches.context._asdict() if patches.context else {}))


def patches_of(row: Row) -> PatchFeatures:
    """Before version 8 they had no context, and a fourth depth."""
    tensors = safetensors.torch.load(row[1])
    context = {name: tensors.pop(name) for name in Context._fields if name in tensors}
    tensors |= {name: tensors[name][:, :3] for name in ("worst", "typical")}
    return PatchFeatures(**tensors, context=Context(**context) if context else None)


def unlabelled_row(unlabelled: UnlabelledImages) -> Row:
    variation = unlabelled.variation
    tensors = {"mean": variation.mean, "factor": variation.scatter.factor}
    if unlabelled.features is not None:
        tensors["features"] = unlabelled.features
    return variation.scatter.count, tensor_bytes(tensors)


def unlabelled_of(row: Row) -> UnlabelledImages:
    residuals, content = row
    tensors = safetensors.torch.load(content)
    return UnlabelledImages(Unlabelled(tensors["mean"], Scatter(tensors["factor"], residuals)), tensors.get("features"))


def _finetuned_of(row: Row, model: Model) -> nn.Linear:
    output = deepcopy(model.output).requires_grad_(False)
    output.load_state_dict(safetensors.torch.load(row[1]))
    return output


def held_of(image: str, stored: list[dict[str, Any]], classes: Catalogue, vectors: Vectors) -> Held:
    features, pixels = vectors.get(image, (NO_FEATURES, None))
    held = []
    for record in stored:
        facts = {**record, "statements": tuple(Statement(*one) for one in record.get("statements", ()))}
        if "box" in record:
            facts["box"] = tuple(record["box"])
        held.append(Example(classes.names[record["class_id"]], image, features, pixels=pixels, **facts))
    return tuple(held)


def read_vectors(table: Table, encoder: str) -> Vectors:
    return {image: vector_of(row) for image, row in table.all(f"features {encoder}").items()}


def with_stored_fit(table: Table, encoder: str, knowledge: Knowledge) -> Knowledge:
    fit = table.all(f"fit {encoder}")
    if "base" not in fit:
        raise damaged(table.file)
    return replace(
        knowledge,
        base=fit["base"][0],
        words=dict(table.all(f"words {encoder}").values()),
        unlabelled=unlabelled_of(fit["unlabelled"]) if "unlabelled" in fit else None,
        finetuned=_finetuned_of(fit["finetuned"], knowledge.model) if "finetuned" in fit else None,
        calibration=Calibration(**fit["calibration"][0]) if "calibration" in fit else None,
    )


def read_knowledge(table: Table, model: Model, encoder: str) -> Knowledge:
    classes = Catalogue.of(table.one("classes")[0])
    vectors = read_vectors(table, encoder)

    def examples(role: str) -> Examples:
        rows = table.all(role)
        return Examples.holding(
            {image: held_of(image, stored, classes, vectors) for image, (stored, _) in rows.items()}
        )

    knowledge = Knowledge(
        model=model,
        classes=classes,
        examples=examples("examples"),
        separate=examples("separate"),
        marks={image: Mark.of(mark) for image, (mark, _) in table.all("marks").items()},
        patches={image: patches_of(row) for image, row in table.all("patches").items()},
        settings=RememberedSettings(**table.one("settings")[0]),
    )
    return with_stored_fit(table, encoder, knowledge)


def _write_images(table: Table, changes: Changes, now: Knowledge, version: Version) -> None:
    for role in ROLES:
        for image, (_, held) in changes.edits[role].items():
            if held:
                table.put(role, image, records(held))
            else:
                table.delete(role, image)
            if held and len(held[0].features):
                table.put(f"features {version.encoder}", image, *features_row(held[0]))
            if not now.holds(image):
                for kind in (*PICTURES, f"features {version.encoder}", f"features {version.previous}"):
                    table.delete(kind, image)


def _write_edits(table: Table, kind: str, edits: Edits, row_of: Callable[[str, Any], Row]) -> None:
    for key, (_, value) in edits.items():
        if value is None:
            table.delete(kind, key)
        else:
            table.put(kind, key, *row_of(key, value))


def _fit_row(name: str, value: Any) -> Row:
    if name == "calibration":
        return value.model_dump(), b""
    return unlabelled_row(value) if name == "unlabelled" else (None, tensor_bytes(value.state_dict()))


def write_changes(table: Table, changes: Changes, now: Knowledge, version: Version) -> None:
    """After them, the table holds `now`."""
    edits = changes.edits
    _write_images(table, changes, now, version)
    _write_edits(table, "marks", edits["marks"], lambda _, mark: (mark.record(), b""))
    _write_edits(table, "patches", edits["patches"], lambda _, own: patches_row(own))
    for words, (_, vector) in edits["words"].items():
        table.put(f"words {version.encoder}", digest(words), words, vector)
    _write_edits(table, f"fit {version.encoder}", edits["fit"], _fit_row)
    table.put(f"fit {version.encoder}", "base", now.base)
    table.put("settings", "", now.settings.model_dump())
    table.put("version", "", version.model_dump())
    if edits["classes"] or not table.keys("classes"):
        table.put("classes", "", now.classes.record())
    if now.inspects or not (now.calibration and now.labels):  # It would take too long to work out at each save.
        table.delete("promise")
    elif edits["fit"] or edits["settings"] or edits["classes"]:
        table.put("promise", "", promise(now))
