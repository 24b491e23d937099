"""Notices images that are unlike the taught ones, as from another camera, site or season. No rate holds for those."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from pipeline.console import some, warn
from pipeline.knowledge.results import JudgedAlone

FEWEST = 20  # Images. Fewer show no shift.
FAMILIAR = 0.2  # Half of the known images score below the median of the left-out ones. Under this share, few do.
MOSTLY = 0.5  # The share of new images that is as likely to come from a shift as from new classes.
Samples: TypeAlias = Sequence[str] | pa.Array  # That of each image.


def _is_shifted(images: float, new: float, ranked: float, familiar: float) -> bool:
    return (images >= FEWEST and new > MOSTLY * images) or (ranked >= FEWEST and familiar < FAMILIAR * ranked)


class Shift:
    """A tally, by sample, of images that were each judged alone."""

    def __init__(self, applies: bool = True) -> None:
        self.applies = applies
        self._tally = defaultdict[str, np.ndarray](lambda: np.zeros(4))  # What `_is_shifted` takes.

    def add(self, samples: Samples, alone: JudgedAlone) -> "Shift":
        if not self.applies:
            return self
        coded = pa.array(samples, pa.string()).dictionary_encode()
        columns = (np.ones(len(alone.new)), alone.new, ~np.isnan(alone.unusual), alone.unusual < 0.5)
        counts = np.stack([np.bincount(coded.indices.to_numpy(), column) for column in columns], 1)
        for name, own in zip(coded.dictionary.to_pylist(), counts, strict=True):
            self._tally[name] += own
        return self

    @property
    def samples(self) -> dict[str, float]:
        """Those that are shifted, each with the share of its images that were called new."""
        return {name: own[1] / own[0] for name, own in self._tally.items() if _is_shifted(*own)}

    @property
    def warning(self) -> str | None:
        whole = sum(self._tally.values(), np.zeros(4))
        if self.samples and len(self._tally) > 1:
            worst = sorted(self.samples.items(), key=lambda sample: -sample[1])
            which = "the images of " + some([f"{name} ({share:.0%} called new)" for name, share in worst])
        elif _is_shifted(*whole):
            which = f"these images ({whole[1] / whole[0]:.0%} called new)"
        else:
            return None
        return (
            f"Warning: {which} are much less close to a class than the taught ones are. Unless most really are new, "
            "they differ from what was taught (another camera, light or season): the promised false-alarm rate does "
            "not hold, and classes that are there may be missed. Teach some of them, or use "
            "`pcoc teach --calibrate-with`."
        )

    def warn(self) -> None:
        if self.warning:
            warn(self.warning)
