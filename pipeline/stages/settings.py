"""Each command's settings, composed from those of the parts that it uses. A field is a flag and a YAML key."""

from typing import Literal

from pydantic import Field

from pipeline.data.settings import ReadingSettings, SourceSettings, Split
from pipeline.distributed.settings import PoolSettings, RaySettings
from pipeline.evaluation.settings import MethodName, ProtocolName
from pipeline.model.settings import ComputeSettings, FinetuneSettings, FramingSettings
from pipeline.recognition.settings import InferenceSettings, RateSettings, Share
from pipeline.runs.settings import OnModel, Training
from pipeline.schema import Command
from pipeline.training.settings import MetaTrainingSettings, PretrainingSettings
from pipeline.tuning.settings import SearchSettings

_USUAL_TRAINING = ("data", "out", "backbone", "init", "tasks", "lr", "augment", "chunk_size", "workers", "no_ray")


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

    usual = (*_USUAL_TRAINING, "batch_size")
    example = "pcoc pretrain --data photos/ --out pre"


class MetaTrain(Training, MetaTrainingSettings):
    """Meta-train L-PCOC or I-PCOC."""

    usual = (*_USUAL_TRAINING, "frozen", "setting")
    example = "pcoc meta-train --data photos/ --backbone hf:facebook/dinov2-small --out mine"


class Evaluate(PoolSettings, FinetuneSettings, OnModel):
    """Compare a model's head with the baselines, on the same tasks."""

    usual = ("model", "data", "out", "split", "protocols", "methods", "tasks", "taught_from", "finetune", "no_ray")
    example = "pcoc evaluate --model mine --protocols open_set inbox --out scores"
    split: Split = "test"
    """Use val to choose settings, and test to report."""
    protocols: list[ProtocolName] = []
    """Default: all that the model allows, less inbox_nothing_new and inbox_all."""
    methods: list[MethodName] = []
    """Run only these, beside the lead method and ncm_cosine: names from its table, or your own module:Class."""


class TuneCrp(SearchSettings, OnModel):
    """Search α, β, Σε and the head's other values on validation classes."""

    usual = ("model", "data", "out", "trials", "protocol", "objective", "search", "alpha", "beta", "noise_var")
    example = "pcoc tune-crp --model mine --out tuned"


class Teach(InferenceSettings, ReadingSettings, FinetuneSettings, FramingSettings, RateSettings, Command):
    """Teach a model or a recogniser the classes in a source, and calibrate it."""

    positional = ("model", "source")
    model: str
    """hf:NAME, a model folder, an MLflow run, or a recogniser to add to."""
    source: str
    """One sub-folder a class, a CSV list such as predict's after your edits, or any other source that ingest reads."""
    out: str | None = None
    """Where the recogniser is saved. Default: in place, if MODEL is a recogniser."""
    unlabelled: str | None = None
    """A folder of images with no labels, from which it learns how images vary within a class."""
    calibrate_with: str | None = None
    """Labelled photos like those that it will meet, to calibrate on instead of the taught ones. They are not taught."""
    groups: bool | None = None
    """Leave out a sub-folder of a class at a time, for bursts of near-duplicates. Default: as last set, or no."""
    calibrate_on: Literal["taught", "validation"] | None = None
    """validation keeps a trained model's head and threshold as they are. Default: as last set, or taught."""
    thumbnails: bool = True
    """Keep a small picture of each taught image, for the review page."""


class OnRecognizer(Command):
    recognizer: str
    """A saved recogniser."""


class OnImages(InferenceSettings, OnRecognizer):
    positional = ("recognizer", "paths")
    paths: list[str]
    """Images, and folders to search for images."""
    format: Literal["table", "json", "csv", "jsonl"] = "table"
    """How the results are printed."""
    report: str | None = None
    """Also write one HTML page of thumbnails to this file."""
    top: int = Field(default=0, ge=0, le=1000)
    """Also list this many of the most probable known classes."""
    false_alarms: Share | Literal["default"] | None = None
    """For this call, the share of known-class images to call new."""
    novel_rate: Share | Literal["default"] | None = None
    """For this call, the prior share of images from new classes."""


