"""Pre-trained backbones from the Hugging Face hub, through timm, transformers or OpenCLIP.

A model file records the architecture, so it opens later with no network.
"""

import json
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pipeline.errors import PcocError
from pipeline.schema import Framing, FramingMode

# The transformers families whose embedding and preprocessing are tested against their authors' classes.
FAMILIES = (
    *("beit", "bit", "clip", "clip_vision_model", "convnext", "convnextv2", "deit", "dinov2", "dinov2_with_registers"),
    *("dinov3_convnext", "dinov3_vit", "ijepa", "mobilenet_v1", "mobilenet_v2", "regnet", "resnet", "siglip"),
    *("siglip_vision_model", "swin", "swinv2", "vit", "vit_mae", "vit_msn"),
)
_EMBEDDINGS = {"clip_vision_model": "projected", "ijepa": "mean", "vit_mae": "unshuffled"}
_OPEN_CLIP = "open_clip_config.json"
_PACKAGES = {"timm": "timm", "transformers": "transformers", "open_clip": "open_clip_torch"}


@dataclass(frozen=True)
class Pretrained:
    module: nn.Module
    architecture: dict[str, Any]
    framing: Framing
    mean: list[float]
    std: list[float]


class _Pooled(nn.Module):
    """One vector an image from a transformers model. `embedding` is one of `_EMBEDDINGS`, or "pooled"."""

    def __init__(self, network: Any, embedding: str) -> None:
        super().__init__()
        # Classification checkpoints of ViT have no weights for its dense pooler.
        if hasattr(getattr(network, "pooler", None), "dense"):
            network.pooler = None
        self.network = network
        self.embedding = embedding

    def forward(self, images: Tensor) -> Tensor:
        options = {}
        if self.embedding == "unshuffled":  # MAE orders its patches by this noise, even when it masks none.
            patches = torch.arange((images.shape[-1] // self.network.config.patch_size) ** 2, device=images.device)
            options["noise"] = patches.float().expand(images.shape[0], -1)
        output = self.network(pixel_values=images, **options)
        if self.embedding == "projected":
            return output.image_embeds
        if self.embedding == "mean":
            return output.last_hidden_state.mean(1)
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


def _config(name: str) -> dict[str, Any]:
    """config.json, unless it is missing or names no architecture and there is OpenCLIP's own."""
    found: dict[str, Any] = {}
    try:
        found = _read_json(name, "config.json")
    except (FileNotFoundError, _library("huggingface_hub.errors").EntryNotFoundError) as error:
        try:
            return _read_json(name, _OPEN_CLIP)
        except OSError:
            raise error from None
    return found if {"model_type", "pretrained_cfg"} & found.keys() else _read_json(name, _OPEN_CLIP)


def download(name: str) -> Pretrained:
    """`name` is a hub repository or a folder that holds a copy of one."""
    try:
        config = _config(name)
        load = (
            _from_timm
            if "pretrained_cfg" in config
            else _from_open_clip
            if "model_cfg" in config
            else _from_transformers
        )
        return load(name, config)
    except PcocError:
        raise
    except _library("huggingface_hub.errors").GatedRepoError:
        raise PcocError(
            f"hf:{name} is a gated model. Accept its terms at https://huggingface.co/{name}, and run `hf auth login`."
        ) from None
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        cause = next(iter(str(error).splitlines()), "")
        raise PcocError(
            f"Cannot load hf:{name} as an image backbone ({cause}). Check the name and the network."
        ) from None


def _source(name: str) -> str:
    return f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}"


def _framing(size: int, mode: FramingMode, fraction: float, bicubic: bool) -> Framing:
    interpolation = "bicubic" if bicubic else "bilinear"
    return Framing(size=size, mode=mode, crop_fraction=min(fraction, 1.0), interpolation=interpolation)  # type: ignore[arg-type]


def _from_timm(name: str, config: dict[str, Any]) -> Pretrained:
    module = _library("timm").create_model(_source(name), pretrained=True, num_classes=0)
    view = module.pretrained_cfg
    mode: FramingMode = "squash" if view.get("crop_mode") == "squash" else "crop"
    framing = _framing(view["input_size"][-1], mode, view.get("crop_pct", 1.0), view.get("interpolation") == "bicubic")
    architecture = {"library": "timm", "name": config["architecture"], "args": config.get("model_args", {})}
    architecture["size"] = framing.size
    return Pretrained(module, architecture, framing, list(view["mean"]), list(view["std"]))


def _from_open_clip(name: str, config: dict[str, Any]) -> Pretrained:
    module = _library("open_clip").create_model(_source(name), require_pretrained=True).visual
    view = module.preprocess_cfg
    model = config["model_cfg"]
    modes: dict[str, FramingMode] = {"shortest": "crop", "longest": "whole", "squash": "squash"}
    size = view["size"] if isinstance(view["size"], int) else view["size"][-1]
    framing = _framing(size, modes[view["resize_mode"]], 1.0, view["interpolation"] != "bilinear")
    kept = {key: model[key] for key in ("embed_dim", "vision_cfg", "quick_gelu") if key in model}
    return Pretrained(module, {"library": "open_clip", "config": kept}, framing, list(view["mean"]), list(view["std"]))


def _from_transformers(name: str, config: dict[str, Any]) -> Pretrained:
    family = config["model_type"]
    if family not in FAMILIES:
        raise PcocError(
            f"hf:{name} is a {family} model, and pcoc does not know how its authors embed an image. "
            f"Use a timm or OpenCLIP copy of it, or one of: {', '.join(FAMILIES)}."
        )
    transformers = _library("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = transformers.AutoModel
    options = {"mask_ratio": 0.0} if family == "vit_mae" else {}
    if family == "clip":
        kind = transformers.CLIPVisionModelWithProjection
        options = {"projection_dim": config.get("projection_dim", 512)}
    elif family == "clip_vision_model" and "CLIPVisionModelWithProjection" in config.get("architectures", ()):
        kind = transformers.CLIPVisionModelWithProjection
    network = kind.from_pretrained(name, trust_remote_code=False, dtype="float32", **options)
    if family == "siglip":
        network = network.vision_model
    saved = {**json.loads(network.config.to_json_string(use_diff=False)), "_name_or_path": ""}
    unprojected = family == "clip_vision_model" and kind is transformers.AutoModel
    embedding = "pooled" if unprojected else _EMBEDDINGS.get(saved["model_type"], "pooled")
    architecture = {"library": "transformers", "config": saved, "embedding": embedding}
    view = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
    mean, std = (view["image_mean"], view["image_std"]) if view.get("do_normalize") else ([0.0] * 3, [1.0] * 3)
    return Pretrained(_Pooled(network, embedding), architecture, _processors_framing(view), list(mean), list(std))


def _processors_framing(view: dict[str, Any]) -> Framing:
    shorter = view["size"].get("shortest_edge")
    bicubic = view.get("resample") == 3
    resized = shorter or view["size"]["height"]
    if shorter and view.get("crop_pct"):  # ConvNeXt's processor, which squashes from 384 pixels on.
        small = shorter < 384
        return _framing(shorter, "crop" if small else "squash", view["crop_pct"] if small else 1.0, bicubic)
    size = view["crop_size"]["height"] if view.get("do_center_crop") else resized
    return _framing(size, "crop" if shorter else "squash", size / resized, bicubic)


def text_tower(name: str) -> tuple[Any, Any] | None:
    """A SigLIP model with both of its towers, and its tokeniser. None if the repository has the image tower alone."""
    transformers = _library("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        if _config(name)["model_type"] != "siglip":
            return None
        network = transformers.SiglipModel.from_pretrained(name, dtype="float32")
        del network.vision_model
        return network, transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError, KeyError, RuntimeError, ImportError) as error:
        cause = next(iter(str(error).strip().splitlines()), "")
        raise PcocError(
            f"Words need the text tower of hf:{name}, which cannot be loaded ({cause}). Check the network."
        ) from None


def rebuild(architecture: dict[str, Any], size: int) -> nn.Module:
    """The network that `download` described, with arbitrary weights."""
    if architecture["library"] not in _PACKAGES:
        raise PcocError(f"This model's backbone needs {architecture['library']!r}, which pcoc does not know.")
    library = _library(architecture["library"])
    if architecture["library"] == "timm":
        # A name with a source prefix would make timm fetch something.
        name = architecture["name"].rpartition(":")[2]
        view = {"input_size": (3, *[architecture.get("size", size)] * 2)}
        # A ViT's position embeddings are as many as its checkpoint's input has patches, which the name need not tell.
        return library.create_model(name, pretrained_cfg_overlay=view, **{**architecture["args"], "num_classes": 0})
    if architecture["library"] == "open_clip":
        vision = {**architecture["config"]["vision_cfg"], "timm_model_pretrained": False}
        no_text = {"vocab_size": 1, "width": 1, "heads": 1, "layers": 1}
        return library.CLIP(**{**architecture["config"], "vision_cfg": vision}, text_cfg=no_text).visual
    library.logging.set_verbosity_error()
    config = library.AutoConfig.for_model(**architecture["config"])
    embedding = architecture.get("embedding", "pooled")
    if embedding == "projected":
        return _Pooled(library.CLIPVisionModelWithProjection(config), embedding)
    return _Pooled(library.AutoModel.from_config(config, trust_remote_code=False), embedding)


def package(architecture: dict[str, Any]) -> str:
    return _PACKAGES[architecture["library"]]
