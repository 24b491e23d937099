"""Notices images that are unlike the taught ones, as from another camera, site or season. No rate holds for those."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from torch import Tensor

from pipeline.console import some, warn
from pipeline.recognition.knowledge import Knowledge

FEWEST = 20  # Images. Fewer show no shift.
FAMILIAR = 0.2  # Half of the known images score below the median of the left-out ones. Under this share, few do.
MOSTLY = 0.5  # The share of new images that is as likely to come from a shift as from new classes.
ENOUGH = 100_000  # Of more images than this, only some are judged.
Samples: TypeAlias = Sequence[str] | pa.Array  # That of each image.


def _is_shifted(images: float, new: float, ranked: float, familiar: float) -> bool:
    return (images >= FEWEST and new > MOSTLY * images) or (ranked >= FEWEST and familiar < FAMILIAR * ranked)


class Shift:
    """A tally, by sample, of images that were each judged alone. An inspection's scores say nothing of it."""

    def __init__(self, knowledge: Knowledge) -> None:
        self._classifier = knowledge.classifier if knowledge.labels and not knowledge.inspector else None
        self._tally = defaultdict[str, np.ndarray](lambda: np.zeros(4))  # What `_is_shifted` takes.

    def add(self, samples: Samples, new: np.ndarray, unusual: np.ndarray) -> "Shift":
        """`unusual` is the share of left-out taught images that score below each image, or NaN where not known."""
        coded = pa.array(samples, pa.string()).dictionary_encode()
        columns = (np.ones(len(new)), new, ~np.isnan(unusual), unusual < 0.5)
        counts = np.stack([np.bincount(coded.indices.to_numpy(), column) for column in columns], 1)
        for name, own in zip(coded.dictionary.to_pylist(), counts, strict=True) if self._classifier else ():
            self._tally[name] += own
        return self

    def judge(self, samples: Samples, features: Tensor) -> "Shift":
        if not (self._classifier and len(features)):
            return self
        rows = np.arange(0, len(features), 1 + len(features) // ENOUGH)
        verdicts = self._classifier.classify_all(features[rows])
        unusual = self._classifier.rule.unusual(verdicts)
        return self.add(pa.array(samples, pa.string()).take(rows), verdicts.new.numpy(), unusual)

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
