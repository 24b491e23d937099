"""Several sources as domains: each is ingested, sampled and embedded once by each backbone."""

import re
from bisect import bisect_right
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from pipeline.errors import PcocError
from pipeline.evaluation.validation.tasks import Labelled
from pipeline.jobs.embedding import store_features
from pipeline.jobs.inputs import open_data
from pipeline.model.network import Model
from pipeline.runs.settings import OnModel, Training, storage_root
from pipeline.sources.settings import SPLITS
from pipeline.store.store import ClassRows, Store
from pipeline.training.setup import settle_on

A_CLASS = 15  # The images that a class should get, before more classes are taken.


@dataclass(frozen=True)
class DomainSource:
    name: str
    store: Store
    parts: list[tuple[str, ClassRows]]  # The splits' classes that are used.

    @property
    def classes(self) -> ClassRows:
        names = [name for _, classes in self.parts for name in classes.names]
        return ClassRows.packed(names, np.concatenate([classes.counts for _, classes in self.parts]))

    def embedded(self, backbone: Model, config: OnModel | Training) -> Labelled:
        """A backbone whose framing is open takes the one that suits this source."""
        model = backbone.sharing_backbone()
        settle_on(self.store, model, quietly=True)
        return Labelled(self.classes, store_features(model, self.store, self.parts, config))


def _long_tailed(counts: np.ndarray, budget: int) -> np.ndarray:
    """How many images to take of each class. The n-th largest gets up to 1/√n of what the largest does, so that a
    sample has classes that can dominate an inbox."""
    ranks = 1 + np.argsort(-counts, kind="stable").argsort()

    def taken(largest: int) -> np.ndarray:
        return np.minimum(counts, np.maximum(A_CLASS, largest / np.sqrt(ranks)).astype(int))

    too_many = bisect_right(range(budget * len(counts)), budget, key=lambda largest: taken(largest).sum())
    return taken(too_many - 1)


def _sample(name: str, store: Store, budget: int) -> list[tuple[str, ClassRows]]:
    """Of all splits: evenly spaced classes, and as many of their images as the budget allows."""
    found = [(split, k, n) for split in SPLITS for k, n in enumerate(store.classes(split).counts) if n > 1]
    if len(found) < 2:
        raise PcocError(f"The domain {name} needs two classes of two or more images, and has {len(found)}.")
    taken = min(len(found), budget // A_CLASS)
    splits, numbers, counts = map(np.array, zip(*(found[i * len(found) // taken] for i in range(taken)), strict=True))
    counts = _long_tailed(counts, budget)
    return [
        (split, replace(store.classes(split).select(numbers[splits == split]), counts=counts[splits == split]))
        for split in SPLITS
        if split in splits
    ]


def open_domains(sources: list[str], config: OnModel | Training, budget: int, no_ray: bool) -> list[DomainSource]:
    whole = config.model_copy(update={"val_share": 0.0, "test_share": 0.0})
    found: list[DomainSource] = []
    for source in sources:
        path = PurePath(source)
        store = open_data(source, whole, storage_root(config.storage), no_ray)
        store.check(*SPLITS)
        if twice := [other.name for other in found if other.store.manifest.fingerprint == store.manifest.fingerprint]:
            raise PcocError(f"{source} has the same images as the domain {twice[0]}. Name each domain once.")
        name = re.sub(r"[^\w-]", "_", path.parent.name if path.stem in (*SPLITS, "all") else path.stem)[:40] or "domain"
        if any(other.name == name for other in found):
            name += f"-{len(found) + 1}"
        found.append(DomainSource(name, store, _sample(name, store, budget)))
    return found
