"""Judges defects while only one type is taught. The head tells types apart by contrast, and then has none to go by."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.heads.decision import log_odds
from pipeline.knowledge.examples import Examples
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.results import Discovery, Prediction
from pipeline.model.embedder import Embedded, stacked

ALIKE = 0.7  # The cosine that best parts two defects of one type from two of different types.
SURELY = 0.8  # Defects of different types are seldom more alike than this.
WIDTH = 0.05  # In cosine, of a step of 1 in the log odds.


@dataclass(frozen=True, eq=False)
class OneType(Predictor):
    @cached_property
    def _taught(self) -> Tensor:
        return normalize(self.knowledge.examples.features(self.knowledge.model.config.width))

    @cached_property
    def _line(self) -> float:
        """A defect of the type is as like the taught ones as three quarters of those are like the rest, or as all but
        three. `ALIKE` counts as one of them, since they may be few."""
        count = len(self._taught)
        if count == 1:
            return ALIKE
        left_out = (self._taught @ self._taught.sum(0) - 1) / (count - 1)
        own = left_out.quantile(min(0.25, 3 / count)).item()
        return min((ALIKE + (count - 1) * own) / count, SURELY)

    def predict(self, images: Sequence[Embedded]) -> list[Prediction]:
        if not images:
            return []
        (label,) = self.knowledge.labels
        likeness = normalize(stacked(images)) @ self._taught.mean(0)
        prior = log_odds(self.knowledge.settings.novel_rate or 0.5)
        p_novel = torch.sigmoid((self._line - likeness) / WIDTH + prior).tolist()
        return [Prediction(None if p > 0.5 else label, p, {label: 1 - p}) for p in p_novel]

    def discover(self, images: Sequence[Embedded], coarseness: float = 1.0, promised: bool = True) -> Discovery:
        found = self.predict(images)
        new = [place for place, one in enumerate(found) if one.label is None]
        untaught = Predictor(replace(self.knowledge, examples=Examples()))
        groups = []
        for group in untaught.discover([images[place] for place in new], coarseness, promised).groups:
            members = [new[place] for place in group.members]
            p_new = sum(found[place].p_novel for place in members) / len(members)
            groups.append(replace(group, members=members, nearest=self.knowledge.labels[0], p_new=p_new))
        return Discovery(found, groups)
