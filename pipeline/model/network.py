"""A whole model: backbone, output layer, the paper's head, the served head and, for I-PCOC, the base classes."""

import threading
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor, nn

from pipeline.errors import PcocError
from pipeline.heads.balance import balance
from pipeline.heads.network import default_head
from pipeline.heads.posterior import PosteriorHead
from pipeline.heads.statistics import Classes
from pipeline.images.depth import common_levels
from pipeline.images.framing import suitable_mode
from pipeline.model import backbones, hub
from pipeline.model.compute import Compute
from pipeline.model.deferred import Deferred
from pipeline.model.migrations import migrate_config
from pipeline.model.settings import EncoderSettings, FramingSettings, IntakeSettings, joined_names
from pipeline.model.taps import tapped
from pipeline.schema import Framing, Intake, Levels, Settings, Stored

MAX_DEFAULT_DIM = 512
MIDDLE = (0.5, 0.75)  # Shares of the backbone's depth.
ID_START = 12  # Characters.
_BUILDING = threading.Lock()
HeadName = Literal["served", "paper"]


def named(head: HeadName, values: dict[str, Any]) -> dict[str, Any]:
    """Both heads have an α, a β and so on, so a log says whose they are."""
    return {f"{head}_{name}": value for name, value in values.items()}


class Origin(Settings):
    """What a model was trained on. Later jobs take their defaults from it."""

    job: str
    run_id: str
    store: str
    fingerprint: str
    hold_out: int = 0
    settings: dict[str, Any] = {}
    classes: list[str] = []  # That it was trained on, in this run or an earlier one.
    # Of a model that was trained for a recogniser, the starts of its training images' ids.
    labelled: list[str] = []
    unlabelled: list[str] = []


class ModelConfig(Stored):
    """`config.json`."""

    format_version: int = 7
    backbone: str
    architecture: dict[str, Any] | None = None
    framing: Framing
    framing_open: bool = False  # Nobody has chosen its mode, so the first images will.
    average_turns: bool = False
    middle_layers: bool = False
    intake: Intake | None = None
    mean: list[float] = [0.5, 0.5, 0.5]
    std: list[float] = [0.25, 0.25, 0.25]
    # Of joined backbones. The fields above are then the first one's, but all share its turns and its intake.
    parts: list["ModelConfig"] = []
    width: int
    dim: int
    normalize: bool = True
    setting: Literal["lifelong", "incremental"] = "lifelong"
    base_classes: list[str] = []
    pseudo_count: float = 10.0
    origin: Origin | None = None
    validation_scores: list[float] = []  # Quantiles of the novelty score on known classes in validation tasks.
    checksums: dict[str, str] = {}  # SHA-256 of the folder's other files.

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return migrate_config(fields)

    @property
    def each_part(self) -> list["ModelConfig"]:
        """A plain model is its own only part."""
        return self.parts or [self]

    @property
    def captioned(self) -> bool:
        """Whether the backbone is the image tower of a SigLIP model."""
        return (self.architecture or {}).get("config", {}).get("model_type") == "siglip_vision_model"

    @property
    def for_detail(self) -> int:
        """The part to take where only one is used. One that learned from captions sees less of small things."""
        return next((place for place, part in enumerate(self.parts) if not part.captioned), 0)

    def framed_whole(self) -> "ModelConfig":
        framing = self.framing.model_copy(update={"mode": "whole", "crop_fraction": 1.0})
        return self.model_copy(update={"framing": framing, "parts": [part.framed_whole() for part in self.parts]})


def side_by_side(features: Sequence[Tensor]) -> Tensor:
    """The features (N, ·) of a model's parts, as its own. Joined ones have a mean square of 1 in each part."""
    if len(features) == 1:
        return features[0]
    return torch.cat([nn.functional.normalize(part) * part.shape[1] ** 0.5 for part in features], 1)


