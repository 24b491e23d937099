"""Words beside images: those of a recogniser's classes, and a vocabulary from which new groups get names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.constants import MEMBERS, POLLED, SUGGESTED, SUGGESTED_LEAD, SUGGESTED_WITHIN, UNRELATED_LOGIT
from pipeline.heads.support import Names
from pipeline.knowledge.results import Group
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedder
from pipeline.model.network import Model
from pipeline.model.text import check_reads_words, embed_words, text_start
from pipeline.sources.name_lists import in_words

Key = TypeVar("Key")  # Of an image.
Suggested = tuple[str, ...]


def with_words_read(knowledge: Knowledge, embedder: Embedder) -> Knowledge:
    """With a vector for the words of each class, if its model can make them."""
    unread = sorted({words for own in knowledge.classes.words.values() for words in own} - knowledge.words.keys())
    if not unread or text_start(knowledge.model) is None:
        return knowledge
    return knowledge.with_vectors(unread, embed_words(knowledge.model, unread, embedder.cache))


@dataclass(frozen=True)
class Vocabulary:
    model: Model
    names: list[str]
    read: Names

    @classmethod
    def of(cls, embedder: Embedder, names: Mapping[str, str]) -> "Vocabulary":
        """`names` have their descriptions."""
        vectors = embed_words(embedder.model, [in_words(*pair) for pair in names.items()], embedder.cache)
        return cls(embedder.model, list(names), Names(vectors, check_reads_words(embedder.model)))

    def logits(self, features: Sequence[np.ndarray]) -> Tensor:
        """(N, names), of images with these backbone features."""
        return self.read.logits(torch.from_numpy(np.stack(features)))

    def suggested(
        self, members: Sequence[Key], inbox: Sequence[Key], features: Callable[[Key], np.ndarray]
    ) -> Suggested:
        """For a group, by its most typical images. It gets none unless the best sets it apart from the others."""
        top = self.logits(list(map(features, members[:MEMBERS]))).mean(0).topk(min(SUGGESTED, len(self.names)))
        own = set(members)
        others = [features(image) for image in inbox[:: 1 + len(inbox) // POLLED] if image not in own]
        first = replace(self, read=Names(self.read.vectors[top.indices[:1]], self.read.start))
        elsewhere = first.logits(others).quantile(0.25) if others else UNRELATED_LOGIT
        if top.values[0] < elsewhere + SUGGESTED_LEAD:
            return ()
        return tuple(self.names[k] for k in top.indices[top.values >= top.values[0] - SUGGESTED_WITHIN])

    def named(self, groups: Sequence[Group], images: Sequence[np.ndarray] | np.ndarray) -> list[Group]:
        """Each with its names. `images` has the features of their inbox."""
        inbox = range(len(images))
        return [replace(group, names=self.suggested(group.members, inbox, images.__getitem__)) for group in groups]
