"""The two steps of an inspection: is a part defective, and if so, of which type?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from pipeline.errors import PcocError
from pipeline.inspection.defect_types import defect_types
from pipeline.inspection.examining import Examined, good_parts, with_patches
from pipeline.inspection.inspector import Inspector, inspector
from pipeline.inspection.threshold import Threshold
from pipeline.knowledge.audit import Audit
from pipeline.knowledge.embedding import Results
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.results import Discovery, Group, Prediction
from pipeline.knowledge.shift import Shift
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded, Embedder, stacked
from pipeline.sources.items import Item


class _Parts(NamedTuple):
    images: list[Examined]
    scores: np.ndarray
    types: Predictor
    vectors: list[Embedded]  # As `types` takes them.


@dataclass(frozen=True, eq=False)
class Inspection(Predictor):
    inspects = True
    _types_by_width: dict[int, Predictor] = field(default_factory=dict)

    @cached_property
    def _goods(self) -> dict[str, int]:
        return good_parts(self.knowledge)

    @cached_property
    def inspector(self) -> Inspector:
        patches = tuple(self.knowledge.patches[image] for image in self._goods)
        return inspector(patches, tuple(self._goods.values()))

    @cached_property
    def _defects(self) -> dict[str, tuple[float, np.ndarray]]:
        """By image id, each taught defect's score and vector."""
        patches = self.knowledge.patches
        return {image: self.inspector.judge(own) for image, own in patches.items() if image not in self._goods}

    @cached_property
    def threshold(self) -> Threshold:
        settings = self.knowledge.settings
        scores = np.array([score for score, _ in self._defects.values()])
        return Threshold(self.inspector.left_out, scores, settings.false_alarms, settings.escape_rate)

    def _types(self, width: int = 1) -> Predictor:
        """`width` is that of a defect's vector. It is needed only if no defect has been taught."""
        vectors = {image: vector for image, (_, vector) in self._defects.items()}
        width = next(map(len, vectors.values()), width)
        if width not in self._types_by_width:
            self._types_by_width[width] = Predictor(defect_types(self.knowledge, vectors, width))
        return self._types_by_width[width]

    def _parts(self, images: Sequence[Embedded]) -> _Parts:
        examined = [image for image in images if isinstance(image, Examined)]
        if len(examined) < len(images):
            raise PcocError("The recogniser has just been taught good parts. Try again.")
        scores, vectors = zip(*(self.inspector.judge(image.patches) for image in examined), strict=True)
        types = self._types(len(vectors[0]))
        if types.knowledge.model is self.knowledge.model:
            return _Parts(examined, np.array(scores), types, list(images))
        local = [Embedded(image.hash, vector, image.content) for image, vector in zip(images, vectors, strict=True)]
        return _Parts(examined, np.array(scores), types, local)

    def _good_shares(self, images: Sequence[Embedded]) -> list[dict[str, float]]:
        """Among the good classes, the whole image decides."""
        knowledge = self.knowledge
        goods = {label: k for label, k in knowledge.numbers.items() if knowledge.classes[label].good}
        if len(goods) == 1:
            return [dict.fromkeys(goods, 1.0)] * len(images)
        log_joint = knowledge.classifier.classify_all(stacked(images)).log_joint[:, list(goods.values())]
        return [dict(zip(goods, row, strict=True)) for row in log_joint.softmax(1).tolist()]

    def _answers(self, parts: _Parts, typed: Sequence[Prediction]) -> list[Prediction]:
        """`typed` has each part's type, given that it is defective."""
        threshold = self.threshold
        found = []
        for image, score, kind, good in zip(
            parts.images, parts.scores, typed, self._good_shares(parts.images), strict=True
        ):
            p_defect = float(threshold.p_defect(score))
            probabilities = dict.fromkeys(self.knowledge.labels, 0.0)
            probabilities |= {label: (1 - p_defect) * p for label, p in good.items()}
            probabilities |= {label: p_defect * p for label, p in kind.probabilities.items()}
            answer = Prediction(
                kind.label if score > threshold.value else max(good, key=good.__getitem__),
                p_defect * kind.p_novel,
                probabilities,
                p_defect=p_defect,
                heat_map=image.heat.map() / np.float32(np.exp(threshold.value)),
                defect_box=image.heat.box(),
            )
            found.append(answer)
        return found

    def look(self, embedder: Embedder, items: Iterable[Item], quick: bool = False) -> Results:
        return with_patches(embedder, self.inspector.bank, super().look(embedder, items, quick))

    def scores(self, images: Sequence[Embedded]) -> np.ndarray:
        """What `threshold` is compared with."""
        return self._parts(images).scores

    def predict(self, images: Sequence[Embedded]) -> list[Prediction]:
        if not images:
            return []
        parts = self._parts(images)
        return list(map(self.in_taxonomy, self._answers(parts, parts.types.predict(parts.vectors))))

    def discover(self, images: Sequence[Embedded], coarseness: float = 1.0, promised: bool = True) -> Discovery:
        """Only the defective parts are grouped."""
        if not images:
            return Discovery()
        parts = self._parts(images)
        examples = list(map(self.knowledge.example_of, images))
        defective = [i for i, score in enumerate(parts.scores) if score > self.threshold.value and not examples[i]]
        together = parts.types.discover([parts.vectors[i] for i in defective], coarseness, promised)
        typed = parts.types.predict(parts.vectors)
        for i, kind in zip(defective, together, strict=True):
            typed[i] = kind
        found = [
            self.in_taxonomy(replace(answer, label=example.label) if example else answer)
            for answer, example in zip(self._answers(parts, typed), examples, strict=True)
        ]

        def among_all(groups: list[Group]) -> list[Group]:
            return [replace(group, members=[defective[i] for i in group.members]) for group in groups]

        return Discovery(found, among_all(together.groups), among_all(together.lookalikes))

    def left_out(self, image: str) -> Prediction:
        return self._types().left_out(image)

    def directions(self, images: Sequence[Embedded]) -> Tensor:
        parts = self._parts(images)
        return parts.types.directions(parts.vectors)

    def audit(self) -> Audit:
        return self._types().audit()

    def promise(self) -> str:
        return self.threshold.promise()

    def check_promised(self) -> None:
        """With too few good parts, the threshold is a cautious guess."""

    def shift(self) -> Shift:
        """Its scores say nothing of that."""
        return Shift(applies=False)

    def novel_share(self) -> float:
        return 1 / (len(self.knowledge.labels) + 1)


def predictor_for(knowledge: Knowledge) -> Predictor:
    """The one choice between judging whole images and inspecting their patches."""
    return Inspection(knowledge) if knowledge.patches else Predictor(knowledge)
