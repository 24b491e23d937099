"""Pre-trained backbones from the Hugging Face hub, through timm or transformers.

A model file records the architecture, so it opens later with no network.
"""

import json
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pipeline.errors import PcocError
from pipeline.schema import Framing


@dataclass(frozen=True)
class Pretrained:
    module: nn.Module
    architecture: dict[str, Any]
    framing: Framing
    mean: list[float]
    std: list[float]


class _Pooled(nn.Module):
    """One vector an image from a transformers model."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        # Classification checkpoints of ViT have no weights for its dense pooler.
        if hasattr(getattr(network, "pooler", None), "dense"):
            network.pooler = None
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        output = self.network(pixel_values=images)
        pooled = getattr(output, "pooler_output", None)
        return output.last_hidden_state[:, 0] if pooled is None else pooled


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise PcocError(f"Hub backbones need {name}. Install pcoc with its extra: pip install '.[hub]'") from None


def _read_json(name: str, file: str) -> dict[str, Any]:
    path = Path(name, file) if Path(name).is_dir() else _library("huggingface_hub").hf_hub_download(name, file)
    return json.loads(Path(path).read_bytes())


def download(name: str) -> Pretrained:
    """`name` is a hub repository or a folder that holds a copy of one."""
    try:
        config = _read_json(name, "config.json")
        return _from_timm(name, config) if "pretrained_cfg" in config else _from_transformers(name)
    except PcocError:
        raise
    except (OSError, ValueError, KeyError) as error:
        cause = next(iter(str(error).splitlines()), "")
        raise PcocError(
            f"Cannot load hf:{name} as an image backbone ({cause}). Check the name and the network."
        ) from None


def _from_timm(name: str, config: dict[str, Any]) -> Pretrained:
    source = "local-dir" if Path(name).is_dir() else "hf-hub"
    module = _library("timm").create_model(f"{source}:{name}", pretrained=True, num_classes=0)
    view = module.pretrained_cfg
    framing = Framing(
        size=view["input_size"][-1],
        crop_fraction=min(view.get("crop_pct", 1.0), 1.0),
        interpolation="bicubic" if view.get("interpolation") == "bicubic" else "bilinear",
    )
    architecture = {"library": "timm", "name": config["architecture"], "args": config.get("model_args", {})}
    return Pretrained(module, architecture, framing, list(view["mean"]), list(view["std"]))


def _from_transformers(name: str) -> Pretrained:
    transformers = _library("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    view = _read_json(name, "preprocessor_config.json")
    network = transformers.AutoModel.from_pretrained(name, trust_remote_code=False, dtype="float32")
    network = getattr(network, "vision_model", network)
    resized = _side(view["size"])
    cropped = _side(view["crop_size"]) if view.get("do_center_crop") else resized
    framing = Framing(
        size=cropped,
        crop_fraction=min(view.get("crop_pct") or cropped / resized, 1.0),
        interpolation="bicubic" if view.get("resample") == 3 else "bilinear",
    )
    config = {**json.loads(network.config.to_json_string(use_diff=False)), "_name_or_path": ""}
    architecture = {"library": "transformers", "config": config}
    return Pretrained(_Pooled(network), architecture, framing, view["image_mean"], view["image_std"])


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]


def rebuild(architecture: dict[str, Any]) -> nn.Module:
    """The network that `download` described, with arbitrary weights."""
    if architecture["library"] == "timm":
        # A name with a source prefix would make timm fetch something.
        name = architecture["name"].rpartition(":")[2]
        return _library("timm").create_model(name, **{**architecture["args"], "num_classes": 0})
    transformers = _library("transformers")
    config = transformers.AutoConfig.for_model(**architecture["config"])
    return _Pooled(transformers.AutoModel.from_config(config, trust_remote_code=False))
