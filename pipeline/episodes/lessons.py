"""What a teacher adds to each episode."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Lessons:
    """Further images, drawn whatever their class, and how the teacher sees each image."""

    rows: np.ndarray  # That may be drawn.
    further: int
    targets: np.ndarray  # By row: the teacher's unit vector.
    weights: np.ndarray  # By row: how much its label counts.

    def added_to(self, episode: dict[str, np.ndarray], rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The further images come last, with the label -1."""
        rows = np.r_[episode["rows"], rng.choice(self.rows, self.further)]
        return {
            **episode,
            "rows": rows,
            "labels": np.r_[episode["labels"], np.full(self.further, -1)],
            "targets": self.targets[rows].astype(np.float32),
            "weights": self.weights[rows].astype(np.float32),
        }
