"""Computes a recogniser's answers from backbone features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.counting.taxonomy import rolled_up, taxon
from pipeline.heads.decision import Verdicts
from pipeline.model.embedder import Embedded, stacked
from pipeline.recognition import defects
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.results import Discovery, Prediction, Similar
from pipeline.recognition.together import sort


def predictions(labels: Sequence[str], verdicts: Verdicts) -> list[Prediction]:
    chosen = verdicts.label.tolist() if labels else [-1] * len(verdicts.new)
    return [
        Prediction(labels[k] if k >= 0 else None, p_novel, dict(zip(labels, known, strict=True)))
        for (*known, p_novel), k in zip(verdicts.probabilities.tolist(), chosen, strict=True)
    ]


def placed(knowledge: Knowledge, found: list[Prediction]) -> list[Prediction]:
    """In the taxonomy, if there is one."""
    if not (lines := knowledge.classes.lineages):
        return found
    return [
        replace(one, parents=rolled_up(one.probabilities, lines), taxon=taxon(one.label, one.probabilities, lines))
        for one in found
    ]


def predict(knowledge: Knowledge, images: Sequence[Embedded]) -> tuple[list[Prediction], list[float | None]]:
    """Each image's prediction, and the share of known images that are less unusual, where that can be told."""
    if not (images and knowledge.labels):
        return [Prediction(None, 1.0, {}) for _ in images], [None] * len(images)
    if knowledge.inspector:
        parts = defects.Parts.of(knowledge, images)
        return placed(knowledge, parts.answers(predict(parts.types, parts.vectors)[0])), [None] * len(images)
    classifier = knowledge.classifier
    verdicts = classifier.classify_all(stacked(images))
    unusual = classifier.rule.unusual(verdicts).tolist()
    found = placed(knowledge, predictions(classifier.labels, verdicts))
    return found, [None if np.isnan(share) else share for share in unusual]


def similar(knowledge: Knowledge, images: Sequence[Embedded], count: int) -> list[list[Similar]]:
    if not (images and len(knowledge.examples)):
        return [[] for _ in images]
    examples, z = list(knowledge.examples), knowledge.classifier.directions(knowledge.project(images))
    top = (z @ knowledge.directions.T).topk(min(count, len(examples)))
    rows = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    return [[Similar(examples[i], value) for i, value in zip(*row, strict=True)] for row in rows]


def _together(knowledge: Knowledge, images: Sequence[Embedded], coarseness: float, promised: bool) -> Discovery:
    found = sort(knowledge, stacked(images), coarseness, promised)
    return Discovery.of(list(found), found.groups, found.lookalikes)


def _defects_together(knowledge: Knowledge, images: Sequence[Embedded], coarseness: float, promised: bool) -> Discovery:
    """Only the defective parts are grouped."""
    parts = defects.Parts.of(knowledge, images)
    typed, bad = predict(parts.types, parts.vectors)[0], np.flatnonzero(parts.defective).tolist()
    found = (
        _together(parts.types, [parts.vectors[i] for i in bad], coarseness, promised)
        if bad
        else Discovery.of([], [], [])
    )
    whole = found.among(bad, typed)
    return Discovery.of(parts.answers(whole), whole.groups, whole.lookalikes)


def discover(
    knowledge: Knowledge, images: Sequence[Embedded], coarseness: float = 1.0, promised: bool = True
) -> Discovery:
    """An image that has been taught says nothing new, so it is judged alone and keeps its label."""
    taught = [knowledge.examples.by_id.get(knowledge.examples.id_of(image), ()) for image in images]
    seen, fresh = [i for i, held in enumerate(taught) if held], [i for i, held in enumerate(taught) if not held]
    alone = iter(predict(knowledge, [images[i] for i in seen])[0])
    rest = [replace(next(alone), label=held[-1].label) if held else Prediction(None, 1, {}) for held in taught]
    judge = _defects_together if knowledge.inspector else _together
    found = judge(knowledge, [images[i] for i in fresh], coarseness, promised) if fresh else Discovery.of([], [], [])
    whole = found.among(fresh, rest)
    return Discovery.of(placed(knowledge, list(whole)), whole.groups, whole.lookalikes)
