"""What users choose about objectives and the training loop."""

from typing import Literal

from pydantic import Field

from pipeline.schema import Settings


class LoopSettings(Settings):
    tasks: int = Field(default=1000, ge=1)
    """The budget, in episodes (for pre-training, in batches)."""
    steps: int | None = Field(default=None, ge=0)
    """The budget in optimiser steps. Overrides --tasks."""
    tasks_per_step: int | None = Field(default=None, ge=1)
    """Episodes a step, over all workers. Default: one a worker."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Fixes the starting weights and every episode."""
    lr: float | None = Field(default=None, gt=0)
    """AdamW's peak learning rate. Default: 0.003 from scratch, 0.0003 with --init, 0.00001 for a hub backbone."""
    head_lr: float = Field(default=0.03, ge=0)
    """Peak learning rate of the head's values. Base classes' means get a tenth of it."""
    weight_decay: float = Field(default=0.05, ge=0)
    """AdamW's decay of the backbone's weights."""
    chunk_size: int | None = Field(default=None, ge=4)
    """Embed an episode this many images at a time and replay them for the gradient. Bounds memory."""
    validate_every: int | None = Field(default=None, ge=1)
    """Steps between validations. Default: a tenth of the run, and at least 20."""
    validation_head: bool = True
    """Save the model with its head's learnable values refitted on validation classes, not as they trained."""
    val_tasks: int = Field(default=200, ge=1, le=100_000)
    """Tasks a validation."""
    val_images: int = Field(default=100, ge=2)
    """Most images of a class that validation embeds."""
    fit_images: int = Field(default=2000, ge=1)
    """About how many training images the output layer and the variances are measured on."""
    log_every: int = Field(default=10, ge=1)
    """Steps between logged metrics."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """Least time between checkpoints. Every validation makes one too."""


class ObjectiveSettings(Settings):
    setting: Literal["lifelong", "incremental"] = "lifelong"
    """lifelong trains L-PCOC. incremental trains I-PCOC, which keeps the training classes."""
    objective: Literal["lpcoc", "pcoc", "protonet"] = "lpcoc"
    """pcoc and protonet are the appendix's closed-set models."""
    adaptation_weight: float = Field(default=0.1, ge=0)
    """Weight of the adaptation loss."""
    stream_length: int = Field(default=500, ge=2, le=100_000)
    """Images an I-PCOC episode."""
    pseudo_count: float = Field(default=10, ge=1)
    """How many examples a base class's mean counts as."""
