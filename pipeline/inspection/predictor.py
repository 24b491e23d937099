"""The two steps of an inspection: is a part defective, and if so, of which type?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.heads.constants import FALSE_ALARMS
from pipeline.images.decoding import Content, UnreadableImage
from pipeline.inspection.defect_types import defect_types
from pipeline.inspection.detector import Detector
from pipeline.inspection.examining import Examined, trimmed, with_patches
from pipeline.inspection.heat import Heat, overlay
from pipeline.inspection.inspector import Inspector
from pipeline.inspection.taught import defective_parts, good_parts, inspector_of
from pipeline.inspection.threshold import Threshold, logistic
from pipeline.knowledge.audit import Audit, Suspect
from pipeline.knowledge.embedding import Results, embed_items
from pipeline.knowledge.patch_features import PatchFeatures
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.results import Discovery, Group, Prediction
from pipeline.knowledge.shift import Shift
from pipeline.knowledge.state import Knowledge
from pipeline.model.embedder import Embedded, Embedder, stacked
from pipeline.sources.items import Item

CLEARLY_GOOD = 0.1  # A p_defect below which a quick look does not ask what the worst place looks like.
A_DEFECT = "a defect"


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
        return inspector_of(self.knowledge.patches, self._goods)

    @cached_property
    def _defects(self) -> dict[str, int]:
        return defective_parts(self.knowledge)

    @cached_property
    def detector(self) -> Detector:
        defects = tuple((self.knowledge.patches[image], number) for image, number in self._defects.items())
        return Detector(self.inspector, defects, self.knowledge.settings.false_alarms or FALSE_ALARMS)

    @cached_property
    def threshold(self) -> Threshold:
        settings = self.knowledge.settings
        detector = self.detector
        return Threshold(detector.good_scores, detector.defect_scores, settings.false_alarms, settings.escape_rate)

    def _types(self, width: int = 1) -> Predictor:
        """`width` is that of a defect's vector. It is needed only if no defect has been taught."""
        vectors = {image: self.inspector.vector(self.knowledge.patches[image]) for image in self._defects}
        width = next(map(len, vectors.values()), width)
        if width not in self._types_by_width:
            self._types_by_width[width] = defect_types(self.knowledge, vectors, width)
        return self._types_by_width[width]

    def _parts(self, images: Sequence[Embedded]) -> _Parts:
        examined = [image for image in images if isinstance(image, Examined)]
        if len(examined) < len(images):
            raise PcocError("The recogniser has just been taught good parts. Try again.")
        scores = np.array([self.detector.score(image.patches) for image in examined])
        vectors = [self.inspector.vector(image.patches) for image in examined]
        types = self._types(max(map(len, vectors)))
        if types.knowledge.model is self.knowledge.model:
            return _Parts(examined, scores, types, list(images))
        width = types.knowledge.model.config.width
        filled = (np.pad(vector, (0, width - len(vector))) for vector in vectors)  # Where no close look was taken.
        local = [Embedded(image.hash, vector, image.content) for image, vector in zip(images, filled, strict=True)]
        return _Parts(examined, scores, types, local)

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
            p_defect = threshold.p_defect(score)
            heat = Heat(self.detector.heat(image.patches, threshold.value), image.size, image.seen)
            probabilities = dict.fromkeys(self.knowledge.labels, 0.0)
            probabilities |= {label: (1 - p_defect) * p for label, p in good.items()}
            probabilities |= {label: p_defect * p for label, p in kind.probabilities.items()}
            answer = Prediction(
                kind.label if score > threshold.value else max(good, key=good.__getitem__),
                p_defect * kind.p_novel,
                probabilities,
                p_defect=p_defect,
                heat_map=heat.map(),
                defect_box=heat.box(),
            )
            found.append(answer)
        return found

    def _needs_whole_images(self) -> bool:
        knowledge = self.knowledge
        good_classes = sum(knowledge.classes[label].good for label in knowledge.labels)
        return good_classes > 1 or self._types().knowledge.model is knowledge.model

    def look(self, embedder: Embedder, items: Iterable[Item], quick: bool = False, features: bool = False) -> Results:
        def closely(kept: PatchFeatures) -> bool:
            return not quick or self.threshold.p_defect(self.detector.score(kept)) > CLEARLY_GOOD

        features = features or not quick or self._needs_whole_images()
        results = embed_items(embedder, items, self.knowledge.examples, quick, features)
        return with_patches(embedder, self.inspector, results, closely)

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
        if image not in self._goods:
            return self._types().left_out(image)
        label = self.knowledge.examples.by_id[image][-1].label
        score = self.detector.score(self.knowledge.patches[image], self._goods[image])
        as_suspect = (suspect.probability for suspect in self.suspects if suspect.example.id == image)
        p_defect = next(as_suspect, self.threshold.p_defect(score))
        return Prediction(None if p_defect > 0.5 else label, p_defect, {label: 1 - p_defect}, p_defect=p_defect)

    def directions(self, images: Sequence[Embedded]) -> Tensor:
        parts = self._parts(images)
        return parts.types.directions(parts.vectors)

    @cached_property
    def suspects(self) -> list[Suspect]:
        """The good parts that look defective, the worst first."""
        ids = list(self._goods)
        worst_first = sorted(self.detector.suspects().items(), key=lambda pair: -pair[1])
        by_id = self.knowledge.examples.by_id
        return [Suspect(by_id[ids[place]][0], A_DEFECT, logistic(excess)) for place, excess in worst_first]

    def audit(self) -> Audit:
        of_types = self._types().audit()
        return Audit(self.suspects + of_types.suspects, of_types.alike)

    def marked_suspect(self, image: str, content: Content | UnreadableImage) -> Image.Image | None:
        """The picture of the suspect with this id, with its heat against the other good parts."""
        kept = self.knowledge.patches[image]
        if isinstance(content, UnreadableImage) or not kept.context:
            return None
        picture = trimmed(content, self.knowledge.model.config.intake).picture
        heat = Heat(self.detector.heat(kept, good=self._goods[image]), picture.size, (0, 0, *picture.size))
        return overlay(picture, heat.map(), heat.box())

    def promise(self) -> str:
        return self.threshold.promise()

    def warnings(self) -> list[str]:
        found = self.threshold.warnings()
        if self.suspects:
            names = some([suspect.example.name for suspect in self.suspects], 3)
            found.append(
                f"These were taught as good, but look defective: {names}. If they are, they let defects pass. "
                "`pcoc check --overlays FOLDER` shows where, and `pcoc relabel` moves them."
            )
        return found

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
