"""Batches that mix a recogniser's confirmed images with unlabelled ones."""

from dataclasses import dataclass

import numpy as np

from pipeline.episodes.tasks import Episode, Episodes


@dataclass(frozen=True)
class Lessons(Episodes):
    """The first `confirmed_a_batch` images of a batch are confirmed. The other arrays go by the store's rows."""

    confirmed: np.ndarray  # Rows.
    unlabelled: np.ndarray  # Rows.
    labels: np.ndarray  # Confirmed or guessed, and -1 for neither.
    targets: np.ndarray  # The teacher's unit vectors.
    confirmed_a_batch: int
    size: int

    def sample(self, rng: np.random.Generator, index: int) -> Episode:
        own = self.labels[self.confirmed]
        weights = np.bincount(own)[own] ** -0.5  # Classes come by the square root of their size.
        rows = rng.choice(self.confirmed, self.confirmed_a_batch, p=weights / weights.sum())
        rows = np.r_[rows, rng.choice(self.unlabelled, self.size - len(rows))].astype(np.int64)
        return {"rows": rows, "labels": self.labels[rows], "targets": self.targets[rows].astype(np.float32)}
