"""What users choose about reading a store."""

from pydantic import Field

from pipeline.schema import Settings


class CacheSettings(Settings):
    cache_gib: float = Field(default=20, ge=0)
    """Disk budget for a split's decoded images. A larger split is read from its row groups instead."""
