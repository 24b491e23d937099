"""The settings of the commands that run on Ray. A field is a flag and a YAML key."""

from collections.abc import Mapping
from typing import Any

from pipeline.distributed.settings import PoolSettings, RaySettings, WorkerSettings
from pipeline.evaluation.settings import MethodName, ProtocolName
from pipeline.knowledge.settings import OnRecognizer, RateSettings
from pipeline.locations import user_path
from pipeline.model.settings import (
    ComputeSettings,
    EncoderSettings,
    FinetuneSettings,
    FramingSettings,
    HeadSettings,
    InferenceSettings,
    ServedSettings,
)
from pipeline.recognizer.storage.folder import is_recognizer
from pipeline.reports.settings import FormatSettings, RankingSettings
from pipeline.runs.settings import Job, OnModel, Training
from pipeline.schema import Command, Settings, Usage
from pipeline.sources.settings import FindingSettings, ReadingSettings, SourceSettings, Split
from pipeline.store.settings import CacheSettings
from pipeline.training.settings import (
    BackboneSettings,
    BudgetSettings,
    DomainTrainingSettings,
    HeadTrainingSettings,
    MetaTrainingSettings,
    PretrainingSettings,
    StudentSettings,
)
from pipeline.tuning.settings import SearchSettings

_USUAL_TRAINING = ("data", "out", "backbone", "init", "tasks", "lr", "augment", "workers", "no_ray")


class Ingest(RaySettings, SourceSettings, Command):
    """Turn images into a store of sharded Parquet, with splits that share no class."""

    example = "pcoc ingest photos/ stores/photos"
    positional = ("source", "store")
    source: str
    """Class folders, a CSV list, Parquet, a recogniser, a MiniImageNet or TieredImageNet cache, glyphs or omniglot."""
    store: str
    """A new folder, or a URI such as s3://bucket/name."""
    overwrite: bool = False
    """Replace a store that is already there."""


class Pretrain(Training, PretrainingSettings):
    """Pre-train an encoder by Gaussian discriminant analysis on the training classes."""

    usual = (*_USUAL_TRAINING, "batch_size")
    example = "pcoc pretrain --data photos/ --out pre"


def _fields(*parts: type[Settings]) -> set[str]:
    return {name for part in parts for name in part.model_fields}


_ANY_TRAINING = _fields(Job, WorkerSettings, ComputeSettings, BudgetSettings, FramingSettings, ServedSettings) | {
    "init"
}
_FOR_A_RECOGNIZER = Usage(
    description="Train a small, fast network for one recogniser's own classes.",
    example="pcoc meta-train --data birds --unlabelled inbox/ --out mine",
    usual=(*_USUAL_TRAINING, "unlabelled"),
    settings=_ANY_TRAINING
    | _fields(StudentSettings, BackboneSettings, EncoderSettings, FindingSettings, CacheSettings) - {"whiten"}
    | {"data", "augment", "train_size", "batch_size", "max_side", "views", "served_lr"},
)
_ACROSS_DOMAINS = Usage(
    description="Train the served head alone, across several data sets. --preset names trains its trust in names.",
    example="pcoc meta-train --domains moths/ tiles/ seeds/ --out head",
    usual=("domains", "val_domains", "backbones", "domain_images", "head", "out", "tasks", "workers", "no_ray"),
    settings=_ANY_TRAINING
    | _fields(DomainTrainingSettings, HeadTrainingSettings, HeadSettings, ReadingSettings)
    | {"objective", "backbone", "bgr", "max_side"},
)


class MetaTrain(Training, MetaTrainingSettings):
    """Meta-train an encoder and its heads on the classes of one data set. Of a hub transformer, the top blocks."""

    usual = (*_USUAL_TRAINING, "frozen", "image_size", "objective")
    example = "pcoc meta-train --data photos/ --backbone fast --out mine"

    @classmethod
    def usage(cls, values: Mapping[str, Any]) -> Usage:
        if values.get("domains") or values.get("preset") in ("domains", "names"):
            return _ACROSS_DOMAINS
        if values.get("unlabelled") or is_recognizer(user_path(str(values.get("data", "glyphs")))):
            return _FOR_A_RECOGNIZER
        return (
            super()
            .usage(values)
            ._replace(
                settings=_fields(cls) - _fields(StudentSettings, DomainTrainingSettings),
                further="There are two more kinds of training, each with its own flags:\n"
                "  pcoc meta-train --data RECOGNIZER --help    a fast network for a recogniser's own classes\n"
                "  pcoc meta-train --preset domains --help     the served head, across several data sets",
            )
        )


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
    """Search α, β, Σε and the head's other values on validation classes, on several domains, or for a recogniser."""

    usual = (
        "model",
        "data",
        "domains",
        "out",
        "trials",
        "protocol",
        "new_share",
        "objective",
        "search",
        "alpha",
        "beta",
        "noise_var",
    )
    example = "pcoc tune-crp --model mine --out tuned"


class PredictBulk(PoolSettings, ComputeSettings, RateSettings, RankingSettings, FindingSettings, OnRecognizer):
    """Predict on very many images with Ray Data, into Parquet. The same command resumes it."""

    example = "pcoc predict-bulk birds photos/ --out predictions"
    positional = ("recognizer", "source")
    source: str
    """A folder of images or of Parquet files, one Parquet file, a prefix such as s3://bucket/photos, a list, an
    EcoTaxa export or a file of boxes."""
    out: str
    """A new folder or URI, which every node can write to."""
    embeddings: bool = False
    """Also write the backbone's embedding of each image."""


class Compare(PoolSettings, InferenceSettings, FormatSettings, OnRecognizer):
    """Cross-validate other models on a recogniser's own classes, and say whether to switch."""

    example = "pcoc compare birds --models +turns mine"
    positional = ("recognizer",)
    models: list[str] = []
    """best, fast, hf:NAME, model folders or MLflow runs. +turns, +middle and +336px vary a model, and alone the
    present one. Default: those three, fast and best."""
