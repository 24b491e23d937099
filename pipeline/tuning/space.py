"""The space that the head's values are searched in, and the rule that picks a winner."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pipeline.evaluation.metrics import LOWER_IS_BETTER
from pipeline.heads.fitting import LINEAR, Values, bounds
from pipeline.locations import Location
from pipeline.schema import Settings
from pipeline.tuning.settings import SearchSettings

PAPER_VALUES = ("alpha", "beta", "noise_var")
ACCURACY_PENALTY = 20  # Steers the sampler back to trials that may win.
Report = Callable[[int, Values], None]  # A training step, and its validation metrics.
TrialFunction = Callable[[Values, Location, Report], None]  # The head's values, and a place for a checkpoint.


class Trial(Settings):
    point: Values  # In the space's coordinates; empty for the model as it stands.
    values: Values  # The head's.
    history: list[tuple[int, Values]] = []  # Validation metrics by training step; empty if the trial failed.
    metrics: Values = {}  # At its best step.
    checkpoint: str | None = None


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Space:
    """β is searched as `strength` = β + α unless the user bounds it, so that every point is a valid CRP."""

    ranges: dict[str, Range]
    fixed: Values

    @classmethod
    def of(cls, settings: SearchSettings, current: Values, measured: tuple[float, float], dim: int) -> "Space":
        usual = {name: Range(*ends, log=name not in LINEAR) for name, ends in bounds(measured, dim).items()}
        return cls.within(usual, settings, current, retrain=settings.mode == "retrain")

    @classmethod
    def within(
        cls, usual: dict[str, Range], settings: SearchSettings, current: Values, retrain: bool = False
    ) -> "Space":
        """The `usual` ranges of the `current` values, except where the user has pinned or bounded one."""
        everything = settings.search == "all" and not retrain
        ranges = {}
        fixed = {}
        for name in current:
            ends = getattr(settings, name)
            if ends and ends[0] == ends[1]:
                fixed[name] = ends[0]
            elif ends:
                ranges[name] = Range(ends[0], ends[1], log=ends[0] > 0 and name not in LINEAR)
            elif everything or name in PAPER_VALUES:
                key = "strength" if name == "beta" else name
                ranges[key] = usual[key]
            elif not retrain:  # Retraining learns the others.
                fixed[name] = current[name]
        if settings.beta and settings.beta[1] <= 0 and "alpha" in ranges:
            high = ranges["alpha"].high
            ranges["alpha"] = Range(min(max(ranges["alpha"].low, 1e-6 - settings.beta[1]), high), high)
        return cls(ranges, fixed)

    def values(self, point: Values) -> Values:
        values = {**self.fixed, **point}
        if "strength" in values:
            values["beta"] = values.pop("strength") - values["alpha"]
        return {**values, "beta": max(values["beta"], 1e-9 - values["alpha"])}

    def nearest(self, values: Values) -> Values:
        full = {**values, "strength": values["beta"] + values["alpha"]}
        return {name: min(max(full[name], ends.low), ends.high) for name, ends in self.ranges.items()}


@dataclass(frozen=True)
class Judge:
    objective: str
    least_accuracy: float

    @classmethod
    def against(cls, before: Values, settings: SearchSettings) -> "Judge":
        return cls(settings.objective, before["known_accuracy"] - settings.max_accuracy_loss)

    def allows(self, metrics: Values) -> bool:
        return self.objective in metrics and metrics.get("known_accuracy", -1) >= self.least_accuracy

    def cost(self, metrics: Values) -> float:
        """Lower is better. A trial whose objective is not finite has none in its metrics."""
        if self.objective not in metrics:
            return math.inf
        shortfall = max(0, self.least_accuracy - metrics.get("known_accuracy", 0))
        return metrics[self.objective] * (1 if self.objective in LOWER_IS_BETTER else -1) + ACCURACY_PENALTY * shortfall

    def winner(self, candidates: list[Values]) -> int:
        """The best that is allowed. A tie goes to the first, which is the model as it stands."""
        return min(
            range(len(candidates)),
            key=lambda i: self.cost(candidates[i]) if self.allows(candidates[i]) else math.inf,
        )
