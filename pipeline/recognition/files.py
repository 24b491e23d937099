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
from pipeline.storage import replace_folder, settled

STATE, TAUGHT = "recognizer.json", "taught.safetensors"


class State(Stored):
    base: list[str]  # The model's base classes that have not been forgotten.
    examples: list[tuple[str, str, str | None]]  # Label, hash and group of each row of `features`.
    head: dict[str, float]
    calibration: CalibrationSettings
    scores: list[float]


def is_recognizer(folder: Path) -> bool:
    return (settled(folder) / STATE).is_file()


def check_target(folder: Path) -> None:
    """Saving replaces a recogniser, and nothing else."""
    if folder.is_file():
        raise PcocError(f"{folder} is a file. A recogniser is saved as a folder.")
    if (folder / CONFIG).exists() and not is_recognizer(folder):
        raise PcocError(f"{folder} holds a model or another program's {CONFIG}. Save the recogniser elsewhere.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise PcocError(f"A save replaces {folder.resolve()} as a whole. Run the command from outside that folder.")


def write(folder: Path, model: Model, state: State, tensors: dict[str, Tensor]) -> None:
    check_target(folder)
    own = {STATE: json.dumps(state.model_dump()).encode(), TAUGHT: safetensors.torch.save(tensors)}
    try:
        replace_folder(folder, {**model_files(model), **own})
    except OSError as error:
        raise PcocError(f"Cannot save to {folder}: {error.strerror or error}. What was there is unchanged.") from None


def read(folder: Path) -> tuple[State, dict[str, Tensor]]:
    folder = settled(folder)
    if not (folder / STATE).is_file():
        raise PcocError(f"{folder / STATE} is missing. Copy the whole folder again.")
    state, tensors = (
        parse_stored(State, (folder / STATE).read_bytes(), folder / STATE),
        read_tensors(folder / TAUGHT),
    )
    if not {"features", "centre"} <= set(tensors) or len(tensors["features"]) != len(state.examples):
        raise PcocError(f"{folder / TAUGHT} does not belong to {folder / STATE}. Copy the whole folder again.")
    return state, tensors
