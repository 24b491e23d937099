"""Training episodes. Each is a pure function of (seed, index), whichever process makes it and when."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from pipeline.episodes.augment import TURNS, draw_augmentation
from pipeline.episodes.lessons import Lessons
from pipeline.episodes.settings import Augmentation
from pipeline.episodes.task_shape import TaskShape
from pipeline.store.store import ClassRows
from pipeline.store.tokens import TokenFiles

Episode = dict[str, np.ndarray]
"""`inputs` and `labels` of N images in random order, their augmentation, and the sampler's own arrays."""


@dataclass(frozen=True)
class Episodes:
    classes: ClassRows
    read: Callable[[np.ndarray], np.ndarray]  # Rows to images, or to what frozen blocks have made of them.
    seed: int
    augment: Augmentation
    turn_classes: bool
    lessons: Lessons | None = field(default=None, kw_only=True)

    def __call__(self, index: int) -> Episode:
        episode = self.sample(np.random.default_rng([self.seed, index]), index)
        episode["rows"] = self.classes.at(episode["rows"])
        turns = episode.pop("turns", None)
        rng = np.random.default_rng([self.seed, index, 1])
        if self.lessons:
            episode = self.lessons.added_to(episode, rng)
        if isinstance(self.read, TokenFiles):  # Its views were augmented when they were made.
            return {**episode, "inputs": self.read.any_view(episode["rows"], rng)}
        drawn = draw_augmentation(rng, self.augment, len(episode["rows"]), turns if self.turn_classes else None)
        return {**episode, **drawn, "inputs": self.read(episode["rows"])}

    def sample(self, rng: np.random.Generator, index: int) -> Episode:
        raise NotImplementedError


@dataclass(frozen=True)
class Tasks(Episodes):
    """A.3's lifelong tasks. Labels below `n_way` are support classes, and the rest are novel.

    `support` and `query` index the images. `anchor` holds one query of each novel class and `follower`
    their other queries, for the adaptation loss.
    """

    shape: TaskShape

    def sample(self, rng: np.random.Generator, index: int) -> Episode:
        shape = self.shape
        chosen = rng.choice(len(self.classes), shape.n_way + shape.n_novel, replace=False)
        most_shots, queries = shape.limits(self.classes.counts[chosen])
        shots = rng.integers(shape.min_shot, most_shots + 1)
        shots[shape.n_way :] = 0
        sizes = shots + queries
        picks = [rng.choice(self.classes.counts[k], size, replace=False) for k, size in zip(chosen, sizes, strict=True)]
        # Random order makes any chunk of the episode a fair sample for BatchNorm.
        order = rng.permutation(sizes.sum())
        labels = np.repeat(np.arange(len(chosen)), sizes)[order]
        nth_query = np.concatenate([np.arange(-shot, n) for shot, n in zip(shots, queries, strict=True)])[order]
        novel = labels >= shape.n_way
        return {
            "rows": self.classes.starts[chosen][labels] + np.concatenate(picks)[order],
            "labels": labels,
            "turns": rng.integers(TURNS, size=len(chosen))[labels],
            "support": np.flatnonzero(nth_query < 0),
            "query": np.flatnonzero(nth_query >= 0),
            "anchor": np.flatnonzero(novel & (nth_query == 0)),
            "follower": np.flatnonzero(novel & (nth_query > 0)),
        }


@dataclass(frozen=True)
class Streams(Episodes):
    """A.2's incremental episodes: images drawn i.i.d., and the `base` classes that start out known."""

    n_base: int
    length: int

    def sample(self, rng: np.random.Generator, index: int) -> Episode:
        picks = rng.choice(self.classes.counts.sum(), self.length, replace=False)
        labels, places = _locate(self.classes.counts, picks)
        rows = self.classes.starts[labels] + places
        base = rng.choice(len(self.classes), self.n_base, replace=False)
        # Numbered within the episode, base classes first, so that K stays small on large data sets.
        present = np.concatenate([base, np.setdiff1d(labels, base)])
        numbers = np.empty(len(self.classes), np.int64)
        numbers[present] = np.arange(len(present))
        return {"rows": rows, "labels": numbers[labels], "base": base, "present": present}


@dataclass(frozen=True)
class Batches(Episodes):
    """Pre-training batches. An epoch takes from each class in proportion to the square root of its size.

    A rare class's images are thus repeated, and a common class's are used in turn over several epochs.
    """

    size: int

    def sample(self, rng: np.random.Generator, index: int) -> Episode:
        counts = self.classes.counts
        quotas = np.ceil(counts.sum() * np.sqrt(counts) / np.sqrt(counts).sum() - 1e-6).astype(np.int64)
        total = int(quotas.sum())
        epoch, nth = divmod(index, total // self.size)
        labels, places = _locate(quotas, _order(self.seed, epoch, total)[nth * self.size :][: self.size])
        rows = self.classes.starts[labels] + (places + epoch * quotas[labels]) % counts[labels]
        turns = rng.integers(TURNS if self.turn_classes else 1, size=self.size)
        return {"rows": rows, "labels": labels + turns * len(self.classes), "turns": turns}


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, total: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 2]).permutation(total)


def _locate(counts: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the n-th images of all classes together, their classes and their places in them."""
    firsts = np.cumsum(counts) - counts
    labels = np.searchsorted(firsts, picks, side="right") - 1
    return labels, picks - firsts[labels]
