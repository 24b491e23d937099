"""What users choose about Ray."""

from pydantic import Field

from pipeline.schema import Settings


class RaySettings(Settings):
    no_ray: bool = False
    """Do everything in this process, on one device."""


class PoolSettings(RaySettings):
    workers: int | None = Field(default=None, ge=1, le=4096)
    """Default: one a GPU. On CPUs, one trains, and one a core embeds."""
    autoscale: bool = False
    """Wait for a cluster that can grow, instead of refusing workers that it lacks."""


class WorkerSettings(PoolSettings):
    max_failures: int = Field(default=3, ge=0)
    """How often workers are restarted from the last checkpoint."""
