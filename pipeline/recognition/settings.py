"""What users choose about a recogniser's calibration."""

from typing import Literal

from pydantic import Field

from pipeline.schema import Settings


class CalibrationSettings(Settings):
    false_alarms: float | None = Field(default=None, gt=0, lt=1)
    """The share of known-class images to call new. Default: as last set, or 0.05."""
    novel_rate: float | None = Field(default=None, gt=0, lt=1)
    """The prior share of images from new classes, for p_novel. Default: as last set, or the CRP's."""
    groups: bool | None = None
    """Leave out a sub-folder of a class at a time, for bursts of near-duplicates. Default: as last set, or no."""
    calibrate_on: Literal["taught", "validation"] | None = None
    """validation keeps a trained model's head, for images like its own data. Default: as last set, or taught."""
