"""The two steps of an inspection: is a part defective, and if so, of which type?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from pipeline.errors import PcocError
from pipeline.heads.calibration import folds
from pipeline.heads.constants import MEMBERS
from pipeline.model.embedder import Embedded, stacked
from pipeline.model.network import Model, ModelConfig
from pipeline.recognition.examples import Examples
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.looking import Looked
from pipeline.recognition.results import Prediction
from pipeline.recognition.settings import CalibrationSettings


@torch.no_grad()
def _right(types: Knowledge) -> dict[str, float]:
    """For each taught defect that can be left out, whether it then gets its own type."""
    (examples, support), found = types.as_tensors.sample(MEMBERS), dict[str, float]()
    ids = [example.id for example in examples]
    for kept, out in folds(support) if len(types.labels) > 1 else ():
        right = types.as_tensors.scores(support[kept], support.z[out])[0].argmax(1) == support.labels[out]
        found |= {ids[row]: float(hit) for row, hit in zip(out.tolist(), right.tolist(), strict=True)}
    return found


def _is_better(first: dict[str, float], second: dict[str, float]) -> bool:
    """By more than one standard error. A few defects of each type favour either side by chance."""
    gains = np.array([first[image] - second[image] for image in first.keys() & second.keys()])
    return bool(gains.sum() > np.sqrt(np.square(gains).sum()))


def _types(knowledge: Knowledge, width: int) -> Knowledge:
    inspector, own = knowledge.inspector, knowledge.model
    assert inspector
    settings = CalibrationSettings(**knowledge.settings.model_dump(include={"novel_rate", "groups"}))
    defects = [example for example in knowledge.examples if example.id not in knowledge.good_parts]
    whole = Knowledge(
        own, knowledge.classes, {}, Examples.of(defects), settings=settings, finetuned=knowledge.finetuned
    )
    with torch.random.fork_rng(devices=[]):
        plain = Model(ModelConfig(backbone="", framing=own.config.framing, width=width, dim=width), nn.Identity())
    plain.requires_grad_(False).served = own.served
    vectors = Examples.of(replace(e, features=inspector.judge(knowledge.patches[e.id])[1]) for e in defects)
    local = replace(whole, model=plain, examples=vectors, finetuned=None)
    return whole if _is_better(_right(whole), _right(local)) else local


def types(knowledge: Knowledge, width: int = 1) -> Knowledge:
    """A recogniser of the defects alone. It sees the defect's vector, unless the whole image tells left-out
    defects apart better. `width` is the vector's, which only a defect can tell."""
    assert knowledge.inspector
    first = next((kept for kept in knowledge.patches.values() if len(kept.close)), None)
    width, made = len(knowledge.inspector.judge(first)[1]) if first else width, vars(knowledge).setdefault("types", {})
    return made[width] if width in made else made.setdefault(width, _types(knowledge, width))


@dataclass(frozen=True)
class Parts:
    knowledge: Knowledge
    images: Sequence[Looked]
    types: Knowledge
    vectors: list[Embedded]  # As `types` takes them.
    scores: np.ndarray

    @classmethod
    def of(cls, knowledge: Knowledge, images: Sequence[Embedded]) -> "Parts":
        assert knowledge.inspector
        if len(looked := [image for image in images if isinstance(image, Looked)]) < len(images):
            raise PcocError("The recogniser has just been taught good parts. Try again.")
        judged = [knowledge.inspector.judge(image.kept) for image in looked]
        found = types(knowledge, len(judged[0][1]))
        vectors = [
            Embedded(image.hash, image.features if found.model is knowledge.model else vector, image.content)
            for image, (_, vector) in zip(images, judged, strict=True)
        ]
        return cls(knowledge, looked, found, vectors, np.array([score for score, _ in judged]))

    @property
    def defective(self) -> np.ndarray:
        return self.scores > self.knowledge.threshold.value

    def answers(self, typed: Sequence[Prediction]) -> list[Prediction]:
        """`typed` has each part's type, given that it is defective. Among good classes, the whole image decides."""
        knowledge, threshold, found = self.knowledge, self.knowledge.threshold, []
        goods = [k for k, label in enumerate(knowledge.labels) if knowledge.classes[label].good]
        shares = np.ones((len(typed), 1))
        if len(goods) > 1:
            shares = knowledge.classifier.classify_all(stacked(self.images)).log_joint[:, goods].softmax(1).numpy()
        columns = self.images, typed, threshold.p_defect(self.scores).tolist(), self.defective, shares.tolist()
        for image, kind, p, bad, share in zip(*columns, strict=True):
            good = {knowledge.labels[k]: value for k, value in zip(goods, share, strict=True)}
            both = {k: (1 - p) * v for k, v in good.items()} | {k: p * v for k, v in kind.probabilities.items()}
            label = kind.label if bad else max(good, key=good.__getitem__)
            where = {"heat_map": image.heat.map() / np.float32(np.exp(threshold.value)), "defect_box": image.heat.box()}
            probabilities = {name: both.get(name, 0.0) for name in knowledge.labels}
            found.append(Prediction(label, p * kind.p_novel, probabilities, p_defect=p, **where))
        return found
