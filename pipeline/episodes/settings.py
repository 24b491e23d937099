"""What users choose about episodes."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.schema import FILE_ONLY, Settings

Augmentation = Literal["photos", "glyphs", "rotations", "none"]


class TaskSettings(Settings):
    """A size left unset is the appendix's, shrunk to fit the data. A rare class gives the images that it has."""

    n_way: int | None = Field(default=None, ge=1)
    """Support classes a task; for I-PCOC, base classes. Default: 40."""
    n_novel: int | None = Field(default=None, ge=1)
    """Novel classes a task. Default: 10."""
    min_shot: Annotated[int, FILE_ONLY] = Field(default=1, ge=1)
    """Fewest support images a class."""
    max_shot: int | None = Field(default=None, ge=1)
    """Most support images a class. Default: 10."""
    n_query: int | None = Field(default=None, ge=1)
    """Queries a class. Default: 10."""

    @model_validator(mode="after")
    def _shots(self) -> Self:
        if self.max_shot is not None and self.min_shot > self.max_shot:
            raise ValueError("min_shot is above max_shot")
        return self


class AugmentSettings(Settings):
    augment: Augmentation = "photos"
    """photos: crops, mirrors and colour. glyphs: small distortions. rotations: any angle, and mirrors.
    For top blocks or a recogniser, the default is rotations if the images are found to have no upright."""
    train_size: Annotated[int | None, FILE_ONLY] = Field(default=None, ge=16, le=1024)
    """Side of the augmented training crops, if smaller and so faster than the encoder's input."""
    turn_classes: bool = False
    """Treat each quarter turn and mirror image of a class as a class of its own."""

    @model_validator(mode="after")
    def _upright(self) -> Self:
        if self.turn_classes and self.augment == "rotations":
            raise ValueError("turn_classes tells turned images apart, so it cannot go with augment rotations")
        return self


class SeedSettings(Settings):
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Fixes every task, and any starting weights."""


class DomainSettings(Settings):
    domains: list[str] = []
    """Work on the served head across all of these sources, in place of --data."""
