"""One consistent view of a review: what is known, what is in the inbox, and what is suggested for it."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from pipeline.counting.answers import Choices, settled_answers, with_new
from pipeline.counting.draws import Draw
from pipeline.inspection.summary import Summary, summaries
from pipeline.knowledge.predictor import Predictor
from pipeline.service.cards import Card, make_cards
from pipeline.service.inbox import InboxImage
from pipeline.service.suggestions import Suggestion
from pipeline.sources.bursts import numbered
from pipeline.sources.items import Facts


class Snapshot:
    def __init__(self, predictor: Predictor, items: dict[str, InboxImage], found: dict[str, Suggestion]) -> None:
        self.predictor = predictor
        self.knowledge = predictor.knowledge
        self.items = items
        self.found = found

    @cached_property
    def choices(self) -> Choices:
        return Choices.of(self.knowledge)

    @cached_property
    def settled_answers(self) -> dict[str, str]:
        return settled_answers(self.knowledge, self.choices)

    @cached_property
    def open(self) -> list[str]:
        return [image for image in self.items if image not in self.knowledge.examples.by_id]

    @cached_property
    def accepted(self) -> dict[str, str]:
        """The open images of the accepted set, with their labels. The checked ones among them stay off the cards too,
        since confirming only those would leave a check that is no longer random."""
        labels = {image: self.knowledge.marked_as(image, "accepted") for image in self.open}
        return {image: label for image, label in labels.items() if label and label in self.knowledge.numbers}

    @cached_property
    def checked(self) -> list[str]:
        """The open images that have an answer, the latest first."""
        times = {image: last.at or "" for image in self.open if (last := self.knowledge.last_said(image, "checked"))}
        return sorted(times, key=times.__getitem__, reverse=True)

    @cached_property
    def cards(self) -> list[Card]:
        left = [image for image in self.open if image not in self.accepted]
        return [self._with_bursts_together(card) for card in make_cards(self.knowledge, left, self.found)]

    @cached_property
    def drawable(self) -> list[str]:
        """The rows of `draw`. A file that was dropped on the page is of no sample."""
        return [image for image, item in self.items.items() if item.sample is not None]

    @cached_property
    def draw(self) -> Draw:
        ids = self.drawable
        taught = self.knowledge.examples.by_id
        nameless = pa.nulls(len(ids), pa.string())  # The page knows its images by their ids.
        blank = Draw(
            labels=with_new(self.knowledge.labels),
            sample=numbered(pa.array([self.items[image].sample for image in ids], pa.string())),
            paths=nameless,
            boxes=nameless,
            lots=np.array([self.items[image].lot for image in ids], np.int64),
            truth=np.full(len(ids), -1),
            taught=np.array([image in taught for image in ids], bool),
            listed=np.zeros(len(ids), bool),
            bursts=numbered(pa.array(map(self.burst_of, ids), pa.string())) if self.bursts else None,
        )
        return blank.with_page_answers(self.knowledge)

    def burst_of(self, image: str) -> str | None:
        return self.items[image].burst if image in self.items and self.knowledge.has_bursts else None

    @cached_property
    def bursts(self) -> dict[str | None, list[str]]:
        """The frames of each, in order."""
        found = defaultdict[str | None, list[str]](list)
        for image in sorted(filter(self.burst_of, self.items), key=lambda image: self.items[image].moment):
            found[self.burst_of(image)].append(image)
        return dict(found)

    def _with_bursts_together(self, card: Card) -> Card:
        if not self.bursts:
            return card
        members = set(card.ids)
        firsts = {self.burst_of(image) or image: image for image in card.ids}
        ids = [i for image in firsts.values() for i in self.bursts.get(self.burst_of(image), [image]) if i in members]
        return replace(card, ids=ids)

    @cached_property
    def card_of(self) -> dict[str, Card]:
        return {image: card for card in self.cards for image in card.ids}

    @cached_property
    def summaries(self) -> list[Summary]:
        """Of an inspection. A label that a person gave counts before the model's."""
        if not self.predictor.inspects:
            return []
        parts: list[tuple[Facts, str | None]] = []
        for image, item in self.items.items():
            if held := self.knowledge.examples.by_id.get(image):
                parts.append((item.entries[-1].facts, held[-1].label))
            elif found := self.found.get(image):
                parts.append((item.entries[-1].facts, self._verdict(image, found)))
        return summaries(self.knowledge, parts)

    def _verdict(self, image: str, found: Suggestion) -> str | None:
        """None for a defect of a new type, and for a part that was dropped from the class that the model gave it."""
        label = None if found.new else self.knowledge.classes.names.get(found.choices[0][0])
        return label if label in self.knowledge.numbers and label not in self.knowledge.rejected(image) else None

    def suggested(self, image: str) -> str | None:
        card = self.card_of.get(image)
        return card.label if card and card.kind in ("known", "probably") else self.accepted.get(image)
