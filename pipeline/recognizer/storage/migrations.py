"""Turns a recogniser of any earlier version into today's rows.

Labels, images, groups, marks and settings are carried over. Scores are not, so it is calibrated afresh.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
from torch import Tensor

from pipeline.console import encodable, warn
from pipeline.errors import PcocError
from pipeline.images.decoding import UnreadableImage
from pipeline.images.positions import without_position
from pipeline.locations import digest, save_files, saved_file
from pipeline.model.files import CONFIG, WEIGHTS, load_model, model_files, read_config, read_tensors
from pipeline.recognizer.storage.folder import (
    FORMER_FILES,
    PICTURES,
    STATE,
    RecognizerFormat,
    TableFiles,
    Version,
    config_checksum,
    format_of,
)
from pipeline.recognizer.storage.rows import tensor_bytes
from pipeline.recognizer.storage.table import TAUGHT, Damaged, Table, damaged, transaction
from pipeline.schema import Stored, parse_stored, stored_json

_TENSORS, _REVIEW = FORMER_FILES


class _StateV1(Stored):
    base: list[str]  # The model's base classes that have not been forgotten.
    examples: list[tuple[str, str, str | None]]  # Label, hash and group of each row of `features`.
    head: dict[str, float]
    calibration: dict[str, Any]
    scores: list[float]


class _Review(Stored):
    skipped: frozenset[str] = frozenset()
    rejected: dict[str, frozenset[str]] = {}  # By image, the labels that it was dropped from.


class _OldExample(NamedTuple):
    role: str
    label: str
    id: str  # A hash of its pixels.
    features: np.ndarray
    group: str | None
    source: str | None = None


def _read_review(file: Path) -> _Review:
    """A damaged one must not keep the recogniser from opening."""
    try:
        return parse_stored(_Review, file.read_bytes(), file) if file.exists() else _Review()
    except PcocError as error:
        warn(f"{error} Confirmed labels are safe. Restore it before the next change, or what was skipped comes back.")
        return _Review()


def _put_labels(new: Table, folder: Path, version: Version, examples: list[_OldExample], base: Iterable[str]) -> None:
    """Before version 3, classes had no ids. They get ones that follow from their names, so that two readers agree."""
    review = _read_review(folder / _REVIEW)
    names = [*base, *(example.label for example in examples), *sorted(set().union(*review.rejected.values()))]
    new.put("classes", "", {digest(name): {"name": encodable(name)} for name in names})
    held = defaultdict[tuple[str, str], list[dict[str, str | None]]](list)
    broken = 0
    for example in examples:
        held[example.role, example.id].append(
            {"class_id": digest(example.label), "group": example.group, "source": example.source}
        )
        if np.isfinite(example.features).all():
            new.put(f"features {version.encoder}", example.id, example.id, example.features.astype("<f4").tobytes())
        else:
            broken += 1
    if broken:
        warn(f"{broken:,} taught images in {folder} have no usable features, and are not used. Teach them again.")
    for (role, image), own in held.items():
        new.put(role, image, own)
    for image in sorted({*review.skipped, *review.rejected}):
        rejected = sorted(map(digest, review.rejected.get(image, ())))
        new.put("marks", image, {"skipped": image in review.skipped, "rejected": rejected})
    new.put("config", "", config_checksum(saved_file(folder, CONFIG).read_bytes()))
    new.put("version", "", version.model_dump())


def _put_fit(
    new: Table, encoder: str, base: dict[str, int], residuals: float | None, tensors: dict[str, Tensor]
) -> None:
    """All versions had the fine-tuned layer and the unlabelled images' scatter among one set of tensors."""
    new.put(f"fit {encoder}", "base", base)
    if "weight" in tensors:
        new.put(f"fit {encoder}", "finetuned", data=tensor_bytes({name: tensors[name] for name in ("weight", "bias")}))
    if residuals is not None:
        own: dict[str, Tensor] = {name: tensors[name] for name in ("mean", "factor", "features") if name in tensors}
        new.put(f"fit {encoder}", "unlabelled", residuals, tensor_bytes(own))


def _from_version_1(folder: Path, new: Table) -> None:
    text = saved_file(folder, STATE).read_bytes()
    state = parse_stored(_StateV1, text, folder / STATE)
    tensors = read_tensors(saved_file(folder, _TENSORS))
    if len(tensors.get("features", ())) != len(state.examples):
        raise PcocError(f"{folder / _TENSORS} does not belong to {folder / STATE}. Copy the whole folder again.")
    version = Version(id=hashlib.sha256(text).hexdigest()[:32], save="0", encoder=config_checksum(text))
    rows = zip(state.examples, tensors["features"].numpy(), strict=True)
    examples = [_OldExample("examples", label, image, features, group) for (label, image, group), features in rows]
    base = {name: k for k, name in enumerate(read_config(folder).base_classes) if name in state.base}
    _put_labels(new, folder, version, examples, base)
    _put_fit(new, version.encoder, {digest(name): k for name, k in base.items()}, None, tensors)
    new.put("settings", "", {**state.calibration, "finetuning": {} if "weight" in tensors else None})


