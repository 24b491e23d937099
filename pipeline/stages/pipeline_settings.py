"""The settings of the commands that make and score models. A field is a flag and a YAML key."""

from pydantic import Field

from pipeline.data.settings import SourceSettings, Split
from pipeline.distributed.settings import PoolSettings, RaySettings
from pipeline.evaluation.settings import MethodName, ProtocolName
from pipeline.model.settings import FinetuneSettings
from pipeline.runs.settings import OnModel, Training
from pipeline.schema import Command
from pipeline.training.settings import MetaTrainingSettings, PretrainingSettings
from pipeline.tuning.settings import SearchSettings

_USUAL_TRAINING = ("data", "out", "backbone", "init", "tasks", "lr", "augment", "workers", "no_ray")


class Ingest(RaySettings, SourceSettings, Command):
    """Turn images into a store of sharded Parquet, with splits that share no class."""

    positional = ("source", "store")
    source: str
    """Class folders, a CSV list, Parquet, a recogniser, a MiniImageNet or TieredImageNet cache, glyphs or omniglot."""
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
    """Meta-train an encoder on one data set or for one recogniser, or the served head across several data sets."""

    usual = (*_USUAL_TRAINING, "frozen", "domains", "unlabelled")
    example = "pcoc meta-train --data photos/ --backbone hf:facebook/dinov2-small --out mine"


class Evaluate(PoolSettings, FinetuneSettings, OnModel):
    """Compare a model's head with the baselines, on the same tasks."""

    usual = ("model", "data", "out", "split", "protocols", "methods", "tasks", "taught_from", "finetune", "no_ray")
    example = "pcoc evaluate --model mine --protocols open_set inbox --out scores"
    split: Split = "test"
    """Use val to choose settings, and test to report."""
    protocols: list[ProtocolName] = []
    """Default: all that the model allows, but of the inboxes only the plain one."""
    strays: str | None = None
    """For inbox_strays, a source of images from another domain. Default: generated blank frames and noise."""
    methods: list[MethodName] = []
    """Run only these, beside the lead method and ncm_cosine: names from its table, or your own module:Class."""


class TuneCrp(SearchSettings, OnModel):
    """Search α, β, Σε and the head's other values on validation classes, or on several domains."""

    usual = (
        "model",
        "data",
        "domains",
        "out",
        "trials",
        "protocol",
        "objective",
        "search",
        "alpha",
        "beta",
        "noise_var",
    )
    example = "pcoc tune-crp --model mine --out tuned"


class Ui(Command):
    """Open the MLflow UI on your runs."""

    port: int = Field(default=5000, ge=1, le=65535)
    """On 127.0.0.1."""
