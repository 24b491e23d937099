"""Turns MODEL into a model."""

import tempfile
from copy import deepcopy
from pathlib import Path

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.locations import user_path
from pipeline.model import files
from pipeline.model.network import Model, refuse_other_encoder
from pipeline.model.settings import FramingSettings
from pipeline.model.variants import split_variant, variant


def find_model(name: str | None, view: FramingSettings | None = None) -> Model:
    """A folder, a hub backbone, an MLflow run, or with no name the newest finished model."""
    if name is not None and (
        files.is_hub(name)
        or any(user_path(folder).exists() for folder in (name, split_variant(name)[0]) if folder)
        or ("/" in name and not name.startswith("runs:/"))
    ):
        return files.open_model(name, view)
    from pipeline.runs import tracking  # Only a run's name needs MLflow.

    run_id = tracking.run_with_model(name and name.removeprefix("runs:/").removesuffix("/model"))
    if run_id is None:
        if name is None:
            raise PcocError("There is no finished model yet. Train one with `pcoc meta-train`, or pass --model.")
        raise PcocError(f"{name} is neither a model folder nor an MLflow run with a model in {tracking.where()}.")
    if name is None:
        warn(f"Using the newest finished model, from the run {run_id}.")
    with tempfile.TemporaryDirectory() as folder:
        model = files.load_model(tracking.download_model(run_id, Path(folder)))
    refuse_other_encoder(model, view or FramingSettings(), name or "The newest model")
    return model


def model_data(model: Model, data: str | None) -> str:
    if data is None and model.config.origin is None:
        raise PcocError("This model was not trained on a store. Name the images with --data.")
    return data or model.config.origin.store  # type: ignore[union-attr]


def other_model(name: str, present: Model, view: FramingSettings | None = None) -> Model:
    """Any model, or with a name such as `+turns` a variant of the present one. A hub backbone takes its head."""
    plain, changes = split_variant(name)
    if not plain:
        return variant(deepcopy(present), changes)
    model = find_model(name, view)
    if files.is_hub(name):
        model.served = deepcopy(present.served)
    return model
