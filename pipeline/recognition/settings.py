"""What users choose about a recogniser."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.schema import Settings

Share = Annotated[float, Field(gt=0, lt=1)]


class CalibrationSettings(Settings):
    """As a recogniser remembers them. None is the default."""

    false_alarms: Share | None = None
    novel_rate: Share | None = None
    escape_rate: Share | None = None
    groups: bool | None = None
    calibrate_on: Literal["taught", "validation"] | None = None
    copies: bool | None = None
    unlabelled_from: str | None = None  # A folder, which a switch reads again.


class RateSettings(Settings):
    false_alarms: Share | Literal["default"] | None = None
    """The share of known-class images to call new. Default: as last set; `default` unsets it, to at most 0.05."""
    novel_rate: Share | Literal["default"] | None = None
    """The prior share of images from new classes, for p_novel. Default: as last set; `default` unsets it."""


class InferenceSettings(Settings):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto takes a GPU if torch can use one."""
    precision: Literal["auto", "float32", "bf16"] = "auto"
    """The backbone's arithmetic. auto is bf16 for a hub backbone on hardware that has it, and otherwise float32."""
    cache: bool = True
    """Keep files' embeddings under $PCOC_HOME/cache, so that they are not embedded again."""
