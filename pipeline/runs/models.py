"""Turns MODEL into a model."""

import tempfile
from pathlib import Path

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.model.files import load_model, model_folder
from pipeline.model.network import Model, create_model
from pipeline.model.settings import EncoderSettings


def open_model(name: str | None) -> Model:
    """A folder, a hub backbone, an MLflow run, or with no name the newest finished model."""

    if name is not None:
        path = Path(name).expanduser()
        if name.startswith("hf:"):
            return create_model(EncoderSettings(backbone=name))
        if model_folder(path) or path.exists() or ("/" in name and not name.startswith("runs:/")):
            return load_model(path)
    from pipeline.runs import tracking

    run_id = tracking.find_model(name and name.removeprefix("runs:/").removesuffix("/model"))
    if run_id is None:
        if name is None:
            raise PcocError("There is no finished model yet. Train one with `pcoc meta-train`, or pass --model.")
        raise PcocError(f"{name} is neither a model folder nor an MLflow run with a model in {tracking.where()}.")
    if name is None:
        warn(f"Using the newest finished model, from the run {run_id}.")
    with tempfile.TemporaryDirectory() as folder:
        return load_model(tracking.download_model(run_id, Path(folder)))


def model_data(model: Model, data: str | None) -> str:
    if data is None and model.config.origin is None:
        raise PcocError("This model was not trained on a store. Name the images with --data.")
    return data or model.config.origin.store  # type: ignore[union-attr]
