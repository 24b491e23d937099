"""The settings of the commands that run in one process. A field is a flag."""

from typing import Literal

from pydantic import Field

from pipeline.knowledge.settings import CalibrationSettings, OnRecognizer, PictureSettings, RateSettings, Share
from pipeline.model.settings import (
    FinetuneSettings,
    FramingSettings,
    InferenceSettings,
    IntakeSettings,
    ServedSettings,
)
from pipeline.reports.settings import FormatSettings, PageSettings, RankingSettings
from pipeline.schema import Command, Settings
from pipeline.sources.settings import FindingSettings, NamesSettings, ReadingSettings, UnlabelledSettings


class AuthorSettings(Settings):
    by: str | None = Field(default=None, max_length=200)
    """Who makes this change, and confirms its labels. Default: in the history, your login name."""


class Teach(
    InferenceSettings,
    NamesSettings,
    ReadingSettings,
    FinetuneSettings,
    ServedSettings,
    FramingSettings,
    IntakeSettings,
    PictureSettings,
    CalibrationSettings,
    UnlabelledSettings,
    AuthorSettings,
    Command,
):
    """Teach a model or a recogniser the classes in a source, and calibrate it."""

    positional = ("model", "source")
    usual = (
        "out",
        "names",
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
    example = "pcoc teach best photos/ --out birds"
    model: str
    """best, fast, hf:NAME, a join hf:A,hf:B, a model folder, an MLflow run, or a recogniser to add to."""
    source: str | None = None
    """One sub-folder a class, a CSV list such as predict's after your edits, a recogniser, or any other source that
    ingest reads. Without one, only the flags are applied."""
    out: str | None = None
    """Where the recogniser is saved. Default: in place, if MODEL is a recogniser."""
    names: str | None = None
    """A file of class names, which need no images: one a line, or `name: description`. It takes a model like best."""
    calibrate_with: str | None = None
    """Labelled photos like those that it will meet, to calibrate on instead of the taught ones. They are not taught."""
    good: list[str] | None = None
    """The class, or classes, of parts with no defect. Images are then inspected patch by patch. '' ends that."""
    taxonomy: str | None = None
    """The classes' parents: a list with the columns class and parent, or `folders` for SOURCE's nested folders."""
    junk: list[str] | None = None
    """The classes that counts leave out of their totals, such as detritus. Default: as last set; '' for none."""


class Changing(AuthorSettings, OnRecognizer):
    """A command that adds to a recogniser's history."""


class OverlaySettings(Settings):
    overlays: str | None = None
    """For a recogniser with good parts, a new folder for pictures of where the defects are."""


class OnImages(
    OverlaySettings, InferenceSettings, FindingSettings, RateSettings, RankingSettings, PageSettings, OnRecognizer
):
    positional = ("recognizer", "paths")
    paths: list[str]
    """Images, clips, folders, lists, EcoTaxa exports, Camtrap DP, and files of boxes such as MegaDetector's."""
    format: Literal["table", "json", "csv", "jsonl", "ecotaxa"] = "table"
    """How the results are printed. ecotaxa is a TSV that EcoTaxa imports."""


class Predict(OnImages):
    """Name each image's class, or call it new."""

    example = "pcoc predict birds inbox/ --report inbox.html"
    similar: int = Field(default=0, ge=0, le=100)
    """Also list this many of the nearest taught images."""


class VocabularySettings(Settings):
    vocabulary: str | None = None
    """A file of names, one a line, from which each new group gets up to three. It takes a model like best."""


class CheckedSettings(Settings):
    checked: str | None = None
    """The list from --draw, with its labels filled in. Write `new` for a kind that was not taught."""


class Discover(CheckedSettings, VocabularySettings, FramingSettings, OnImages):
    """Judge images together, and put the new ones into groups."""

    example = "pcoc discover birds inbox/ --report groups.html"
    recognizer: str
    """A saved recogniser, which is not changed. With a model such as best, all images are grouped."""
    paths: list[str]
    """Images, folders, lists, EcoTaxa exports or files of boxes; or the folder that predict-bulk --embeddings wrote."""
    coarseness: float = Field(default=1, gt=0, le=100)
    """Above 1 makes fewer and larger groups, and below 1 more and smaller. Try 2 or 0.5."""
    sort_into: str | None = None
    """Link the images into this new folder, with a sub-folder for each class and each group."""
    copy_files: bool = False
    """With --sort-into, copy the images instead of linking them."""
    accept: Share | None = None
    """Give the status `accepted` to the most suggestions that a random check shows to have this precision, as 0.95."""
    draw: int | None = Field(default=None, ge=1, le=1_000_000)
    """Instead of judging, list this many random images or bursts to check for --accept. With --checked, more."""


class CountImages(CheckedSettings, InferenceSettings, FindingSettings, FormatSettings, PageSettings, OnRecognizer):
    """Estimate how many images of each class each sample holds, or count its visits to each camera."""

    positional = ("recognizer", "source")
    usual = ("draw", "checked", "samples", "events", "visits", "margin", "format", "report")
    example = "pcoc count plankton weeks/ --draw 60 > check.csv"
    source: str
    """One sub-folder a sample, a list with a sample column, an EcoTaxa export, a file of boxes, Camtrap DP, or the
    folder that predict-bulk wrote."""
    draw: int | None = Field(default=None, ge=1, le=1_000_000)
    """Instead of counting, list this many random images or bursts of each sample to check. With --checked, more."""
    samples: str | None = None
    """A list with the columns sample, and date or volume or both. For cameras: start and end, or days."""
    events: float | None = Field(default=None, gt=0, le=1_000_000)
    """Count independent visits instead of images. A visit ends after this many minutes without its class."""
    visits: str | None = None
    """With --events, also write each visit to this .csv file."""
    camtrap_dp: str | None = None
    """With --events, also write the observations as Camtrap DP into this new folder."""
    project: str | None = None
    """For --camtrap-dp, a YAML file with the project's title, contributors, design and time zone."""
    margin: Share = 0.05
    """The wanted half-width of an interval, as a share of the sample. It says how many more checks that takes."""


class Serve(VocabularySettings, InferenceSettings, FramingSettings, IntakeSettings, FindingSettings, OnRecognizer):
    """Serve a recogniser over HTTP, with a page on which to review an inbox."""

    example = "pcoc serve birds --inbox inbox/ --open"
    positional = ("recognizer",)
    usual = ("inbox", "model", "vocabulary", "port", "host", "open", "draw", "follow_links", "exclude")
    recognizer: str
    """A saved recogniser, which is changed in place, or with --model a folder to start one in."""
    inbox: str | None = None
    """The images to review: a folder, a list, an EcoTaxa export or a file of boxes. They are never changed."""
    follow_links: bool = False
    """Also show images that links in the inbox lead to, wherever they are."""
    draw: int | None = Field(default=None, ge=1, le=1_000_000)
    """Put this many random images of each sample into the Check queue, for `pcoc count`. Default: 30 in all."""
    model: str | None = None
    """If RECOGNIZER does not exist yet, start it empty from best, fast, hf:NAME, a model folder or an MLflow run."""
    port: int = Field(default=8000, ge=1, le=65535)
    """The port to listen on."""
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a token in $PCOC_TOKEN."""
    open: bool = False
    """Open the page in a browser."""


class Check(OverlaySettings, InferenceSettings, NamesSettings, ReadingSettings, FormatSettings, OnRecognizer):
    """Score a recogniser on labelled images, or with none list what looks wrong in what it was taught."""

    example = "pcoc check birds labelled/"
    positional = ("recognizer", "source")
    source: str | None = None
    """Any source that teach reads. A class that was not taught should be called new."""
    plot: str | None = None
    """For a recogniser with good parts, draw escapes against false alarms into this .png file."""


class Switch(InferenceSettings, FramingSettings, Changing):
    """Move a recogniser's labels and settings to another model."""

    example = "pcoc switch birds best"
    positional = ("recognizer", "model")
    model: str | None = None
    """Any model that compare takes."""
    back: bool = False
    """Return to the model that the last switch left. Labels that were given since then stay."""
    leave_out_missing: bool = False
    """Go on without the taught images that cannot be found, whose labels are kept for --back."""


class ListClasses(FormatSettings, OnRecognizer):
    """List a recogniser's classes, or their images."""

    example = "pcoc classes birds --images"
    positional = ("recognizer", "labels")
    labels: list[str] = []
    """List the images of these classes."""
    images: bool = False
    """List the images of all classes."""


_IMAGE = "its file, the name of the file that it was taught from, or its id in `pcoc classes --images`"


class Remove(Changing):
    """Take back taught images."""

    example = "pcoc remove birds IMG_0413.jpg"
    positional = ("recognizer", "images")
    images: list[str] = Field(description=f"For each, {_IMAGE}.")


class Relabel(NamesSettings, Changing):
    """Move a taught image to another class."""

    example = "pcoc relabel birds IMG_0412.jpg wren"
    positional = ("recognizer", "image", "label")
    image: str = Field(description=f"The image: {_IMAGE}.")
    label: str = Field(min_length=1)
    """Its right class, which may be a new one."""


class Rename(Changing):
    """Give a class another name."""

    example = "pcoc rename birds wren troglodytes"
    positional = ("recognizer", "label", "name")
    label: str
    """The class."""
    name: str = Field(min_length=1)
    """Its new name."""


class Merge(Changing):
    """Join classes that are the same."""

    example = "pcoc merge birds crow raven --into corvid"
    positional = ("recognizer", "labels")
    labels: list[str]
    """The classes."""
    into: str = Field(min_length=1)
    """The name of the joined class: one of theirs, another class's or a new one."""


class Forget(Changing):
    """Remove classes from a recogniser."""

    example = "pcoc forget birds sparrow"
    positional = ("recognizer", "labels")
    labels: list[str]
    """The classes' names."""


class ShowHistory(FormatSettings, OnRecognizer):
    """List a recogniser's saved changes: when, by whom, and what."""

    example = "pcoc history birds"
    positional = ("recognizer",)


class Undo(Changing):
    """Take back a recogniser's last change, or an earlier one."""

    example = "pcoc undo birds 12"
    positional = ("recognizer", "number")

    number: int | None = Field(default=None, ge=1)
    """Of a change in `pcoc history`. Default: the last one that is in force."""


class Export(OnRecognizer):
    """Write a recogniser as an MLflow model or as ONNX, or its labelled images as folders or Parquet."""

    example = "pcoc export birds --out birds.onnx"
    positional = ("recognizer",)
    out: str
    """A new folder, or a file that ends in .onnx or .parquet."""
    format: Literal["mlflow", "onnx", "folders", "parquet"] | None = None
    """Default: by the ending of --out, and for a folder mlflow."""


class Inspect(Command):
    """Show a store's classes and the largest task that fits, and draw a contact sheet."""

    example = "pcoc inspect stores/photos"
    positional = ("store",)
    store: str
    """A store's folder or URI."""
    sheet: str = "contact-sheet.png"
    """Where the contact sheet goes."""


class Ui(Command):
    """Open the MLflow UI on your runs."""

    example = "pcoc ui --port 5001"
    port: int = Field(default=5000, ge=1, le=65535)
    """On 127.0.0.1."""
