"""The settings of the commands that use a recogniser. A field is a flag and a YAML key."""

from typing import Literal

from pydantic import Field

from pipeline.data.settings import FindingSettings, NamesSettings, ReadingSettings
from pipeline.distributed.settings import PoolSettings
from pipeline.model.settings import ComputeSettings, FinetuneSettings, FramingSettings, IntakeSettings, ServedSettings
from pipeline.recognition.settings import InferenceSettings, RateSettings, Share
from pipeline.records import Format
from pipeline.schema import Command


class Teach(
    InferenceSettings,
    NamesSettings,
    ReadingSettings,
    FinetuneSettings,
    ServedSettings,
    FramingSettings,
    IntakeSettings,
    RateSettings,
    Command,
):
    """Teach a model or a recogniser the classes in a source, and calibrate it."""

    positional = ("model", "source")
    usual = (
        "out",
        "false_alarms",
        "groups",
        "unlabelled",
        "calibrate_with",
        "good",
        "escape_rate",
        "taxonomy",
        "junk",
        "trim",
        "framing",
        "exclude",
    )
    example = "pcoc teach hf:facebook/dinov2-small photos/ --out birds"
    model: str
    """hf:NAME, a model folder, an MLflow run, or a recogniser to add to."""
    source: str | None = None
    """One sub-folder a class, a CSV list such as predict's after your edits, a recogniser, or any other source that
    ingest reads. Without one, only the flags are applied."""
    out: str | None = None
    """Where the recogniser is saved. Default: in place, if MODEL is a recogniser."""
    unlabelled: str | None = None
    """A folder of images with no labels, from which it learns how images vary within a class."""
    calibrate_with: str | None = None
    """Labelled photos like those that it will meet, to calibrate on instead of the taught ones. They are not taught."""
    groups: bool | None = None
    """Leave out a sub-folder of a class at a time, for bursts of near-duplicates. Default: as last set, or no."""
    calibrate_on: Literal["taught", "validation"] | None = None
    """validation makes predict use the paper's head and threshold as a model trained them.
    Default: as last set, or taught."""
    thumbnails: bool = True
    """Keep a small picture of each taught image, for the review page. Without it no copy is kept either."""
    copies: bool | None = None
    """Keep a copy of each taught image, for compare, switch and training. Default: as last set, or yes."""
    by: str | None = Field(default=None, max_length=200)
    """Who confirmed these labels."""
    good: list[str] = []
    """The class, or classes, of parts with no defect. Images are then inspected patch by patch. '' ends that."""
    escape_rate: Share | Literal["default"] | None = None
    """With --good, the share of defective parts to let pass. Default: as last set; `default` unsets it."""
    taxonomy: str | None = None
    """The classes' parents: a list with the columns class and parent, or `folders` for SOURCE's nested folders."""
    junk: list[str] | None = None
    """The classes that counts leave out of their totals, such as detritus. Default: as last set; '' for none."""


class OnRecognizer(Command):
    recognizer: str
    """A saved recogniser."""


class OnImages(InferenceSettings, FindingSettings, OnRecognizer):
    positional = ("recognizer", "paths")
    paths: list[str]
    """Images, folders, lists, EcoTaxa exports, and COCO or MegaDetector files of boxes."""
    format: Literal["table", "json", "csv", "jsonl", "ecotaxa"] = "table"
    """How the results are printed. ecotaxa is a TSV that EcoTaxa imports."""
    overlays: str | None = None
    """For a recogniser with good parts, a new folder for pictures of where the defects are."""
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


class PredictBulk(PoolSettings, ComputeSettings, RateSettings, FindingSettings, OnRecognizer):
    """Predict on very many images with Ray Data, into Parquet. The same command resumes it."""

    positional = ("recognizer", "source")
    source: str
    """A folder of images or of Parquet files, one Parquet file, a prefix such as s3://bucket/photos, a list, an
    EcoTaxa export or a file of boxes."""
    out: str
    """A new folder or URI, which every node can write to."""
    embeddings: bool = False
    """Also write the backbone's embedding of each image."""
    top: int = Field(default=0, ge=0, le=1000)
    """Also list this many of the most probable known classes."""


class Discover(FramingSettings, OnImages):
    """Judge images together, and put the new ones into groups."""

    recognizer: str
    """A saved recogniser, which is not changed. With a model or hf:NAME, all images are grouped."""
    paths: list[str]
    """Images, folders, lists, EcoTaxa exports or files of boxes; or the folder that predict-bulk --embeddings wrote."""
    coarseness: float = Field(default=1, gt=0, le=100)
    """Above 1 makes fewer and larger groups, and below 1 more and smaller. Try 2 or 0.5."""
    sort_into: str | None = None
    """Link the images into this new folder, with a sub-folder for each class and each group."""
    copy_files: bool = False
    """With --sort-into, copy the images instead of linking them."""