class Model(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, backbone: nn.Module) -> None:
        super().__init__()
        self.config = config
        self.backbone = backbone
        self.output = nn.Linear(config.width, config.dim)
        nn.init.eye_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.head = PosteriorHead(noise_var=0.5, prior_var=0.5)
        self.served = deepcopy(default_head())
        self.base_means = nn.Parameter(torch.zeros(len(config.base_classes), config.dim))
        self.register_buffer("mean", 255 * torch.tensor(config.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(config.std).view(3, 1, 1), persistent=False)
        self.eval()

    def revise(self, **changes: Any) -> None:
        self.config = self.config.model_copy(update=changes)

    def settle_framing(self, sample: Iterable[Image.Image]) -> None:
        """If the framing is still open, chooses it by these pictures. Call it before anything is embedded."""
        if self.config.framing_open and (mode := suitable_mode(sample)):
            settled = self.config.framed_whole() if mode == "whole" else self.config
            self.config = settled.model_copy(update={"framing_open": False})

    def settle_levels(self, spreads: Sequence[Levels]) -> None:
        """Chooses one scale for images of more than 8 bits, from the range of each of the first ones."""
        intake = self.config.intake or Intake()
        if spreads and not intake.levels:
            self.revise(intake=intake.model_copy(update={"levels": common_levels(spreads)}))

    def parts(self) -> list["Model"]:
        """Each joined backbone as a model of its own, which shares its weights. Or else this one."""
        if not self.config.parts:
            return [self]
        shared = {"average_turns": self.config.average_turns, "intake": self.config.intake}
        pairs = zip(self.config.parts, self.backbone.children(), strict=True)
        found = [blank_model(config.model_copy(update=shared), backbone) for config, backbone in pairs]
        for part in found:
            part.mean = part.mean.to(self.mean.device)
            part.std = part.std.to(self.mean.device)
        return found

    def sharing_backbone(self) -> "Model":
        """A copy of all that follows the backbone."""
        return deepcopy(self, {id(self.backbone): self.backbone})

    def at_size(self, size: int) -> "Model":
        """A copy with another input size, which shares the backbone."""
        other = self.sharing_backbone()
        other.revise(framing=self.config.framing.model_copy(update={"size": size}))
        return other

    def built(self, compute: Compute) -> nn.Module:
        """The backbone, ready to run."""
        if isinstance(self.backbone, Deferred):
            with _BUILDING:
                waiting = self.backbone
                if isinstance(waiting, Deferred):
                    backbone = waiting.built()
                    compute.place(backbone)
                    self.backbone = backbone
        return self.backbone

    def _last(self, images: Tensor, compute: Compute) -> Tensor:
        if self.config.parts:
            raise PcocError("Joined backbones stay frozen. Train one of them alone, or let them teach a student.")
        backbone = self.built(compute)
        scaled = (images.permute(0, 3, 1, 2) - self.mean) / self.std
        with compute.autocast():
            return backbone(scaled.contiguous(memory_format=compute.memory_format)).flatten(1).float()

    def maps(self, images: Tensor, compute: Compute, depths: Sequence[float]) -> list[Tensor]:
        """Features (N, h, w, C) of the images' patches, at these shares of the backbone's depth."""
        with tapped(self.built(compute), depths, finish=False) as maps:
            self._last(images, compute)
        return maps

    def features(self, images: Tensor, compute: Compute) -> Tensor:
        """Images (N, H, W, 3) with values 0 to 255, to backbone features (N, width)."""
        if not self.config.middle_layers:
            return self._last(images, compute)
        with tapped(self.built(compute), MIDDLE) as maps:
            last = self._last(images, compute)
        means = (nn.functional.normalize(patches, dim=-1).mean((1, 2)) for patches in maps)
        return torch.cat([nn.functional.normalize(part) for part in (last, *means)], 1)

    def encode(self, images: Tensor, compute: Compute, runtime: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """The features that the model is used with: if it averages turns, their mean over four quarter turns.

        A `runtime` takes the place of `features`.
        """
        features = runtime or partial(self.features, compute=compute)
        if not self.config.average_turns:
            return features(images)
        turned = [images, images.flip(1, 2)]
        turned += [view.transpose(1, 2).flip(1) for view in turned]
        return torch.stack([features(view) for view in turned]).mean(0)

    def project(self, features: Tensor, output: nn.Linear | None = None) -> Tensor:
        """Features (..., width) to embeddings (..., D). On the sphere, a dimension has variance 1."""
        z = (output or self.output)(features)
        return nn.functional.normalize(z, dim=-1) * self.config.dim**0.5 if self.config.normalize else z

    @property
    def has_plain_output(self) -> bool:
        """Whether its embeddings are the backbone's own, as they are until it is trained."""
        return torch.equal(self.output.weight.cpu(), torch.eye(self.config.width))

    def balance(self, z: Tensor) -> Tensor:
        """(D,): the weights of joined parts, from some embeddings. A trained output layer has learned its own."""
        if self.config.parts and self.has_plain_output:
            return balance(z, [part.width for part in self.config.parts])
        return z.new_ones(self.config.dim)

    def head_values(self, head: HeadName) -> dict[str, float]:
        return named(head, (self.served.posterior if head == "served" else self.head).values())

    def base(self) -> Classes:
        """The base classes, as if each had been seen `pseudo_count` times at its mean."""
        means = self.base_means.double()
        return Classes(means.new_full(means.shape[:1], self.config.pseudo_count), self.config.pseudo_count * means)

    def set_base(self, names: list[str], means: Tensor) -> None:
        self.revise(base_classes=names)
        self.base_means = nn.Parameter(means.detach().to(self.output.weight).clone())


@torch.no_grad()
def measured_width(model: Model) -> int:
    size = model.config.framing.size
    device = model.mean.device
    try:
        return model.features(torch.zeros(2, size, size, 3, device=device), Compute(device, channels_last=False)).shape[
            1
        ]
    except Exception as error:
        raise PcocError(
            f"The backbone {model.config.backbone} must map images (N, 3, {size}, {size}) to a tensor (N, ...), "
            f"but failed: {error}. Check --image-size."
        ) from None


def joined(parts: Sequence[Model]) -> Model:
    """Of hub backbones, with a plain output layer."""
    width = sum(part.config.width for part in parts)
    name = ",".join(part.config.backbone for part in parts)
    configs = [part.config.model_copy(update={"framing_open": False}) for part in parts]
    config = parts[0].config.model_copy(update={"backbone": name, "parts": configs, "width": width, "dim": width})
    return blank_model(config, nn.ModuleList(part.backbone for part in parts))


def create_model(settings: EncoderSettings, default_size: int = 84) -> Model:
    names = joined_names(settings.backbone or "conv4")
    if len(names) == 1:
        return _one_backbone(names[0], settings, default_size)
    if settings.dim:
        raise PcocError("Joined backbones keep all of their features, so they take no dim.")
    return joined([_one_backbone(name, settings, default_size) for name in names])


def _one_backbone(name: str, settings: EncoderSettings, default_size: int) -> Model:
    fields: dict[str, Any] = {}
    if name.startswith("hf:"):
        found = hub.download(name.removeprefix("hf:"))
        backbone = found.module
        framing = found.framing
        fields = {"architecture": found.architecture, "mean": found.mean, "std": found.std}
    else:
        backbone = backbones.build(name, settings.image_size or default_size)
        framing = Framing(size=default_size)
    mode = settings.framing or ("crop" if settings.crop_fraction else framing.mode)
    fraction = framing.crop_fraction if mode == framing.mode else 1.0
    if mode == "crop" and settings.crop_fraction:
        fraction = settings.crop_fraction
    size = settings.image_size or framing.size
    framing = Framing(size=size, mode=mode, crop_fraction=fraction, interpolation=framing.interpolation)
    with torch.random.fork_rng(devices=[]):
        width = measured_width(Model(ModelConfig(backbone=name, framing=framing, width=1, dim=1), backbone))
    dim = settings.dim or (width if fields else min(width, MAX_DEFAULT_DIM))
    if dim > width:
        raise PcocError(f"dim {dim} is more than the {width} features that {name} gives.")
    config = ModelConfig(
        backbone=name,
        framing=framing,
        framing_open=not (settings.framing or settings.crop_fraction),
        average_turns=bool(settings.average_turns),
        width=width,
        dim=dim,
        normalize=settings.normalize is not False,
        **fields,
    )
    return Model(config, backbone)


def blank_backbone(config: ModelConfig) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        if config.parts:
            return nn.ModuleList(map(blank_backbone, config.parts))
        if config.architecture:
            return hub.rebuild(config.architecture, config.framing.size)
        return backbones.build(config.backbone, config.framing.size)


def blank_model(config: ModelConfig, backbone: nn.Module | None = None) -> Model:
    """The model that `config` describes, ready for its weights."""
    with torch.random.fork_rng(devices=[]):
        return Model(config, blank_backbone(config) if backbone is None else backbone)


def refuse_other_encoder(model: Model, settings: FramingSettings, name: str) -> None:
    """A model that has been trained or taught keeps the way in which it sees images."""
    own = model.config
    fixed = {
        **own.model_dump(include={"backbone", "dim", "normalize", "average_turns"}),
        "image_size": own.framing.size,
        "framing": own.framing.mode,
        "crop_fraction": own.framing.crop_fraction,
    }
    for key, value in fixed.items():
        asked = getattr(settings, key, None)
        if asked not in (None, value):
            raise PcocError(f"{name} has {key} {value}, but the flags or the preset ask for {asked}. Make them agree.")


def take_in(model: Model, settings: IntakeSettings) -> Model:
    model.revise(intake=settings.intake() or model.config.intake)
    return model
