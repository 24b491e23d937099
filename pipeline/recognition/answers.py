"""What a recogniser answers, and the functions that compute it from backbone features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from pipeline.model.embedder import Embedded, stacked
from pipeline.recognition.classifier import Verdicts
from pipeline.recognition.discovery import Inbox, Sorted
from pipeline.recognition.examples import Example
from pipeline.recognition.knowledge import Knowledge

TYPICAL = 5
LOOKALIKE = 0.15  # The least mean p_novel at which known images that keep apart are worth a look.


@dataclass(frozen=True)
class Prediction:
    label: str | None
    """None when the image is called new."""
    p_novel: float
    probabilities: dict[str, float]
    """Of each known class. With `p_novel` they sum to 1."""

    @property
    def nearest(self) -> str | None:
        """The most probable known class, even for a new image."""
        return max(self.probabilities, key=self.probabilities.__getitem__, default=None)

    @property
    def p_nearest(self) -> float:
        return max(self.probabilities.values(), default=0.0)

    def top(self, count: int) -> list[tuple[str, float]]:
        """The most probable known classes."""
        return sorted(self.probabilities.items(), key=lambda item: -item[1])[:count]


@dataclass(frozen=True)
class Discovered(Prediction):
    group: int | None = None
    """A new image's group, from 1. None for an image of a known class, and for a new one that stands alone."""


@dataclass(frozen=True)
class Group:
    number: int | None
    """None for a group that is probably of a known class."""
    members: list[int]
    """Places in the list of images, the most typical first."""
    nearest: str | None
    """The known class that it is most like."""
    p_new: float
    """The mean `p_novel` of its images."""

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def typical(self) -> list[int]:
        return self.members[:TYPICAL]


class Discovery(list[Discovered]):
    """One result an image. `groups` are the proposed new classes, the largest and surest first. `lookalikes` are
    probably of their nearest class and are labelled so, but keep apart from its taught images."""

    groups: list[Group]
    lookalikes: list[Group]


@dataclass(frozen=True)
class Similar:
    example: Example
    similarity: float
    """The cosine in the recogniser's metric."""


def predictions(labels: Sequence[str], verdicts: Verdicts) -> list[Prediction]:
    chosen = verdicts.label.tolist() if labels else [-1] * len(verdicts.new)
    return [
        Prediction(labels[k] if k >= 0 else None, p_novel, dict(zip(labels, known, strict=True)))
        for (*known, p_novel), k in zip(verdicts.probabilities.tolist(), chosen, strict=True)
    ]


def predict(knowledge: Knowledge, images: Sequence[Embedded]) -> tuple[list[Prediction], list[float | None]]:
    """Each image's prediction, and the share of known images that are less unusual, where that can be told."""
    if not (images and knowledge.labels):
        return [Prediction(None, 1.0, {}) for _ in images], [None] * len(images)
    classifier = knowledge.classifier
    verdicts = classifier.classify(stacked(images))
    ranks = classifier.calibration.fitted.known.below(verdicts.score.numpy()).tolist()
    return predictions(classifier.labels, verdicts), [None] * len(
        images
    ) if classifier.conformal_threshold is None else ranks


def shift_warning(found: Sequence[Prediction], unusual: Sequence[float | None]) -> str | None:
    """Half of the known images score below the median of the left-out ones. Far fewer means that something is off."""
    if len(found) < 20 or not found[0].probabilities:
        return None
    new = np.mean([one.label is None for one in found])
    ranks = [rank for rank in unusual if rank is not None]
    if (np.mean(np.less(ranks, 0.5)) >= 0.2) if ranks else new <= 0.6:
        return None
    return (
        f"Warning: few of these images are as close to a class as the taught ones are, and {new:.0%} were called new. "
        "Unless most really are new, they differ from what was taught (another camera, light or season), and the "
        "promised false-alarm rate does not hold. Teach some of them, or use `pcoc teach --calibrate-with`."
    )


def similar(knowledge: Knowledge, images: Sequence[Embedded], count: int) -> list[list[Similar]]:
    if not (images and len(knowledge.examples)):
        return [[] for _ in images]
    examples, z = list(knowledge.examples), normalize(knowledge.classifier.embed(stacked(images)).float())
    top = (z @ knowledge.directions.T).topk(min(count, len(examples)))
    rows = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    return [[Similar(examples[i], value) for i, value in zip(*row, strict=True)] for row in rows]


def _groups(found: Sorted, numbers: Tensor, labels: list[str]) -> list[Group]:
    """Unnumbered, the largest and surest first."""
    groups, probabilities, within = [], found.verdicts.probabilities, found.verdicts.log_joint[:, :-1]
    for rows in numbers.argsort(stable=True).split((numbers + 1).bincount().tolist())[1:]:
        if len(rows):
            z = found.z[rows]
            typical = rows[(z @ z.mean(0)).argsort(descending=True, stable=True)]
            nearest = labels[int(within[rows].exp().sum(0).argmax())] if labels else None
            groups.append(Group(None, typical.tolist(), nearest, probabilities[rows, -1].mean().item()))
    return sorted(groups, key=lambda group: -round(group.size * group.p_new, 4))


def discover(knowledge: Knowledge, images: Sequence[Embedded], coarseness: float = 1.0) -> Discovery:
    """An image that has been taught says nothing new, so it is judged alone and keeps its label."""
    taught = {example.id: example.label for example in knowledge.examples}
    seen = [i for i, image in enumerate(images) if image.hash in taught]
    fresh = [i for i, image in enumerate(images) if image.hash not in taught]
    alone = predict(knowledge, [images[i] for i in seen])[0]
    results = {
        i: Discovered(taught[images[i].hash], p.p_novel, p.probabilities) for i, p in zip(seen, alone, strict=True)
    }
    groups, lookalikes = [], []
    if fresh:
        found = Inbox.of(knowledge, stacked([images[i] for i in fresh])).sort(
            knowledge.model.config.grouping, coarseness
        )
        for number, group in enumerate(_groups(found, found.group, knowledge.labels), 1):
            groups.append(Group(number, [fresh[i] for i in group.members], group.nearest, group.p_new))
        for group in _groups(found, found.apart, knowledge.labels):
            members = [
                i
                for i in group.members
                if knowledge.labels[int(found.verdicts.log_joint[i, :-1].argmax())] == group.nearest
            ]
            if group.p_new >= LOOKALIKE and len(members) >= 3:
                lookalikes.append(Group(None, [fresh[i] for i in members], group.nearest, group.p_new))
        numbers = {i: group.number for group in groups for i in group.members}
        for i, one in zip(fresh, predictions(knowledge.labels, found.verdicts), strict=True):
            results[i] = Discovered(one.label, one.p_novel, one.probabilities, numbers.get(i))
    discovery = Discovery(results[i] for i in range(len(images)))
    discovery.groups, discovery.lookalikes = groups, lookalikes
    return discovery
