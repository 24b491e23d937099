"""What the page does with a text tower: it suggests names for new groups, and finds images by words."""

from collections.abc import Mapping

import numpy as np
import torch

from pipeline.heads.constants import MEMBERS
from pipeline.knowledge.words import Vocabulary
from pipeline.model.text import text_start
from pipeline.recognizer.api import Recognizer
from pipeline.service.cards import Card
from pipeline.service.inbox import InboxImage

AT_ONCE = 4096  # Images.


class GroupNames:
    def __init__(self, recognizer: Recognizer, names: Mapping[str, str] | None) -> None:
        self.recognizer = recognizer
        self.names = names
        self._vocabulary: Vocabulary | None = None
        self._found: dict[str, tuple[list[str], tuple[str, ...]]] = {}  # By card, its typical images and its names.

    def read(self) -> None:
        """It takes a while, at the start and again after a switch."""
        model = self.recognizer.knowledge.model
        if self.names and text_start(model) is not None and not (self._vocabulary and self._vocabulary.model is model):
            self._vocabulary = self.recognizer.vocabulary(self.names)
            self._found = {}

    def of(self, card: Card, items: Mapping[str, InboxImage]) -> tuple[str, ...]:
        vocabulary = self._vocabulary
        if card.kind != "new" or not vocabulary:
            return ()
        found = self._found.get(card.key)
        if not found or found[0] != card.ids[:MEMBERS]:
            inbox = [image for image, item in items.items() if item.embedded.model is vocabulary.model]
            if len(inbox) < len(items):  # A switch is under way.
                return ()
            names = vocabulary.suggested(card.ids, inbox, lambda image: items[image].embedded.features)
            found = self._found[card.key] = card.ids[:MEMBERS], names
        return found[1]


def described(recognizer: Recognizer, words: str, features: Mapping[str, np.ndarray]) -> list[str]:
    """The ids of the images that have these `features`, those that the words fit best first."""
    if not (words and features):
        return []
    vocabulary = recognizer.vocabulary({words: None})
    ids = list(features)
    rows = list(features.values())
    logits = torch.cat([vocabulary.logits(rows[start : start + AT_ONCE]) for start in range(0, len(rows), AT_ONCE)])
    return [ids[row] for row in logits[:, 0].argsort(descending=True, stable=True).tolist()]
