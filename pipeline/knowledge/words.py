"""Words beside images: those of a recogniser's classes, and a vocabulary from which new groups get names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pipeline.heads.constants import MEMBERS, SUGGESTED, SUGGESTED_LOGIT, SUGGESTED_WITHIN
from pipeline.heads.support import Names
from pipeline.knowledge.results import Group
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedder
from pipeline.model.network import Model
from pipeline.model.text import check_reads_words, embed_words, text_start
from pipeline.sources.name_lists import in_words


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

    def suggested(self, features: Sequence[np.ndarray]) -> tuple[str, ...]:
        """For a group of images. None if even the best name fits badly."""
        top = self.logits(features).mean(0).topk(min(SUGGESTED, len(self.names)))
        if top.values[0] < SUGGESTED_LOGIT:
            return ()
        return tuple(self.names[k] for k in top.indices[top.values >= top.values[0] - SUGGESTED_WITHIN])

    def named(self, groups: Sequence[Group], features: Callable[[int], np.ndarray]) -> list[Group]:
        """Each with the names that its most typical images suggest. `features` gives those of a member."""
        typical = (list(map(features, group.members[:MEMBERS])) for group in groups)
        return [replace(group, names=self.suggested(own)) for group, own in zip(groups, typical, strict=True)]
