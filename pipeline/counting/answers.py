"""What an answer in a random check says of an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from pipeline.data.tables import key

CANNOT_TELL = ("cannot tell", "can't tell", "unsure", "?")


def milliseconds(time: str | None) -> int:
    """Since 1970. What has no time is taken to be that old."""
    return round(1000 * datetime.fromisoformat(time).timestamp()) if time else 0


def cannot_tell(answer: str) -> bool:
    return answer.strip().casefold().replace("’", "'") in CANNOT_TELL


def says_new(answer: str) -> bool:
    return key(answer) in ("new", "newnottaught")


@dataclass(frozen=True)
class Choices:
    """The classes that an answer can name."""

    labels: Sequence[str]
    since: np.ndarray  # When each was first taught, in milliseconds since 1970.

    def possible(self, answer: str, when: int) -> np.ndarray:
        """(K + 1,): the classes that the image may be of, with "new" last.

        "New" means none of the classes of its time, so the image may be of one that was taught later. Any other
        name that is no class is that of a kind that has still not been taught.
        """
        if answer in self.labels:
            return np.array([*(label == answer for label in self.labels), False])
        if cannot_tell(answer):
            return np.ones(len(self.labels) + 1, bool)
        return np.r_[(self.since > when) & says_new(answer), True]

    def outdated(self, answer: str, when: int) -> bool:
        """Whether to ask again."""
        return says_new(answer) and self.possible(answer, when).sum() > 1
