"""All that a recogniser answers, from one state of its knowledge."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from pipeline.errors import PcocError
from pipeline.knowledge.audit import Audit, audit
from pipeline.knowledge.embedding import Results, embed_items
from pipeline.knowledge.promise import promise
from pipeline.knowledge.results import Discovery, Prediction, Similar
from pipeline.knowledge.shift import Shift
from pipeline.knowledge.state import Knowledge
from pipeline.knowledge.taxonomy import rolled_up, taxon
from pipeline.knowledge.transductive import sort
from pipeline.model.embedder import Embedded, Embedder, stacked
from pipeline.sources.items import Item


@dataclass(frozen=True, eq=False)
class Predictor:
    """It judges whole images. `Inspection` has the same methods, and judges patches."""

    knowledge: Knowledge
    inspects: ClassVar[bool] = False

    def look(self, embedder: Embedder, items: Iterable[Item], quick: bool = False, features: bool = False) -> Results:
        """The images, in the form that the other methods take.

        If `quick`, they serve only `predict`. They then have their `features` for certain only if those are asked for.
        """
        return embed_items(embedder, items, self.knowledge.examples, quick)

    def predict(self, images: Sequence[Embedded]) -> list[Prediction]:
        labels = self.knowledge.labels
        if not (images and labels):
            return [Prediction(None, 1.0, {}) for _ in images]
        classifier = self.knowledge.classifier
        verdicts = classifier.classify_all(stacked(images))
        unusual = classifier.rule.unusual(verdicts).tolist()
        found = []
        for k, row, share in zip(verdicts.label.tolist(), verdicts.probabilities.tolist(), unusual, strict=True):
            *known, p_novel = row
            label = labels[k] if k >= 0 else None
            found.append(Prediction(label, p_novel, dict(zip(labels, known, strict=True)), unusual=share))
        return list(map(self.in_taxonomy, found))

    def in_taxonomy(self, found: Prediction) -> Prediction:
        lineages = self.knowledge.classes.lineages
        if not lineages:
            return found
        parents = rolled_up(found.probabilities, lineages)
        return replace(found, parents=parents, taxon=taxon(found.label, found.probabilities, lineages))

    def discover(self, images: Sequence[Embedded], coarseness: float = 1.0, promised: bool = True) -> Discovery:
        """A taught image keeps its label. `promised` is as for `judged_together`."""
        if not images:
            return Discovery()
        examples = map(self.knowledge.example_of, images)
        taught = torch.tensor([self.knowledge.numbers[example.label] if example else -1 for example in examples])
        found = sort(self.knowledge, stacked(images), coarseness, promised, taught)
        return Discovery(list(map(self.in_taxonomy, found)), found.groups, found.lookalikes, found.alone)

    def without(self, image: str) -> "Predictor":
        """Of whole images, and not taught the one with this id. Otherwise it would favour its label, right or wrong."""
        examples = self.knowledge.examples
        keys = {example.key for example in examples.by_id.get(image, ())}
        return Predictor(replace(self.knowledge, examples=examples.remove(keys)))

    def left_out(self, image: str) -> Prediction:
        """Of a taught image, by its id."""
        held = self.knowledge.examples.by_id.get(image)
        return self.without(image).predict([held[0].embedded])[0] if held else Prediction(None, 0, {})

    def directions(self, images: Sequence[Embedded]) -> Tensor:
        """Vectors by which to group the images."""
        return self._in_metric(stacked(images))

    @torch.no_grad()
    def _in_metric(self, features: Tensor) -> Tensor:
        z = self.knowledge.as_tensors.embed(features)
        return self.knowledge.classifier.directions(z) if self.knowledge.labels else z

    @cached_property
    def _taught_directions(self) -> Tensor:
        return self._in_metric(self.knowledge.examples.features(self.knowledge.model.config.width))

    def similar(self, images: Sequence[Embedded], count: int) -> list[list[Similar]]:
        examples = list(self.knowledge.examples)
        if not (images and examples and count):
            return [[] for _ in images]
        top = (self._in_metric(stacked(images)) @ self._taught_directions.T).topk(min(count, len(examples)))
        rows = zip(top.indices.tolist(), top.values.tolist(), strict=True)
        return [[Similar(examples[i], value) for i, value in zip(*row, strict=True)] for row in rows]

    def audit(self) -> Audit:
        return audit(self.knowledge)

    def promise(self) -> str:
        return promise(self.knowledge)

    def warnings(self) -> list[str]:
        """What a teacher should act on."""
        return []

    def check_promised(self) -> None:
        """Refuses a rate that was asked for, if there is too little to set its threshold by."""
        if self.knowledge.labels and self.knowledge.classifier.rule.cap is None:
            raise PcocError(self.promise())

    def shift(self) -> Shift:
        """An empty tally."""
        return Shift(applies=bool(len(self.knowledge.examples) or self.knowledge.base))

    def novel_share(self) -> float:
        """The prior share of new images."""
        return 1 / (1 + math.exp(-self.knowledge.classifier.rule.prior_log_odds))
