"""The random check: the images to put before a reviewer, and what their answers say of the rest."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pipeline.counting.answers import Choices, page_answers
from pipeline.counting.draws import burst_lots, lot
from pipeline.counting.estimates import FEWEST_CHECKS
from pipeline.knowledge.state import Knowledge
from pipeline.service.inbox import InboxFiles, InboxImage
from pipeline.sources.bursts import numbered

USUAL = 30  # Images or bursts, of the whole inbox.


class Checks:
    """The draw is that of `pcoc count`. It is of the unconfirmed images, so it grows again as they are confirmed."""

    def __init__(self, files: InboxFiles, a_sample: int | None) -> None:
        self.files = files
        self.a_sample = a_sample
        self._order: tuple[object, list[tuple[str, str | None, int]]] = None, []

    def _in_order(self, items: Mapping[str, InboxImage], bursts: bool) -> list[tuple[str, str | None, int]]:
        """Each image with its sample and its place, which the frames of a burst share."""
        names = pa.array([item.burst if bursts else None for item in items.values()], pa.string())
        places = burst_lots(np.fromiter(map(lot, items), np.int64, len(items)), numbered(names)).tolist()
        ordered = sorted(zip(places, items, strict=True), key=lambda pair: (pair[0], items[pair[1]].moment))
        return [(image, self.files.sample(items[image]) if self.a_sample else "", place) for place, image in ordered]

    def drawn(self, knowledge: Knowledge) -> list[str]:
        items = self.files.items
        if self._order[0] is not items:
            self._order = items, self._in_order(items, bursts=not knowledge.inspects)
        places = defaultdict[str, set[int]](set)
        found = []
        for image, sample, place in self._order[1]:
            if sample is None or image in knowledge.examples.by_id:
                continue
            if len(places[sample]) < (self.a_sample or USUAL):
                places[sample].add(place)
            if place in places[sample]:
                found.append(image)
        return found


def accuracy(knowledge: Knowledge, choices: Choices, suggested: Mapping[str, str | None]) -> dict[str, float] | None:
    """Of the suggestions for the drawn images, with Wilson's 95% interval. "New" is right for a kind not taught.

    Where an answer leaves that open, the lower bound counts the suggestion as wrong, and the upper one as right.
    """
    said = page_answers(knowledge)
    possible = {image: choices.possible(*said[image]) for image in suggested if image in said}
    if len(possible) < FEWEST_CHECKS:
        return None
    from pipeline.evaluation.intervals import share_with_interval  # scipy.stats is slow to import.

    maybe = np.array(
        [classes[knowledge.numbers.get(suggested[image] or "", -1)] for image, classes in possible.items()]
    )
    surely = maybe & np.array([classes.sum() == 1 for classes in possible.values()])
    least = share_with_interval(surely)
    most = share_with_interval(maybe)
    return {"right": least["count"], "checked": least["images"], "low": least["low"], "high": most["high"]}
