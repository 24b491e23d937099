"""Few-shot open-world image recognition. The public API is `__all__`; it imports neither Ray nor MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.errors import PcocError

if TYPE_CHECKING:
    from pipeline.counting.table import Count
    from pipeline.counting.visit_counts import VisitCount
    from pipeline.counting.visits import Visit
    from pipeline.heads.posterior import PosteriorHead
    from pipeline.knowledge.examples import Example
    from pipeline.knowledge.results import Discovered, Discovery, Group, Prediction, Sorting
    from pipeline.recognizer.api import Recognizer
    from pipeline.recognizer.storage.history import Change

__all__ = [
    "Change",
    "Count",
    "Discovered",
    "Discovery",
    "Example",
    "Group",
    "PcocError",
    "PosteriorHead",
    "Prediction",
    "Recognizer",
    "Sorting",
    "Visit",
    "VisitCount",
]

# Loaded on first use, so that `--help` and the data workers do not wait for torch.
_HOMES = {
    **dict.fromkeys(("Discovered", "Discovery", "Group", "Prediction", "Sorting"), "pipeline.knowledge.results"),
    "Change": "pipeline.recognizer.storage.history",
    "Count": "pipeline.counting.table",
    "Example": "pipeline.knowledge.examples",
    "PosteriorHead": "pipeline.heads.posterior",
    "Recognizer": "pipeline.recognizer.api",
    "Visit": "pipeline.counting.visits",
    "VisitCount": "pipeline.counting.visit_counts",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
