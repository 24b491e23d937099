"""Few-shot open-world image recognition. The public API is `__all__`; it imports neither Ray nor MLflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.errors import PcocError

if TYPE_CHECKING:
    from pipeline.counting.table import Count
    from pipeline.heads.posterior import PosteriorHead
    from pipeline.recognition.examples import Example
    from pipeline.recognition.recognizer import Recognizer
    from pipeline.recognition.results import Discovered, Discovery, Group, Prediction, Sorting

__all__ = [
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
]

# Loaded on first use, so that `--help` and the data workers do not wait for torch.
_HOMES = {
    **dict.fromkeys(("Discovered", "Discovery", "Group", "Prediction", "Sorting"), "pipeline.recognition.results"),
    "Count": "pipeline.counting.table",
    "Example": "pipeline.recognition.examples",
    "PosteriorHead": "pipeline.heads.posterior",
    "Recognizer": "pipeline.recognition.recognizer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
