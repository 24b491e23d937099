"""Everything that a worker needs in order to train. It is made once and sent to each of them."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any, Literal

from torch import Tensor, nn

from pipeline.episodes.task_shape import TaskShape
from pipeline.episodes.tasks import Episode, Tasks
from pipeline.evaluation.compare.cross_validation import HeldOutImages
from pipeline.evaluation.validation.names import HeldOutNames
from pipeline.evaluation.validation.tasks import HeldOut, Labelled, Validation
from pipeline.locations import Location
from pipeline.model.blocks import freeze_before
from pipeline.model.compute import Compute
from pipeline.model.network import Model, ModelConfig, blank_model, named
from pipeline.model.settings import ComputeSettings, HeadSettings
from pipeline.training.learner import Learner
from pipeline.training.objectives import Objective
from pipeline.training.settings import LoopSettings


@dataclass(frozen=True)
class Start:
    """What is measured on the data before the first step."""

    sample: Labelled
    shape: TaskShape  # Of the tasks that the head is fitted on.
    given: dict[str, float]  # Head values that the user chose.
    validation_head: bool
    whiten: bool | None = None
    batch_norm: bool = False  # The backbone is new, and has no running statistics yet.
    output: bool = True
    base_means: bool = False
    moving_features: bool = False  # A pre-trained backbone trains, so the output layer's closed form changes.
    when: Literal["once", "each validation"] = "once"  # Pre-training trains neither output layer nor head.


@dataclass(frozen=True)
class Plan:
    config: ModelConfig
    weights: dict[str, Tensor]  # Without the backbone's if it is frozen.
    frozen: bool
    objective: Objective
    episodes: Callable[[int], Episode]
    start: Start | None  # None where neither the output layer nor the paper's head trains.
    validation: Validation | HeldOut | HeldOutNames | HeldOutImages
    settings: LoopSettings
    compute: ComputeSettings
    lr: float
    train_size: int | None
    checkpoint: Location
    # A pre-trained backbone's BatchNorm would leave the statistics that the output layer was fitted to.
    keep_statistics: bool = False
    on_tokens: bool = False

    def model(self) -> Model:
        model = Model(self.config, nn.Identity()) if self.frozen else blank_model(self.config)
        model.load_state_dict(self.weights)
        if self.settings.train_blocks and not self.frozen:
            freeze_before(model.backbone, self.settings.train_blocks)
        return model

    def in_force(self) -> dict[str, Any]:
        """What was settled in making it, for the run's record."""
        shape = asdict(self.episodes.shape) if isinstance(self.episodes, Tasks) else {}
        blocks = 0 if self.frozen else self.settings.train_blocks or "all"
        values = self.settings.model_dump(include={*HeadSettings.model_fields}, exclude_none=True)
        given = {f"given_{name}": value for name, value in named(self.objective.head, values).items()}
        return {"lr": self.lr, "frozen": self.frozen, "train_blocks": blocks, **shape, **given}

    def learner(self, compute: Compute) -> Learner:
        return Learner(
            self.model(),
            deepcopy(self.objective),
            compute,
            self.settings.chunk_size,
            self.train_size,
            self.keep_statistics,
            self.settings.train_blocks or 0,
        )
