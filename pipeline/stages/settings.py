"""Each command's settings, composed from those of the parts that it uses. A field is a flag and a YAML key."""

from typing import Literal

from pydantic import Field

from pipeline.data.settings import SourceSettings, Split
from pipeline.distributed.settings import RaySettings
from pipeline.evaluation.settings import ProtocolName
from pipeline.model.settings import FinetuneSettings
from pipeline.recognition.settings import CalibrationSettings
from pipeline.runs.settings import OnModel, Training
from pipeline.schema import Command
from pipeline.training.settings import MetaTrainingSettings, PretrainingSettings
from pipeline.tuning.settings import SearchSettings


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


class Pretrain(Training, PretrainingSettings):
    """Pre-train an encoder by Gaussian discriminant analysis on the training classes."""


class MetaTrain(Training, MetaTrainingSettings):
    """Meta-train L-PCOC or I-PCOC."""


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
