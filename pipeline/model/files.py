"""Model folders: `config.json`, `weights.safetensors`, and the served head in `head.safetensors`."""

import hashlib
import os
from copy import deepcopy
from functools import partial
from importlib.metadata import version
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from pipeline.errors import PcocError
from pipeline.heads.network import ServedHead, default_head, head_of
from pipeline.locations import save_files, saved_file, user_path
from pipeline.model import hub
from pipeline.model.deferred import Deferred
from pipeline.model.migrations import migrate_head
from pipeline.model.network import Model, ModelConfig, blank_backbone, blank_model, create_model, refuse_other_encoder
from pipeline.model.settings import SHORT_NAMES, EncoderSettings, FramingSettings
from pipeline.model.variants import split_variant, variant
from pipeline.options import validate
from pipeline.schema import parse_stored, stored_json

CONFIG = "config.json"
WEIGHTS = "weights.safetensors"
HEAD = "head.safetensors"


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of the weights, on the CPU and in the plain memory layout."""
    return {
        name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in module.state_dict().items()
    }


def _weights(module: nn.Module) -> bytes:
    """Less a model's served head."""
    return safetensors.torch.save({k: v for k, v in snapshot(module).items() if not k.startswith("served.")})


def weights_digest(module: nn.Module) -> str:
    return hashlib.sha256(_weights(module)).hexdigest()[:16]


def fingerprints(model: Model, name: str) -> dict[str, str]:
    """What a job records of the model that it starts from. The shipped head is left out, so that a run can go on
    under a release that has another."""
    head = weights_digest(model.served)
    own_head = {} if head == weights_digest(default_head()) else {"head_weights": head}
    return {f"{name}_weights": weights_digest(model), **own_head}


def model_files(model: Model, saved_weights: Path | None = None) -> dict[str, bytes]:
    """Without the weights, if they are saved already."""
    files = {HEAD: _weights(model.served), WEIGHTS: saved_weights.read_bytes() if saved_weights else _weights(model)}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    files[CONFIG] = stored_json(model.config.model_copy(update={"checksums": checksums}))
    return {name: content for name, content in files.items() if not (saved_weights and name == WEIGHTS)}


def save_model(model: Model, folder: Path) -> None:
    save_files(folder, model_files(model))


def read_tensors(path: Path, checksum: str | None = None) -> dict[str, Tensor]:
    try:
        content = path.read_bytes()
        if checksum and hashlib.sha256(content).hexdigest() != checksum:
            raise PcocError(f"{path} is truncated or damaged: its checksum is wrong. Copy it again.")
        return safetensors.torch.load(content)
    except FileNotFoundError:
        raise PcocError(f"{path} is missing. Copy the whole folder again.") from None
    except SafetensorError:
        raise PcocError(f"{path} is truncated or damaged. Copy it again.") from None


def model_folder(path: Path) -> Path:
    """The model at `path`, which may also be a job's output folder."""
    for folder in (folder for folder in (path, path / "model") if saved_file(folder, CONFIG).is_file()):
        return folder
    raise PcocError(f"{path} is not a model or a recogniser: there is no {path / CONFIG}.")


def read_config(folder: Path, prefix: str = "") -> ModelConfig:
    return parse_stored(ModelConfig, saved_file(folder, prefix + CONFIG).read_bytes(), folder / (prefix + CONFIG))


def read_head(path: Path, prefix: str = "") -> ServedHead:
    """The served head of a model or a recogniser. One that never had a head of its own gets today's default."""
    folder = model_folder(path)
    checksum = read_config(folder, prefix).checksums.get(HEAD)
    weights = read_tensors(saved_file(folder, prefix + HEAD), checksum) if checksum else {}
    try:
        return head_of(migrate_head(weights))
    except RuntimeError:
        raise PcocError(f"{folder / HEAD} is not a head that this pcoc knows. Copy the whole folder again.") from None


def named_head(name: str | os.PathLike[str]) -> ServedHead:
    """That of a folder. Without such a folder, "default" is the shipped one and "untrained" has learned nothing."""
    makers = {"default": lambda: deepcopy(default_head()), "untrained": ServedHead}
    path = user_path(name)
    return makers[str(name)]() if name in makers and not path.exists() else read_head(path)


def with_head(model: Model, head: str | os.PathLike[str] | None) -> Model:
    if head:
        model.served = named_head(head)
    return model


def is_hub(name: str) -> bool:
    """Whether it names hub backbones, or a variant of them. A folder comes before `best` and `fast`."""
    plain = split_variant(name)[0]
    return name.startswith("hf:") or (plain in SHORT_NAMES and not any(user_path(n).is_dir() for n in (name, plain)))


def open_model(name: str, view: FramingSettings | None = None) -> Model:
    """A hub backbone, which takes `view`, or a model folder, which must agree with it. Or a variant of either."""
    view = view or FramingSettings()
    plain, changes = split_variant(name)
    if changes and not user_path(name).exists():
        return variant(open_model(plain, view), changes)
    if is_hub(name):
        given = view.model_dump(include={*FramingSettings.model_fields})
        return create_model(validate(EncoderSettings, {**given, "backbone": name}))
    model = load_model(user_path(name))
    refuse_other_encoder(model, view, name)
    return model


def _deferred(config: ModelConfig, weights: dict[str, Tensor], prefix: str) -> nn.Module:
    """It takes its own out of the `weights`."""
    if config.parts:
        return nn.ModuleList(_deferred(part, weights, f"{prefix}{n}.") for n, part in enumerate(config.parts))
    own = {name.removeprefix(prefix): weights.pop(name) for name in list(weights) if name.startswith(prefix)}
    return Deferred(partial(blank_backbone, config), own)


def load_model(path: Path, prefix: str = "", frozen: bool = False) -> Model:
    """`prefix` comes before the names of its files. A `frozen` hub backbone is built only when torch has to run it."""
    head = read_head(path, prefix)
    folder = model_folder(path)
    config = read_config(folder, prefix)
    weights = read_tensors(saved_file(folder, prefix + WEIGHTS), config.checksums.get(WEIGHTS))
    deferred = _deferred(config, weights, "backbone.") if frozen and config.architecture and config.checksums else None
    model = blank_model(config.model_copy(update={"checksums": {}}), deferred)
    try:
        model.load_state_dict(weights | head.state_dict(prefix="served."))
    except RuntimeError:
        raise PcocError(f"{folder / WEIGHTS} does not fit the {config.backbone} in {CONFIG}.") from None
    return model


def requirements(model: Model) -> list[str]:
    """The packages, as installed here, with which MLflow can load this model elsewhere."""
    names = ["mlflow", "torch", "torchvision", "numpy", "scipy", "pandas", "pyarrow", "pillow", "pillow-heif"]
    names += ["pydantic", "pyyaml", "safetensors", "filelock", "faiss-cpu"]
    names += sorted({hub.package(own.architecture) for own in model.config.each_part if own.architecture})
    return [f"{name}=={version(name).partition('+')[0]}" for name in names]
