"""Tells the types of defects apart, with the usual head."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from pipeline.heads.calibration import folds
from pipeline.heads.constants import MEMBERS
from pipeline.inspection.one_type import OneType
from pipeline.knowledge.examples import Examples
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.settings import RememberedSettings
from pipeline.knowledge.state import Knowledge
from pipeline.model.network import Model, ModelConfig


@torch.no_grad()
def _named_rightly(types: Knowledge) -> dict[str, float]:
    """For each taught defect that can be left out, whether it then gets its own type."""
    if len(types.labels) < 2:
        return {}
    examples, support = types.as_tensors.sample(MEMBERS)
    ids = [example.id for example in examples]
    found: dict[str, float] = {}
    for kept, out in folds(support):
        right = types.as_tensors.scores(support[kept], support.z[out])[0].argmax(1) == support.labels[out]
        found |= {ids[row]: float(hit) for row, hit in zip(out.tolist(), right.tolist(), strict=True)}
    return found


def _is_better(first: dict[str, float], second: dict[str, float]) -> bool:
    """By more than one standard error. A few defects of each type favour either side by chance."""
    gains = np.array([first[image] - second[image] for image in first.keys() & second.keys()])
    return bool(gains.sum() > np.sqrt(np.square(gains).sum()))


def _head_alone(model: Model, width: int) -> Model:
    """A model that takes vectors as they are."""
    config = ModelConfig(backbone="", framing=model.config.framing, width=width, dim=width)
    with torch.random.fork_rng(devices=[]):
        plain = Model(config, nn.Identity()).requires_grad_(False)
    plain.served = model.served
    return plain


def defect_types(knowledge: Knowledge, vectors: Mapping[str, np.ndarray], width: int) -> Predictor:
    """Knows the taught defects alone, whose `vectors` these are.

    It sees a defect's vector, unless the whole image tells left-out defects apart better.
    """
    settings = RememberedSettings(novel_rate=knowledge.settings.novel_rate, groups=knowledge.settings.groups)
    defects = [example for example in knowledge.examples if example.id in vectors]
    whole = Knowledge(
        model=knowledge.model,
        classes=knowledge.classes,
        examples=Examples.of(defects),
        settings=settings.model_copy(update={"finetuning": knowledge.settings.finetuning}),
        finetuned=knowledge.finetuned,
    )
    local = Knowledge(
        model=_head_alone(knowledge.model, width),
        classes=knowledge.classes,
        examples=Examples.of(replace(example, features=vectors[example.id]) for example in defects),
        settings=settings,
    )
    if len(local.labels) == 1:
        return OneType(local)
    return Predictor(whole if _is_better(_named_rightly(whole), _named_rightly(local)) else local)
