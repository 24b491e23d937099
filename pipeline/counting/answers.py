"""What an answer in a random check says of an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from pipeline.knowledge.state import Knowledge
from pipeline.sources.tables import key

CANNOT_TELL = ("cannot tell", "can't tell", "unsure", "?")


def milliseconds(time: str | None) -> int:
    """Since 1970. What has no time is taken to be that old."""
    return round(1000 * datetime.fromisoformat(time).timestamp()) if time else 0


def cannot_tell(answer: str) -> bool:
    return answer.strip().casefold().replace("’", "'") in CANNOT_TELL


def says_new(answer: str) -> bool:
    return key(answer) in ("new", "newnottaught")


def with_new(labels: Sequence[str]) -> list[str]:
    """The classes, and last the word for a kind that was not taught."""
    return [*labels, "new (not taught)" if "new" in map(str.casefold, labels) else "new"]


@dataclass(frozen=True)
class Choices:
    """The classes that an answer can name."""

    labels: Sequence[str]
    since: np.ndarray  # When each was first taught, in milliseconds since 1970.

    @classmethod
    def of(cls, knowledge: Knowledge) -> "Choices":
        first = dict.fromkeys(knowledge.base_names, "")
        classes = knowledge.classes
        lessons = [(classes.names[k], entry.named_at or "") for k, entry in classes.entries.items() if entry.words]
        lessons += [(example.label, example.confirmed_at or "") for example in knowledge.examples]
        for label, when in lessons:
            first[label] = min(when, first.get(label, when))  # Times in UTC sort as text.
        return cls(knowledge.labels, np.array([milliseconds(first[label]) for label in knowledge.labels], np.int64))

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


def page_answers(knowledge: Knowledge) -> dict[str, tuple[str, int]]:
    """By image id, the answer to a check on the review page, with a class under its present name, and its time."""
    names = knowledge.classes.names
    checks = {image: mark.last("checked") for image, mark in knowledge.marks.items()}
    return {image: (names[last.class_id or ""], milliseconds(last.at)) for image, last in checks.items() if last}


def settled_answers(knowledge: Knowledge, choices: Choices) -> dict[str, str]:
    """The same without the times, and without a "new" that was said before some of the classes were taught."""
    return {
        image: answer for image, (answer, when) in page_answers(knowledge).items() if not choices.outdated(answer, when)
    }
