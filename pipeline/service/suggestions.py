"""What the model suggests for each open image. After an action, only the images near it are judged again."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.results import Prediction
from pipeline.knowledge.verdicts import burst_verdicts, is_empty
from pipeline.service.inbox import InboxImage

QUICK = 2000  # The images that are judged again after an action. It takes about a second.
AT_ONCE = 20_000  # The most that are judged together, which bounds the memory.
CHOICES = 4


class Suggestion(NamedTuple):
    revision: int  # Of the review, when it was judged.
    choices: tuple[tuple[str, float], ...]  # Class ids, the likeliest first.
    p_novel: float
    new: bool
    group: int | None
    alike: bool  # Its group is probably of its likeliest class.
    place: int  # In its group, the most typical first.
    rejections: int  # That it had then.


def _speakers(predictor: Predictor, items: Sequence[InboxImage], found: Sequence[Prediction]) -> list[int]:
    """For each image, the one whose result it takes: that of its burst. A frame that looks empty keeps its own, since
    confirming it would teach the background as the animal."""
    knowledge = predictor.knowledge
    empty = {label for label in knowledge.labels if is_empty(label, knowledge.classes.junk)}
    bursts = [item.burst if empty and knowledge.has_bursts else None for item in items]
    verdicts = burst_verdicts(knowledge, bursts, found)
    return [i if found[i].label in empty else verdict.decided_by for i, verdict in enumerate(verdicts)]


class Suggestions:
    """`found` is only ever replaced whole."""

    def __init__(self) -> None:
        self.found: dict[str, Suggestion] = {}
        self._last_number = 0
        self._lock = threading.Lock()
        self._vectors: tuple[object, np.ndarray] = None, np.empty(0)

    def _numbers(self, groups: Sequence[list[str]]) -> list[int]:
        """A group keeps the number that most of its images had, so that it is the same one to a reviewer."""
        numbers = []
        taken: set[int] = set()
        for members in groups:
            earlier = Counter(self.found[image].group for image in members if image in self.found)
            number = next(
                (n for n, count in earlier.most_common(2) if n and n not in taken and 3 * count >= len(members)), 0
            )
            self._last_number += not number
            numbers.append(number or self._last_number)
            taken.add(numbers[-1])
        return numbers

    def judge(
        self, predictor: Predictor, items: Mapping[str, InboxImage], ids: Sequence[str], revision: int, thorough: bool
    ) -> None:
        """Only a `thorough` judgement keeps the promise on false alarms. It leaves newer suggestions alone."""
        knowledge = predictor.knowledge
        found = predictor.discover([items[image].embedded for image in ids], promised=thorough)
        groups = [*found.groups, *found.lookalikes]
        speakers = _speakers(predictor, [items[image] for image in ids], found)
        fresh = {}
        with self._lock:
            numbers = self._numbers([[ids[i] for i in group.members] for group in groups])
            places = {
                i: (n, g.number is None, at)
                for g, n in zip(groups, numbers, strict=True)
                for at, i in enumerate(g.members)
            }
            for image, i in zip(ids, speakers, strict=True):
                one = found[i]
                if image not in self.found or self.found[image].revision <= revision:
                    ranked = sorted(one.top(CHOICES), key=lambda choice: choice[0] != one.label)
                    choices = tuple((knowledge.classes.ids[label], p) for label, p in ranked)
                    group, alike, at = places.get(i, (None, False, 0))
                    refusals = len(knowledge.rejected(image))
                    fresh[image] = Suggestion(
                        revision, choices, one.p_novel, one.label is None, group, alike, at, refusals
                    )
            self.found = {image: one for image, one in (self.found | fresh).items() if image in items}

    def nearest(self, items: dict[str, InboxImage], to: np.ndarray, among: Collection[str], count: int) -> list[str]:
        """The images that are most like any of these features."""
        owner, vectors = self._vectors
        if owner is not items:
            vectors = np.stack([item.embedded.features for item in items.values()])
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
            self._vectors = items, vectors
        some = to[:: 1 + len(to) // 16]
        order = np.argsort(-(vectors @ (some / np.linalg.norm(some, axis=1, keepdims=True)).T).max(1))
        ids = list(items)
        return [ids[i] for i in order.tolist() if ids[i] in among][:count]
