"""What users choose about objectives and the training loop."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.episodes.settings import AugmentSettings, DomainSettings, SeedSettings, TaskSettings
from pipeline.evaluation.settings import ValidationImageSettings
from pipeline.model.settings import ComputeSettings, EncoderSettings, HeadSettings, ServedSettings
from pipeline.schema import FILE_ONLY, Settings, known_or_own
from pipeline.sources.settings import UnlabelledSettings
from pipeline.store.settings import CacheSettings

DOMAIN_IMAGES = 3000


class BudgetSettings(SeedSettings):
    tasks: int = Field(default=1000, ge=1)
    """The budget, in episodes (for pre-training, in batches).
    For top blocks or a recogniser the default is from 100 to 500, by the size and number of the images."""
    steps: int | None = Field(default=None, ge=0)
    """The budget in optimiser steps. Overrides --tasks."""
    tasks_per_step: int | None = Field(default=None, ge=1)
    """Episodes a step, over all workers. Default: one a worker."""
    validate_every: int | None = Field(default=None, ge=1)
    """Steps between validations. Default: a tenth of the run, and at least 20."""
    log_every: Annotated[int, FILE_ONLY] = Field(default=10, ge=1)
    """Steps between logged metrics."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """Least time between checkpoints. Every validation makes one too."""
    weight_decay: Annotated[float, FILE_ONLY] = Field(default=0.05, ge=0)
    """AdamW's decay of the backbone's weights, and of the served head's."""


class BackboneSettings(Settings):
    lr: float | None = Field(default=None, gt=0)
    """The peak learning rate. Default: 0.003 from scratch, and 0.0003 with --init or a frozen backbone.
    For a hub transformer's top blocks 0.00004, and 0.00001 for all of it. For a hub backbone with BatchNorm 0.0001,
    and 0.001 in pre-training."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """muon trains the backbone's convolutions by Muon, without decay. A network from scratch learns sooner by it."""
    train_blocks: int | None = Field(default=None, ge=1)
    """Train only this many of the backbone's last blocks. A ResNet-18 has 8, and a small ViT 12.
    Default: in meta-training a hub transformer, the top third, and otherwise all."""
    chunk_size: int | None = Field(default=None, ge=4)
    """Embed an episode this many images at a time and replay them for the gradient.
    Bounds memory. Default: none; for a hub backbone, what fits."""


class HeadTrainingSettings(Settings):
    head_lr: Annotated[float, FILE_ONLY] = Field(default=0.03, ge=0)
    """Peak learning rate of the head's values. Base classes' means get a tenth of it."""
    served_lr: float = Field(default=0.0003, ge=0)
    """Peak learning rate of the served head's correction."""
    val_tasks: Annotated[int, FILE_ONLY] = Field(default=200, ge=1, le=100_000)
    """Tasks a validation. Five of them count as one inbox."""


class ValidationSettings(ValidationImageSettings):
    validate_on: Literal["served", "plain"] = "served"
    """Choose checkpoints by what predict and discover answer, or by the paper's head. I-PCOC always takes that."""
    validation_head: bool = True
    """Save the model with its head's learnable values refitted on validation classes, not as they trained."""
    fit_images: Annotated[int, FILE_ONLY] = Field(default=2000, ge=1)
    """About how many training images the output layer and the variances are measured on."""


class LoopSettings(ValidationSettings, HeadTrainingSettings, BackboneSettings, BudgetSettings):
    """All that the training loop reads."""


class ObjectiveSettings(Settings):
    setting: Literal["lifelong", "incremental"] = "lifelong"
    """lifelong trains L-PCOC. incremental trains I-PCOC, which keeps the training classes.
    Its streams take the place of lpcoc's or served's episodes."""
    objective: Annotated[str, known_or_own("lpcoc", "served", "names", "pcoc", "protonet")] = "lpcoc"
    """lpcoc is the paper's loss, and served that of predict's and discover's answers, which trains their head too.
    That is the default for a hub transformer's top blocks. Or the appendix's closed-set models pcoc and protonet, or
    your own loss as module:Class. With --domains, names trains how far the head trusts the classes' names."""
    adaptation_weight: Annotated[float, FILE_ONLY] = Field(default=0.1, ge=0)
    """Weight of the adaptation loss."""
    stream_length: Annotated[int, FILE_ONLY] = Field(default=500, ge=2, le=100_000)
    """Images an I-PCOC episode."""
    pseudo_count: Annotated[float, FILE_ONLY] = Field(default=10, ge=1)
    """How many examples a base class's mean counts as."""


class TrainingSettings(CacheSettings, ComputeSettings, AugmentSettings, ServedSettings, EncoderSettings, LoopSettings):
    hold_out: int | None = Field(default=None, ge=0)
    """Images of each training class that are kept for the incremental protocol. Default: as for --init, or 0."""

    @model_validator(mode="after")
    def _halves(self) -> Self:
        if self.hold_out == 1:
            raise ValueError("hold_out must be 0 or at least 2, since half validates and half tests")
        return self


class PretrainingSettings(TrainingSettings):
    batch_size: int = Field(default=64, ge=2)
    """Images a batch, in pre-training. About as many make an episode for top blocks, or for a recogniser."""


class StudentSettings(UnlabelledSettings):
    distil_weight: float = Field(default=3, ge=0)
    """The weight of seeing images as its own model does."""
    guess_weight: float = Field(default=1, ge=0)
    """With --unlabelled, how much a label that discover is sure of counts beside a confirmed one. 0 leaves them out."""


class DomainTrainingSettings(DomainSettings):
    val_domains: list[str] = []
    """The sources that validate it. Default: the last fifth of --domains."""
    backbones: list[str] = Field(default=["hf:facebook/dinov2-small", "hf:timm/resnet18.a1_in1k"], min_length=1)
    """The hub backbones or models that embed each source. The first is saved with the head."""
    domain_images: int = Field(default=DOMAIN_IMAGES, ge=30, le=1_000_000)
    """The most images of a source that are embedded."""


class MetaTrainingSettings(
    PretrainingSettings, HeadSettings, TaskSettings, ObjectiveSettings, StudentSettings, DomainTrainingSettings
):
    pretrain_tasks: int = Field(default=0, ge=0)
    """Pre-train the backbone on this many batches first, in the same run."""
    pretrain_lr: Annotated[float | None, FILE_ONLY] = Field(default=None, gt=0)
    """The peak learning rate of that pre-training. Default: as for `pcoc pretrain`."""
    frozen: bool | None = None
    """Embed the store once, and train only what follows. Default: for hub backbones that are no plain transformer."""
    frozen_images: int | None = Field(default=None, ge=2)
    """The most images of a training class that frozen blocks are run on. Default: all that the budget can use."""
    views: int = Field(default=8, ge=1, le=1000)
    """For top blocks, the most views of an image whose tokens are kept. All but the first are augmented."""

    @model_validator(mode="after")
    def _objective(self) -> Self:
        of_the_head = self.objective in ("served", "names") and not self.pretrain_tasks and self.setting == "lifelong"
        if self.domains and not of_the_head:
            raise ValueError("domains trains only the served head, so use it with --preset domains")
        if self.objective == "names" and not (self.domains and (self.backbone or len(self.backbones) == 1)):
            raise ValueError("the objective names needs --domains and one backbone, so use it with --preset names")
        if self.setting == "incremental" and (self.objective not in ("lpcoc", "served") or self.turn_classes):
            raise ValueError("setting incremental works with neither another objective nor turn_classes")
        return self
