"""A checkpoint: one safetensors file, replaced in one step, with all that a run needs to go on."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from pipeline.errors import PcocError
from pipeline.evaluation.standing import Standing
from pipeline.model import old_heads
from pipeline.schema import Stored, parse_stored
from pipeline.storage import Location

CHECKPOINT = "checkpoint.safetensors"
Tensors = dict[str, Tensor]
History = list[tuple[int, dict[str, float]]]  # Steps and their metrics.


class Best(Standing):
    step: int
    validation_scores: list[float]


class Progress(Stored):
    # Format 1 has no served head and no `start`, and validated the paper's head. Format 2 has a smaller head.
    format_version: int = 3
    step: int = 0
    cursor: int = 0  # The next episode's index.
    output_gain: float = 1.0
    scaler: dict[str, float | int] = {}
    best: Best
    start: Standing | None = None
    history: History = []  # Every logged metric, for a tracker that missed some.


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
                for left_by_a_kill in Path(file.path).parent.glob(f".{Path(file.path).name}.*"):
                    left_by_a_kill.unlink()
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
        if progress.format_version == 2:
            progress = progress.model_copy(update={"format_version": 3})
            sections["learner"] = old_heads.upgraded(sections["learner"], "model.served.")
            sections["best"] = old_heads.upgraded(sections["best"], "served.")
        return cls(progress, sections["learner"], sections["optimizer"], sections["best"])
