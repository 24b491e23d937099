"""A checkpoint: one safetensors file, replaced in one step, with all that a run needs to go on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from pipeline.errors import PcocError
from pipeline.evaluation.scorecard import Scorecard
from pipeline.locations import Location, remove_drafts
from pipeline.model.migrations import migrate_head
from pipeline.schema import Stored, parse_stored

CHECKPOINT = "checkpoint.safetensors"
Tensors = dict[str, Tensor]
History = list[tuple[int, dict[str, float]]]  # Steps and their metrics.


class Best(Scorecard):
    step: int
    validation_scores: list[float]


class Progress(Stored):
    format_version: int = 3
    step: int = 0
    cursor: int = 0  # The next episode's index.
    output_gain: float = 1.0
    scaler: dict[str, float | int] = {}
    best: Best
    start: Scorecard
    history: History = []  # Every logged metric, for a tracker that missed some.

    @classmethod
    def migrated(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Version 1 scored the paper's head. That cannot be compared with today's score, so the next one wins."""
        if fields["format_version"] > 1:
            return fields
        first = {name.removeprefix("val_"): value for name, value in fields["history"][0][1].items()}
        best = {**fields["best"], "metrics": {**fields["best"]["metrics"], "score": 0}}
        return {**fields, "best": best, "start": {"metrics": first}}


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    learner: Tensors
    optimizer: Tensors
    best: Tensors  # The model's weights at the best validation.

    def save(self, file: Location) -> None:
        sections = {"learner": self.learner, "optimizer": self.optimizer, "best": self.best}
        tensors = {f"{section}:{name}": value for section, group in sections.items() for name, value in group.items()}
        tensors["progress:"] = torch.frombuffer(bytearray(self.progress.model_dump_json().encode()), dtype=torch.uint8)
        try:
            if file.local:
                remove_drafts(Path(file.path))
            file.write(safetensors.torch.save(tensors))
        except OSError as error:
            raise PcocError(
                f"Cannot write {file}: {error.strerror or error}. The previous checkpoint is whole, so the same "
                "command resumes once that is mended."
            ) from None

    @classmethod
    def load(cls, file: Location) -> "Checkpoint":
        try:
            tensors = safetensors.torch.load(file.read())
            progress = parse_stored(Progress, tensors["progress:"].numpy().tobytes(), file)
        except (SafetensorError, KeyError):
            raise PcocError(f"The checkpoint {file} is damaged. Delete it to start the run again.") from None
        sections: dict[str, Tensors] = {"learner": {}, "optimizer": {}, "best": {}, "progress": {}}
        for key, value in tensors.items():
            section, _, name = key.partition(":")
            sections[section][name] = value
        learner = migrate_head(sections["learner"], "model.served.")
        return cls(progress, learner, sections["optimizer"], migrate_head(sections["best"], "served."))
