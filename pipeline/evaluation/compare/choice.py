"""Whether another model is clearly better for a recogniser than the one that it has."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from pipeline.errors import PcocError
from pipeline.evaluation.compare.cross_validation import Folds, Marks, overall
from pipeline.images.decoding import content_hash
from pipeline.knowledge.examples import Example
from pipeline.locations import Location
from pipeline.model.network import ID_START, Model
from pipeline.store.store import Store


def trained_on(model: Model, examples: Sequence[Example]) -> np.ndarray:
    """(N,). Where a model neither lists its images nor has its store at hand, all of a class of that name count."""
    origin = model.config.origin
    if origin is None or not origin.fingerprint:  # The head alone was trained, across domains.
        return np.zeros(len(examples), bool)
    seen = {*origin.labelled, *origin.unlabelled}
    sources: set[object] = set()
    with suppress(PcocError, OSError):
        if (
            not origin.labelled
            and (store := Store.open(Location(origin.store))).manifest.fingerprint == origin.fingerprint
        ):
            rows = np.arange(store.classes("train").counts.sum())
            sources = {source for _, source in store.read("train", rows, "source")}  # A store scales large files down.
            seen = {str(content_hash(image))[:ID_START] for _, image in store.read("train", rows)}
    classes = set() if seen else set(origin.classes)
    return np.array(
        [
            bool({e.id[:ID_START], (e.content or "")[:ID_START]} & seen) or e.source in sources or e.label in classes
            for e in examples
        ]
    )


def winner(folds: Folds, present: Marks, others: dict[str, Marks], accuracy_alone: bool = False) -> str | None:
    """The best of those whose gain lies above zero with all of the intervals taken together."""

    def score(marks: Marks) -> np.ndarray:
        return marks["accuracy"] if accuracy_alone else overall(marks)

    gains = {name: score(marks) - score(present) for name, marks in others.items()}
    clear = {
        name: folds.mean(gain) for name, gain in gains.items() if folds.mean(gain) > folds.margin(gain, len(gains))
    }
    return max(clear, key=clear.__getitem__, default=None)
