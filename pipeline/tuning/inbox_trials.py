"""The search for the served head's α, β and Σε, against what `predict` and `discover` answer."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from pipeline.evaluation.metrics import measure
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

    def measure(self, values: Values) -> Values:
        """Each metric's mean over the domains, and over `predict` and `discover` where both have it."""
        head = self.with_values(values)
        names = dict.fromkeys((self.objective, *WATCHED, "grouped", "novel_ece"))
        found = [measure(answer(head), names, True) for one in self.domains for answer in (one.predict, one.discover)]
        return {name: float(np.mean(own)) for name in names if (own := [m[name] for m in found if name in m])}

    def __call__(self, values: Values, checkpoint: Location, report: Report) -> None:
        report(0, self.measure(values))
