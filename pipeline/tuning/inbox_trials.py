"""The search for the served head's α, β and Σε, against what `predict` and `discover` answer."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from pipeline.evaluation.metrics import Estimate, estimate, measure
from pipeline.evaluation.outcomes import Outcomes
from pipeline.evaluation.validation.inboxes import WATCHED, ValidationInboxes
from pipeline.heads.fitting import Values
from pipeline.heads.network import ServedHead, default_head
from pipeline.locations import Location
from pipeline.tuning.settings import SearchSettings
from pipeline.tuning.space import Range, Report, Space

FACTOR = 3  # The correction was learned beside the shipped values, and is of little use far from them.


def served_space(settings: SearchSettings, current: Values) -> Space:
    shipped = default_head().posterior.values()
    near = {n: Range(shipped[n] / FACTOR, shipped[n] * FACTOR, True) for n in ("noise_var", "prior_var", "temperature")}
    usual = {"alpha": Range(0, 0.9), "strength": Range(0.1, 20, log=True), "count_exponent": Range(0, 1), **near}
    return Space.within(usual, settings, current)


@dataclass(frozen=True)
class Reanswer:
    head: ServedHead
    domains: list[ValidationInboxes]
    objective: str

    def with_values(self, values: Values) -> ServedHead:
        head = deepcopy(self.head)
        head.posterior.assign(**values)
        return head

    def _answers(self, values: Values) -> list[Outcomes]:
        head = self.with_values(values)
        return [answer(head) for one in self.domains for answer in (one.predict, one.discover)]

    @property
    def _metrics(self) -> list[str]:
        return list(dict.fromkeys((self.objective, *WATCHED, "grouped", "novel_ece")))

    def measure(self, values: Values) -> Values:
        """Each metric's mean over the domains, and over `predict` and `discover` where both have it."""
        found = [measure(answers, self._metrics, True) for answers in self._answers(values)]
        return {name: float(np.mean(own)) for name in self._metrics if (own := [m[name] for m in found if name in m])}

    def estimate(self, values: Values) -> dict[str, Estimate]:
        """The same, with what an interval needs."""
        found = [estimate(answers, self._metrics, True) for answers in self._answers(values)]
        parts = {name: [one[name] for one in found if name in one] for name in self._metrics}
        return {
            name: Estimate(float(np.mean([one.mean for one in own])), np.mean([one.resampled for one in own], 0))
            for name, own in parts.items()
            if own
        }

    def __call__(self, values: Values, checkpoint: Location, report: Report) -> None:
        report(0, self.measure(values))
