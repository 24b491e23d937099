"""The settings that several jobs share."""

from typing import Self

from pydantic import Field, model_validator

from pipeline.distributed.settings import WorkerSettings
from pipeline.episodes.settings import SeedSettings
from pipeline.evaluation.settings import ValidationImageSettings
from pipeline.locations import Location, home
from pipeline.model.settings import ComputeSettings, FramingSettings, ServedSettings
from pipeline.schema import Command
from pipeline.sources.settings import SourceSettings
from pipeline.store.settings import CacheSettings
from pipeline.training.settings import TrainingSettings

_MODEL = "A model folder, or the id or name of an MLflow run."


class Job(Command):
    """A command that MLflow records."""

    out: str | None = None
    """Folder for the results. The same command resumes it. Default: a new one under $PCOC_HOME/runs."""
    run_name: str | None = Field(default=None, pattern=r"^\w[\w .+=-]{0,99}$")
    """The run's name. The same command resumes it."""
    storage: str | None = None
    """A folder or URI that all nodes share, for checkpoints and stores. Default: $PCOC_HOME."""


class Training(SourceSettings, WorkerSettings, TrainingSettings, Job):
    data: str = "glyphs"
    """A store, any source that ingest reads, or a recogniser to train for. glyphs is rendered from fonts."""
    init: str | None = Field(default=None, description=f"The model to train further. {_MODEL}")

    @model_validator(mode="after")
    def _team(self) -> Self:
        if self.no_ray and (self.workers or 1) > 1:
            raise ValueError("no_ray trains on one worker; drop it or workers")
        return self


class OnModel(
    SourceSettings,
    ValidationImageSettings,
    SeedSettings,
    CacheSettings,
    ComputeSettings,
    ServedSettings,
    FramingSettings,
    Job,
):
    model: str | None = Field(default=None, description=f"{_MODEL} Default: the newest finished one.")
    data: str | None = None
    """A store, or any source that ingest reads. Default: the model's own. evaluate also takes Parquet of embeddings,
    and tune-crp, without --model, a recogniser to tune for."""
    tasks: int | None = Field(default=None, ge=1, le=100_000)
    """Tasks a protocol. Default: 300; 600 for the five-way ones, and 100 for an inbox (40 in a search)."""
    taught_from: str | None = None
    """For an inbox: teach only images whose file or table has this in its name, and ask about the others."""
    new_share: float | None = Field(default=None, gt=0, lt=1)
    """For an inbox: the share of its images that are of new classes. Default: the protocol's, mostly about 0.3."""


def storage_root(storage: str | None) -> Location:
    return Location.of(storage or home())