def _from_version_2(folder: Path, new: Table) -> None:
    with transaction(saved_file(folder, TAUGHT)) as old:
        name, revision, text, blob = old.execute("select id, revision, record, tensors from state").fetchone()
        rows = old.execute("select role, label, id, features, grp, source from examples order by rowid").fetchall()
        thumbnails = old.execute("select id, jpeg from thumbnails").fetchall()
    examples = [
        _OldExample(role, json.loads(label), image, np.frombuffer(z, "<f4"), json.loads(group), json.loads(source))
        for role, label, image, z, group, source in rows
    ]
    for image, jpeg in thumbnails:
        new.put("thumbnail", image, data=jpeg)
    record = json.loads(text)
    version = Version(id=name, save=str(revision), encoder=digest(name))
    base = {digest(label): k for label, k in record["base"].items()}
    _put_labels(new, folder, version, examples, record["base"])
    _put_fit(new, version.encoder, base, record["unlabelled"], safetensors.torch.load(blob))
    without_pictures = not thumbnails and any(example.source for example in examples)
    new.put("settings", "", _settings(record["settings"], record["finetune"], without_pictures))


def _settings(old: dict[str, Any], finetuning: dict[str, Any] | None, without_pictures: bool) -> dict[str, Any]:
    """That no pictures are wanted was not remembered, but it shows."""
    kept = {name: value for name, value in old.items() if name != "old_framing"}
    return kept | {"finetuning": finetuning, "thumbnails": False if without_pictures else None}


def _from_version_3(folder: Path, new: Table) -> None:
    """Or 4. Their pictures are valid as they are, and stay in their file."""
    with Table.reading(saved_file(folder, TAUGHT)) as old:
        version = Version.of(old)
        encoders = list(filter(None, [version.encoder, version.previous]))
        for kind in ("version", "classes", "marks", "patches", *(f"features {encoder}" for encoder in encoders)):
            for key, row in old.all(kind).items():
                new.put(kind, key, *row)
        of_files = False
        for role in ("examples", "separate"):
            for image, (held, _) in old.all(role).items():
                new.put(role, image, [{name: v for name, v in record.items() if name != "has_copy"} for record in held])
                of_files = of_files or "content" in held[0]
        for encoder in encoders:
            fit, blob = old.one(f"fit {encoder}")
            tensors = safetensors.torch.load(blob)
            for _, features in old.all(f"spare {encoder}").values():
                tensors |= safetensors.torch.load(features)
            _put_fit(new, encoder, fit["base"], fit["unlabelled"], tensors)
        finetuning = old.one(f"fit {version.encoder}")[0]["finetune"]
        new.put("settings", "", _settings(old.one("settings")[0], finetuning, of_files and not old.keys("thumbnail")))
        new.put("config", "", version.encoder)


_READERS = {1: _from_version_1, 2: _from_version_2, 3: _from_version_3, 4: _from_version_3}


@lru_cache(4)
def _migrated(folder: Path, state: object) -> tempfile.TemporaryDirectory[str]:
    """`state` tells the folder's contents from earlier ones."""
    scratch = tempfile.TemporaryDirectory()
    with Table.creating(Path(scratch.name, TAUGHT)) as new:
        try:
            _READERS[format_of(folder)](folder, new)
        except PcocError:
            raise
        except (ValueError, TypeError, KeyError, safetensors.SafetensorError):
            raise damaged(folder / TAUGHT) from None
    return scratch


def migrate(folder: Path) -> TableFiles:
    """Into a temporary file, so that reading changes nothing and works where writing is not allowed."""
    files = [saved_file(folder, name) for name in (STATE, TAUGHT, _TENSORS, _REVIEW, CONFIG)]
    state = tuple(
        (found.st_ino, found.st_ctime_ns, found.st_size) for found in map(os.stat, filter(os.path.exists, files))
    )
    rows = Path(_migrated(folder, state).name, TAUGHT)
    return TableFiles(rows, pictures=saved_file(folder, TAUGHT) if format_of(folder) >= 3 else rows)


def _copy_pictures(old: Table, new: Table) -> None:
    for kind in PICTURES:
        for image in old.keys(kind):
            with suppress(Damaged, UnreadableImage):  # Teaching the image again makes another.
                if row := old.get(kind, image):
                    new.put(kind, image, data=without_position(row[1]))


def migrate_in_place(folder: Path) -> None:
    """The weights stay where they are."""
    files = migrate(folder)
    model = model_files(load_model(folder, frozen=True), saved_weights=folder / WEIGHTS)

    def write_table(file: Path) -> None:
        shutil.copyfile(files.rows, file)
        with Table.reading(files.pictures) as old, Table.writing(file) as new:
            _copy_pictures(old, new)
            new.put("config", "", config_checksum(model[CONFIG]))

    with Table.reading(files.rows) as rows:
        if rows.one("config")[0] != config_checksum((folder / CONFIG).read_bytes()):
            raise damaged(folder / CONFIG)
    save_files(folder, {**model, STATE: stored_json(RecognizerFormat()), TAUGHT: write_table})
    for name in FORMER_FILES:
        (folder / name).unlink(missing_ok=True)
