"""Model folders: `config.json` and `weights.safetensors`."""

import hashlib
from importlib.metadata import version
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from pipeline.errors import PcocError
from pipeline.model import hub
from pipeline.model.network import Model, ModelConfig, blank_model, create_model, refuse_other_encoder
from pipeline.model.settings import EncoderSettings, FramingSettings
from pipeline.options import validate
from pipeline.schema import parse_stored, stored_json
from pipeline.storage import save_files, saved_file, user_path

CONFIG, WEIGHTS = "config.json", "weights.safetensors"


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of the weights, on the CPU and in the plain memory layout."""
    return {
        name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in module.state_dict().items()
    }


def weights_digest(module: nn.Module) -> str:
    return hashlib.sha256(safetensors.torch.save(snapshot(module))).hexdigest()[:16]


def model_files(model: Model) -> dict[str, bytes]:
    return {
        CONFIG: stored_json(model.config),
        WEIGHTS: safetensors.torch.save(snapshot(model)),
    }


def save_model(model: Model, folder: Path) -> None:
    save_files(folder, model_files(model))


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except FileNotFoundError:
        raise PcocError(f"{path} is missing. Copy the whole folder again.") from None
    except SafetensorError:
        raise PcocError(f"{path} is truncated or damaged. Copy it again.") from None


def model_folder(path: Path) -> Path | None:
    """The model at `path`, which may also be a job's output folder."""
    return next((at for at in (path, path / "model") if saved_file(at, CONFIG).is_file()), None)


def read_config(folder: Path) -> ModelConfig:
    return parse_stored(ModelConfig, saved_file(folder, CONFIG).read_bytes(), folder / CONFIG)


def open_model(name: str, view: FramingSettings | None = None) -> Model:
    """A hub backbone, which takes `view`, or a model folder, which must agree with it."""
    view = view or FramingSettings()
    if name.startswith("hf:"):
        given = view.model_dump(include={*FramingSettings.model_fields})
        return create_model(validate(EncoderSettings, {**given, "backbone": name}))
    model = load_model(user_path(name))
    refuse_other_encoder(model, view, name)
    return model


def load_model(path: Path) -> Model:
    folder = model_folder(path)
    if folder is None:
        raise PcocError(f"{path} is not a model or a recogniser: there is no {path / CONFIG}.")
    config = read_config(folder)
    weights = read_tensors(saved_file(folder, WEIGHTS))
    model = blank_model(config)
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise PcocError(f"{folder / WEIGHTS} does not fit the {config.backbone} in {CONFIG}.") from None
    return model


def requirements(model: Model) -> list[str]:
    """The packages, as installed here, with which MLflow can load this model elsewhere."""
    names = ["mlflow", "torch", "torchvision", "numpy", "scipy", "pandas", "pyarrow", "pillow", "pillow-heif"]
    names += ["pydantic", "pyyaml", "safetensors", "filelock"]
    names += [hub.package(model.config.architecture)] if model.config.architecture else []
    return [f"{name}=={version(name).partition('+')[0]}" for name in names]