class Count(InferenceSettings, FindingSettings, OnRecognizer):
    """Estimate how many images of each class each sample holds."""

    positional = ("recognizer", "source")
    usual = ("draw", "checked", "samples", "margin", "format", "report")
    example = "pcoc count plankton weeks/ --draw 60 > check.csv"
    source: str
    """One sub-folder a sample, a list with a sample column, an EcoTaxa export, a file of boxes, or the folder that
    predict-bulk wrote."""
    draw: int | None = Field(default=None, ge=1, le=1_000_000)
    """Instead of counting, list this many random images of each sample to check. With --checked, this many more."""
    checked: str | None = None
    """That list, with its labels filled in. Write `new` for a kind that was not taught."""
    samples: str | None = None
    """A list with the columns sample, and date or volume or both."""
    margin: Share = 0.05
    """The wanted half-width of an interval, as a share of the sample. It says how many more checks that takes."""
    format: Format = "table"
    """How the counts are printed."""
    report: str | None = None
    """Also write one HTML page, with each class over time, to this file."""


class Serve(InferenceSettings, FramingSettings, IntakeSettings, FindingSettings, OnRecognizer):
    """Serve a recogniser over HTTP, with a page on which to review an inbox."""

    positional = ("recognizer",)
    usual = ("inbox", "model", "port", "host", "open", "draw", "follow_links", "exclude")
    recognizer: str
    """A saved recogniser, which is changed in place, or with --model a folder to start one in."""
    inbox: str | None = None
    """The images to review: a folder, a list, an EcoTaxa export or a file of boxes. They are never changed."""
    follow_links: bool = False
    """Also show images that links in the inbox lead to, wherever they are."""
    draw: int | None = Field(default=None, ge=1, le=1_000_000)
    """Put this many random images of each sample into the Check queue, for `pcoc count`. Default: 30 in all."""
    model: str | None = None
    """If RECOGNIZER does not exist yet, start it empty from hf:NAME, a model folder or an MLflow run."""
    port: int = Field(default=8000, ge=1, le=65535)
    """The port to listen on."""
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a token in $PCOC_TOKEN."""
    open: bool = False
    """Open the page in a browser."""


class Check(InferenceSettings, NamesSettings, ReadingSettings, OnRecognizer):
    """Score a recogniser on labelled images, or with none list what looks wrong in what it was taught."""

    positional = ("recognizer", "source")
    source: str | None = None
    """Any source that teach reads. A class that was not taught should be called new."""
    plot: str | None = None
    """For a recogniser with good parts, draw escapes against false alarms into this .png file."""
    format: Format = "table"
    """How the results are printed."""


class Compare(PoolSettings, InferenceSettings, OnRecognizer):
    """Cross-validate other models on a recogniser's own classes, and say whether to switch."""

    positional = ("recognizer",)
    models: list[str] = []
    """hf:NAME, model folders or MLflow runs. +turns, +middle and +336px vary a model, and alone the present one.
    Default: those three, and DINOv2 small and base."""
    images_a_class: int = Field(default=40, ge=2, le=10_000)
    """The most images of a class that are used."""
    format: Format = "table"
    """How the results are printed."""


class Switch(InferenceSettings, FramingSettings, OnRecognizer):
    """Move a recogniser's labels and settings to another model."""

    positional = ("recognizer", "model")
    model: str | None = None
    """Any model that compare takes."""
    back: bool = False
    """Return to the model that the last switch left. Labels that were given since then stay."""
    leave_out_missing: bool = False
    """Go on without the taught images that cannot be found, which loses their labels."""


class Classes(OnRecognizer):
    """List a recogniser's classes, or their images."""

    positional = ("recognizer", "labels")
    labels: list[str] = []
    """List the images of these classes."""
    images: bool = False
    """List the images of all classes."""
    format: Format = "table"
    """How the list is printed."""


_IMAGE = "its file, the name of the file that it was taught from, or its id in `pcoc classes --images`"


class Remove(OnRecognizer):
    """Take back taught images."""

    positional = ("recognizer", "images")
    images: list[str] = Field(description=f"For each, {_IMAGE}.")


class Relabel(NamesSettings, OnRecognizer):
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
    """Write a recogniser as an MLflow model or as ONNX, or its labelled images as folders or Parquet."""

    positional = ("recognizer",)
    out: str
    """A new folder, or a file that ends in .onnx or .parquet."""
    format: Literal["mlflow", "onnx", "folders", "parquet"] | None = None
    """Default: by the ending of --out, and for a folder mlflow."""
