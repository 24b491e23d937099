"""The images to count and their samples, and the list in which people describe those."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline.console import some
from pipeline.counting.draws import Draw, members_of
from pipeline.counting.estimates import Beliefs
from pipeline.errors import PcocError
from pipeline.sources.items import Sample
from pipeline.sources.sample_lists import listed_samples


@dataclass(frozen=True, kw_only=True)
class Survey(Draw):
    """With what the model says of each image."""

    samples: list[Sample]
    beliefs: Beliefs
    unreadable: Mapping[str, int]  # Of the samples that have such images.
    unfamiliar: frozenset[str] = frozenset()  # The samples whose images are unlike the taught ones.
    notes: tuple[str, ...] = ()

    def rows(self) -> list[np.ndarray]:
        """A sample may have none."""
        return members_of(self.sample, len(self.samples))


def described(survey: Survey, file: Path) -> tuple[Survey, list[Sample]]:
    """With what a list of the samples tells of them. Also gives the further samples that it lists."""
    names = {sample.name for sample in survey.samples}
    given, notes = listed_samples(file, names)
    if missing := sorted(names - given.keys()):
        raise PcocError(f"{file} has no row for {some(missing)}. Its samples are {some(list(given)) or 'none'}.")
    samples = [sample.updated(given[sample.name]) for sample in survey.samples]
    further = [sample for name, sample in given.items() if name not in names]
    return replace(survey, samples=samples, notes=(*survey.notes, *notes)), further
