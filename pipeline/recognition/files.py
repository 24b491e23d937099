"""A saved recogniser: its model's two files, `recognizer.json` and `taught.safetensors`."""

import json
from pathlib import Path

import safetensors.torch
from torch import Tensor

from pipeline.errors import PcocError
from pipeline.model.files import CONFIG, model_files, read_tensors
from pipeline.model.network import Model
from pipeline.recognition.settings import CalibrationSettings
from pipeline.schema import Stored, parse_stored
from pipeline.storage import save_files, saved_file

STATE, TAUGHT = "recognizer.json", "taught.safetensors"


class State(Stored):
    base: list[str]  # The model's base classes that have not been forgotten.
    examples: list[tuple[str, str, str | None]]  # Label, hash and group of each row of `features`.
    head: dict[str, float]
    calibration: CalibrationSettings
    scores: list[float]


def is_recognizer(folder: Path) -> bool:
    return any(saved_file(folder, name).is_file() for name in (STATE, TAUGHT))


def check_target(folder: Path) -> None:
    """Saving replaces a recogniser, and nothing else."""
    if folder.is_file():
        raise PcocError(f"{folder} is a file. A recogniser is saved as a folder.")
    if (folder / CONFIG).exists() and not is_recognizer(folder):
        raise PcocError(f"{folder} holds a model or another program's {CONFIG}. Save the recogniser elsewhere.")


def write(folder: Path, model: Model, state: State, tensors: dict[str, Tensor]) -> None:
    check_target(folder)
    own = {STATE: json.dumps(state.model_dump()).encode(), TAUGHT: safetensors.torch.save(tensors)}
    try:
        save_files(folder, {**model_files(model), **own})
    except OSError as error:
        raise PcocError(f"Cannot save to {folder}: {error.strerror or error}. It still opens as before.") from None


def read(folder: Path) -> tuple[State, dict[str, Tensor]]:
    if not saved_file(folder, STATE).is_file():
        raise PcocError(f"{folder / STATE} is missing. Copy the whole folder again.")
    state = parse_stored(State, saved_file(folder, STATE).read_bytes(), folder / STATE)
    tensors = read_tensors(saved_file(folder, TAUGHT))
    if not {"features", "centre"} <= set(tensors) or len(tensors["features"]) != len(state.examples):
        raise PcocError(f"{folder / TAUGHT} does not belong to {folder / STATE}. Copy the whole folder again.")
    return state, tensors
