"""What users choose about a recogniser. It remembers all of these, and None is the default."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pipeline.model.settings import FinetuneSettings
from pipeline.schema import Command, Settings

Share = Annotated[float, Field(gt=0, lt=1)]
Rate = Annotated[Share | None, BeforeValidator(lambda value: None if str(value).lower() == "default" else value)]


class RateSettings(Settings):
    false_alarms: Rate = None
    """The share of known-class images to call new. Default: as last taught; `default` unsets it, to at most 0.05."""
    novel_rate: Rate = None
    """The prior share of images from new classes, for p_novel. Default: as last taught; `default` unsets it."""


class CalibrationSettings(RateSettings):
    escape_rate: Rate = None
    """With --good, the share of defective parts to let pass. Default: as last set; `default` unsets it."""
    groups: bool | None = None
    """Leave out a sub-folder of a class at a time, for bursts of near-duplicates. Default: as last set, or no."""
    calibrate_on: Literal["taught", "validation"] | None = None
    """validation makes predict use the paper's head and threshold as a model trained them.
    Default: as last set, or taught."""


class PictureSettings(Settings):
    thumbnails: bool | None = None
    """Keep a small picture of each taught image, for the review page. Without it no copy is kept either.
    Default: as last set, or yes."""
    copies: bool | None = None
    """Keep a copy of each taught image, for compare, switch and training. Default: as last set, or yes."""


class RememberedSettings(CalibrationSettings, PictureSettings):
    unlabelled_from: str | None = None  # A folder, which a switch reads again.
    finetuning: FinetuneSettings | None = None

    @property
    def pictures(self) -> tuple[str, ...]:
        """The kinds that are kept."""
        if self.thumbnails is False:
            return ()
        return ("thumbnail",) if self.copies is False else ("thumbnail", "copy")


class OnRecognizer(Command):
    recognizer: str
    """A saved recogniser."""
