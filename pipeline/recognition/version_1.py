"""Reads format 1 of a recogniser: `recognizer.json` and `taught.safetensors`. Its first save writes format 2."""

from pathlib import Path

from pipeline.errors import PcocError
from pipeline.heads.decision import KnownScores
from pipeline.heads.metric import Metric
from pipeline.model.files import read_tensors
from pipeline.model.network import Model
from pipeline.model.settings import FinetuneSettings
from pipeline.recognition.classifier import Basis, Calibration, Fitted
from pipeline.recognition.examples import Example, Examples
from pipeline.recognition.knowledge import Finetuned, Knowledge
from pipeline.recognition.settings import CalibrationSettings
from pipeline.schema import Stored, parse_stored
from pipeline.storage import saved_file

STATE, TAUGHT = "recognizer.json", "taught.safetensors"


class _State(Stored):
    base: list[str]  # The model's base classes that have not been forgotten.
    examples: list[tuple[str, str, str | None]]  # Label, hash and group of each row of `features`.
    head: dict[str, float]
    calibration: CalibrationSettings
    scores: list[float]


def read(folder: Path, model: Model) -> Knowledge:
    """Its metric is a shift and its score is not rescaled, so it answers as it always did."""
    state = parse_stored(_State, saved_file(folder, STATE).read_bytes(), folder / STATE)
    tensors = read_tensors(saved_file(folder, TAUGHT))
    if not {"features", "centre"} <= set(tensors) or len(tensors["features"]) != len(state.examples):
        raise PcocError(f"{folder / TAUGHT} does not belong to {folder / STATE}. Copy the whole folder again.")
    rows = zip(state.examples, tensors["features"].numpy(), strict=True)
    basis: Basis = "validation" if state.scores == model.config.validation_scores else "left out"
    fitted = Fitted(head=state.head, known=KnownScores(scores=state.scores), basis=basis)
    return Knowledge(
        model=model,
        base={name: k for k, name in enumerate(model.config.base_classes) if name in state.base},
        examples=Examples.of(Example(label, image, features, group) for (label, image, group), features in rows),
        finetuned=Finetuned.of(model, tensors, FinetuneSettings()) if "weight" in tensors else None,
        settings=state.calibration,
        calibration=Calibration(Metric.shift(tensors["centre"]), fitted),
    )
