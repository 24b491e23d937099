"""What users choose about the encoder, the head and the arithmetic."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from pipeline.schema import FILE_ONLY, FramingMode, Intake, Settings

BUILT_IN = ("conv4", "resnet12", "resnet18")
FAST = "hf:facebook/dinov2-small"
SHORT_NAMES = {"fast": FAST, "best": f"hf:google/siglip2-base-patch16-224,{FAST}"}


def joined_names(name: str) -> list[str]:
    """The backbones of `hf:A,hf:B`."""
    return re.split(r",\s*(?=hf:)", name)


class FramingSettings(Settings):
    framing: FramingMode | None = None
    """How a picture becomes a square: crop its centre, pad the whole of it, or squash it.
    Default: whole for objects on a plain background and for very long pictures, and for other photos crop,
    or what a hub backbone's authors do."""
    average_turns: bool | None = None
    """Average an image's features over four quarter turns, for things with no upright. Takes four times as long."""


class IntakeSettings(Settings):
    trim: list[Annotated[str, Field(pattern=r"^(?i:top|right|bottom|left)[=:]\d{1,6}$")]] = []
    """Remove a strip of so many pixels from every image, such as a scale bar: bottom=31. A new recogniser keeps it."""
    channels: list[Annotated[int, Field(ge=1)]] = Field(default=[], max_length=3)
    """For TIFFs with one page a channel, the pages to use as red, green and blue, from 1. A new recogniser keeps it."""
    levels: list[float] = []
    """For images of more than 8 bits, the values that are black and white. A new recogniser keeps them.
    Default: chosen from the first images."""

    @field_validator("levels")
    @classmethod
    def _black_and_white(cls, levels: list[float]) -> list[float]:
        if levels and not (len(levels) == 2 and levels[0] < levels[1]):
            raise ValueError("give two values, the lower one first")
        return levels

    def intake(self) -> Intake | None:
        strips = {edge.lower(): int(pixels) for edge, pixels in (re.split("[=:]", strip) for strip in self.trim)}
        intake = Intake.model_validate({"channels": self.channels, "levels": self.levels or None, **strips})
        return None if intake == Intake() else intake


class ServedSettings(Settings):
    head: str | None = None
    """A model folder whose served head is taken, such as one from --preset domains. Or `default` for the shipped one,
    or `untrained`. Default: the model's own."""


class EncoderSettings(FramingSettings):
    backbone: str | None = None
    """conv4 (the default), resnet12, resnet18, fast, best, hf:NAME from the Hugging Face hub, or your module:Class."""
    image_size: int | None = Field(default=None, ge=16, le=1024)
    """Side of the encoder's input in pixels. Default: a hub backbone's own, else the data's, up to 84.
    For top blocks on small images, or for a recogniser, a smaller one is chosen on the validation images."""
    crop_fraction: Annotated[float | None, FILE_ONLY] = Field(default=None, gt=0, le=1)
    """Central share of the shorter side that is kept. Implies --framing crop. Default: a hub backbone's, else 1."""
    dim: Annotated[int | None, FILE_ONLY] = Field(default=None, ge=1, le=8192)
    """Embedding size. Default: the backbone's width, up to 512."""
    normalize: Annotated[bool | None, FILE_ONLY] = None
    """Put embeddings on a sphere. Default: yes."""
    whiten: Annotated[bool | None, FILE_ONLY] = None
    """Start the output layer by whitening within classes. Default: for a trained backbone, if it validates better."""

    @field_validator("backbone")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        known = (*BUILT_IN, *SHORT_NAMES)
        if name and name not in known and not re.fullmatch(r"hf:.+|[\w.]+:\w+", name):
            raise ValueError(f"use one of {', '.join(known)}, hf:NAME or module:Class")
        return name and SHORT_NAMES.get(name, name)


class HeadSettings(Settings):
    alpha: float | None = Field(default=None, ge=0, lt=1)
    """The CRP's discount α. Default: 0.5."""
    beta: float | None = None
    """The value that the CRP's concentration β is learned from. Default: fitted to the data."""
    noise_var: float | None = Field(default=None, gt=0)
    """Fixes Σε, the variance within a class. Default: measured, and on a sphere then learned."""
    prior_var: float | None = Field(default=None, gt=0)
    """The value that the variance of class means is learned from. Default: fitted to the data."""
    temperature: float | None = Field(default=None, gt=0)
    """Fixes the log-likelihood's divisor; the paper's is 1. Default: learned."""
    count_exponent: float | None = Field(default=None, ge=0, le=1)
    """0 weighs known classes equally; 1 by their counts. Default: 1 in training, then fitted on validation."""

    @model_validator(mode="after")
    def _valid_crp(self) -> Self:
        if self.beta is not None and self.beta <= -(0.5 if self.alpha is None else self.alpha):
            raise ValueError("beta must be above -alpha")
        return self

    def head_values(self) -> dict[str, float]:
        return self.model_dump(include=set(HeadSettings.model_fields), exclude_none=True)


class DeviceSettings(Settings):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes the GPUs that torch can use, if there are any."""
    precision: Literal["auto", "float32", "bf16"] = "auto"
    """The backbone's arithmetic. auto is bf16 where the hardware has it, and float16 on older GPUs.
    Outside training, that is only for a hub backbone."""


class InferenceSettings(DeviceSettings):
    cache: bool = True
    """Keep files' embeddings under $PCOC_HOME/cache, so that they are not embedded again."""


class ComputeSettings(DeviceSettings):
    channels_last: bool = True
    """Keep images in NHWC order, which convolutions prefer."""
    keep_freed_memory: bool = True
    """Stop glibc from returning freed memory, which avoids page faults and raises peak memory."""
    threads: int | None = Field(default=None, ge=1, le=1024)
    """Threads a worker. Default: the cores, shared out."""


class FinetuneSettings(Settings):
    finetune: bool = False
    """Adapt the last linear layer to the support images."""
    finetune_steps: Annotated[int, FILE_ONLY] = Field(default=10, ge=1, le=10_000)
    """Gradient steps of fine-tuning."""
    finetune_lr: float = Field(default=0.0003, gt=0)
    """Fine-tuning's step size, relative to the size of the layer's weights."""
