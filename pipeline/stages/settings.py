"""Each command's settings, composed from those of the parts that it uses. A field is a flag and a YAML key."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from pipeline.data.settings import AugmentSettings, CacheSettings, SourceSettings, Split, TaskSettings
from pipeline.distributed.settings import RaySettings, WorkerSettings
from pipeline.evaluation.settings import ProtocolName, SearchSettings
from pipeline.model.settings import ComputeSettings, EncoderSettings, FinetuneSettings, HeadSettings
from pipeline.recognition.settings import CalibrationSettings
from pipeline.schema import Settings
from pipeline.training.settings import LoopSettings, ObjectiveSettings

_MODEL = "A model folder, or the id or name of an MLflow run."


class Command(Settings):
    positional: ClassVar[tuple[str, ...]] = ()


class Job(Command):
    """A command that MLflow records."""

    out: str | None = None
    """Folder for the results. The same command resumes it. Default: a new one under $PCOC_HOME/runs."""
    run_name: str | None = Field(default=None, pattern=r"^\w[\w .+=-]{0,99}$")
    """The run's name. The same command resumes it."""
    storage: str | None = None
    """A folder or URI that all nodes share, for checkpoints and stores. Default: $PCOC_HOME."""


class Ingest(RaySettings, SourceSettings, Command):
    """Turn images into a store of sharded Parquet, with splits that share no class."""

    positional = ("source", "store")
    source: str
    """Class folders, a CSV list, Parquet, a MiniImageNet or TieredImageNet cache, glyphs or omniglot."""
    store: str
    """A new folder, or a URI such as s3://bucket/name."""
    overwrite: bool = False
    """Replace a store that is already there."""


class Inspect(Command):
    """Show a store's classes and the largest task that fits, and draw a contact sheet."""

    positional = ("store",)
    store: str
    """A store's folder or URI."""
    sheet: str = "contact-sheet.png"
    """Where the contact sheet goes."""
    all_classes: bool = False
    """List every class, however many there are."""


class Training(
    SourceSettings,
    CacheSettings,
    WorkerSettings,
    ComputeSettings,
    AugmentSettings,
    EncoderSettings,
    LoopSettings,
    Job,
):
    data: str = "glyphs"
    """A store, or any source that ingest reads. The default, glyphs, is rendered from fonts."""
    init: str | None = Field(default=None, description=f"The model to train further. {_MODEL}")
    hold_out: int | None = Field(default=None, ge=0)
    """Images of each training class that are kept for the incremental protocol. Default: as for --init, or 0."""

    @model_validator(mode="after")
    def _team(self) -> Self:
        if self.no_ray and (self.workers or 1) > 1:
            raise ValueError("no_ray trains on one worker; drop it or workers")
        if self.hold_out == 1:
            raise ValueError("hold_out must be 0 or at least 2, since half validates and half tests")
        return self


class Pretrain(Training):
    """Pre-train an encoder by Gaussian discriminant analysis on the training classes."""

    batch_size: int = Field(default=64, ge=2)
    """Images a batch."""


class MetaTrain(Training, HeadSettings, TaskSettings, ObjectiveSettings):
    """Meta-train L-PCOC or I-PCOC."""

    frozen: bool | None = None
    """Embed the store once, and train only the output layer and the head. Default: for hub backbones."""
    frozen_images: int | None = Field(default=None, ge=2)
    """With a frozen backbone, the most images of a training class that are embedded. Default: all."""

    @model_validator(mode="after")
    def _objective(self) -> Self:
        if self.setting == "incremental" and (self.objective != "lpcoc" or self.turn_classes):
            raise ValueError("setting incremental works with neither a closed-set objective nor turn_classes")
        return self


class OnModel(SourceSettings, CacheSettings, ComputeSettings, Job):
    model: str | None = Field(default=None, description=f"{_MODEL} Default: the newest finished one.")
    data: str | None = None
    """A store, or any source that ingest reads. Default: the model's own."""
    seed: int = Field(default=0, ge=0, lt=2**31)
    """Fixes the tasks."""
    tasks: int | None = Field(default=None, ge=1, le=100_000)
    """Tasks a protocol. Default: 300, and 600 for the five-way ones."""
    val_images: int = Field(default=100, ge=2)
    """Most images of a validation class that are embedded."""


class Evaluate(RaySettings, FinetuneSettings, OnModel):
    """Compare a model's head with the baselines, on the same tasks."""

    split: Split = "test"
    """Use val to choose settings, and test to report."""
    protocols: list[ProtocolName] = []
    """Default: all that the model allows."""


class TuneCrp(SearchSettings, OnModel):
    """Search α, β, Σε and the head's other values on validation classes."""


class Teach(FinetuneSettings, CalibrationSettings, Command):
    """Teach a model or a recogniser the classes in a folder, and calibrate it."""

    positional = ("model", "folder")
    model: str
    """hf:NAME, a model folder, an MLflow run, or a recogniser to add to."""
    folder: str
    """One sub-folder a class."""
    out: str | None = None
    """Where the recogniser is saved. Default: in place, if MODEL is a recogniser."""


class Predict(Command):
    """Name each image's class, or call it new."""

    positional = ("recognizer", "paths")
    recognizer: str
    """A saved recogniser."""
    paths: list[str]
    """Images, and folders to search for images."""
    format: Literal["table", "json", "csv"] = "table"
    """How the results are printed."""
    report: str | None = None
    """Also write one HTML page of thumbnails to this file."""
    false_alarms: float | None = Field(default=None, gt=0, lt=1)
    """For this call, the share of known-class images to call new."""
    novel_rate: float | None = Field(default=None, gt=0, lt=1)
    """For this call, the prior share of images from new classes."""


class Forget(Command):
    """Remove classes from a recogniser."""

    positional = ("recognizer", "labels")
    recognizer: str
    """A saved recogniser, which is changed in place."""
    labels: list[str]
    """The classes' names."""


class Check(Command):
    """Score a recogniser on labelled images. A class that it was not taught should be called new."""

    positional = ("recognizer", "folder")
    recognizer: str
    """A saved recogniser."""
    folder: str
    """One sub-folder a class."""


class Export(Command):
    """Write a recogniser as an MLflow model or as ONNX."""

    positional = ("recognizer",)
    recognizer: str
    """A saved recogniser."""
    out: str
    """A new folder for MLflow, or a file that ends in .onnx."""
    format: Literal["mlflow", "onnx"] | None = None
    """Default: by the ending of --out."""


class Ui(Command):
    """Open the MLflow UI on your runs."""

    port: int = Field(default=5000, ge=1, le=65535)
    """On 127.0.0.1."""


COMMANDS: dict[str, type[Command]] = {
    "teach": Teach,
    "predict": Predict,
    "check": Check,
    "forget": Forget,
    "export": Export,
    "ingest": Ingest,
    "inspect": Inspect,
    "pretrain": Pretrain,
    "meta-train": MetaTrain,
    "tune-crp": TuneCrp,
    "evaluate": Evaluate,
    "ui": Ui,
}