class Predict(OnImages):
    """Name each image's class, or call it new."""

    similar: int = Field(default=0, ge=0, le=100)
    """Also list this many of the nearest taught images."""


class PredictBulk(PoolSettings, ComputeSettings, RateSettings, OnRecognizer):
    """Predict on very many images with Ray Data, into Parquet. The same command resumes it."""

    positional = ("recognizer", "source")
    source: str
    """A folder of images or of Parquet files, one Parquet file, or a prefix such as s3://bucket/photos."""
    out: str
    """A new folder or URI, which every node can write to."""
    embeddings: bool = False
    """Also write the backbone's embedding of each image."""
    top: int = Field(default=0, ge=0, le=1000)
    """Also list this many of the most probable known classes."""
    image_column: str | None = None
    """For Parquet. Default: image or img."""


class Discover(FramingSettings, OnImages):
    """Judge images together, and put the new ones into groups."""

    recognizer: str
    """A saved recogniser, which is not changed. With a model or hf:NAME, all images are grouped."""
    coarseness: float = Field(default=1, gt=0, le=100)
    """Above 1 makes fewer and larger groups, and below 1 more and smaller. Try 2 or 0.5."""
    sort_into: str | None = None
    """Link the images into this new folder, with a sub-folder for each class and each group."""
    copy_files: bool = False
    """With --sort-into, copy the images instead of linking them."""


class Serve(InferenceSettings, FramingSettings, OnRecognizer):
    """Serve a recogniser over HTTP, with a page on which to review an inbox."""

    positional = ("recognizer",)
    recognizer: str
    """A saved recogniser, which is changed in place, or with --model a folder to start one in."""
    inbox: str | None = None
    """A folder of images to review. Its files are never changed."""
    model: str | None = None
    """If RECOGNIZER does not exist yet, start it empty from hf:NAME, a model folder or an MLflow run."""
    port: int = Field(default=8000, ge=1, le=65535)
    """The port to listen on."""
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a token in $PCOC_TOKEN."""
    open: bool = False
    """Open the page in a browser."""


class Check(InferenceSettings, ReadingSettings, OnRecognizer):
    """Score a recogniser on labelled images, or with none list what looks wrong in what it was taught."""

    positional = ("recognizer", "source")
    source: str | None = None
    """Any source that teach reads. A class that was not taught should be called new."""


class Classes(OnRecognizer):
    """List a recogniser's classes, or their images."""

    positional = ("recognizer", "labels")
    labels: list[str] = []
    """List the images of these classes."""
    images: bool = False
    """List the images of all classes."""


_IMAGE = "its file, the name of the file that it was taught from, or its id in `pcoc classes --images`"


class Remove(OnRecognizer):
    """Take back taught images."""

    positional = ("recognizer", "images")
    images: list[str] = Field(description=f"For each, {_IMAGE}.")


class Relabel(OnRecognizer):
    """Move a taught image to another class."""

    positional = ("recognizer", "image", "label")
    image: str = Field(description=f"The image: {_IMAGE}.")
    label: str = Field(min_length=1)
    """Its right class, which may be a new one."""


class Rename(OnRecognizer):
    """Give a class another name."""

    positional = ("recognizer", "label", "name")
    label: str
    """The class."""
    name: str = Field(min_length=1)
    """Its new name."""


class Merge(OnRecognizer):
    """Join classes that are the same."""

    positional = ("recognizer", "labels")
    labels: list[str]
    """The classes."""
    into: str = Field(min_length=1)
    """The name of the joined class: one of theirs, another class's or a new one."""


class Forget(OnRecognizer):
    """Remove classes from a recogniser."""

    positional = ("recognizer", "labels")
    labels: list[str]
    """The classes' names."""


class Export(OnRecognizer):
    """Write a recogniser as an MLflow model or as ONNX."""

    positional = ("recognizer",)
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
    "predict-bulk": PredictBulk,
    "discover": Discover,
    "serve": Serve,
    "check": Check,
    "classes": Classes,
    "relabel": Relabel,
    "remove": Remove,
    "rename": Rename,
    "merge": Merge,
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
