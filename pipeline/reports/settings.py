"""What users choose about results."""

from pydantic import Field

from pipeline.reports.records import Format
from pipeline.schema import Settings


class FormatSettings(Settings):
    format: Format = "table"
    """How the results are printed."""


class RankingSettings(Settings):
    top: int = Field(default=0, ge=0, le=1000)
    """Also list this many of the most probable known classes."""


class PageSettings(Settings):
    report: str | None = None
    """Also write the results as one HTML page to this file."""
