"""The scores of known images from which a recogniser's thresholds are set."""

from collections.abc import Iterable
from typing import Literal

import torch

from pipeline.heads.calibration import Scored, known_scores, typical_new
from pipeline.heads.constants import FALSE_ALARMS
from pipeline.heads.thresholds import KnownScores
from pipeline.knowledge.tensors import TaughtTensors
from pipeline.model.network import Model
from pipeline.schema import Settings

Basis = Literal["validation", "left out", "separate photos", "nothing"]


class Calibration(Settings):
    known: KnownScores
    basis: Basis
    classes: list[str] = []  # The ids of the classes that `known` has numbers for.
    typical_new: float | None = None  # Only where `known` is too small for a threshold.
    paper_head: bool = False  # The scores are from the paper's head, and not from the served one.

    @classmethod
    def of_model(cls, model: Model) -> "Calibration":
        """With the scores of its validation tasks."""
        return cls(known=KnownScores(scores=model.config.validation_scores), basis="validation", paper_head=True)

    @classmethod
    @torch.no_grad()
    def of(cls, taught: TaughtTensors, scored: Iterable[Scored], basis: Basis, ids: list[str]) -> "Calibration":
        """`ids` are those of the classes."""
        known = known_scores(scored)
        new = None
        if known.threshold(FALSE_ALARMS) is None and taught.support.classes > 1 and not taught.base:
            new = typical_new(taught.support, lambda rest, z: taught.scores(rest, z)[1])
        basis = basis if known.scores else "nothing"
        return cls(known=known, basis=basis, classes=ids, typical_new=new, paper_head=bool(taught.base))
