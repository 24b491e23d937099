"""Episodes in the shapes that users bring: some taught images, and an inbox. They train the served head."""

from dataclasses import dataclass

import numpy as np

from pipeline.data.augment import TURNS
from pipeline.data.episodes import Episode, Episodes

MAX_CLASSES, MAX_SHOTS, MAX_IMAGES = 200, 50, 3000


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sizes(rng: np.random.Generator, available: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """The shots and the inbox's images of the first classes, the taught ones first. `available` counts their images."""
    most = min(len(available), max(2, budget // 4))
    share = rng.choice([0, rng.uniform(0.05, 0.5), rng.uniform(0.5, 0.9)], p=[0.12, 0.76, 0.12])
    ways = round(log_uniform(rng, *[(0.8, 6), (6, 28), (28, 1.3 * MAX_CLASSES)][rng.choice(3, p=[0.22, 0.73, 0.05])]))
    ways = min(ways, MAX_CLASSES, max(1, most * 3 // 4))
    wanted = int(ways * share / (1 - share) + rng.random())
    total = min(most, ways + wanted)
    # Where new classes run out, the known ones bring fewer images. Or the head would learn that many taught classes
    # mean little that is new.
    thinning = np.where(np.arange(total) < ways, (total - ways) / wanted if wanted else 1, 1)
    typical = rng.choice([1, log_uniform(rng, 2, 10), log_uniform(rng, 10, MAX_SHOTS)], p=[0.12, 0.78, 0.1])
    shots = np.full(total, min(typical, budget / 3 / ways))
    if rng.random() < 0.3:
        shots *= rng.lognormal(0, 0.8, total)
    shots = np.clip(shots.round(), 1, np.minimum(MAX_SHOTS, available[:total] * 2 // 3).clip(min=1)).astype(int)
    shots[ways:] = 0
    # Even, long-tailed, or with one dominant class; and in some, each new class has a single image.
    weights = [rng.uniform(1, 5, total), 1 / rng.permutation(np.arange(1.0, total + 1)) ** rng.uniform(0.7, 1.5)]
    weights.append(np.where(np.arange(total) == rng.integers(total), total * rng.uniform(1, 9), 1))
    chosen = weights[rng.choice(3, p=[0.6, 0.3, 0.1])] * thinning
    a_class = [rng.uniform(0.05, 3), log_uniform(rng, 4, 22), log_uniform(rng, 22, 300)]
    size = min(thinning.sum() * a_class[rng.choice(3, p=[0.12, 0.76, 0.12])], budget - shots.sum())
    asked = np.minimum(rng.multinomial(max(1, int(size)), chosen / chosen.sum()), available[:total] - shots)
    if rng.random() < 0.15:
        asked[ways:] = np.minimum(asked[ways:], 1)
    asked[(available[:total] - shots).argmax()] += not asked.any()
    return shots, asked


@dataclass(frozen=True)
class Inboxes(Episodes):
    """Labels below the taught classes' number are known. `support`, `query` and `unlabelled` index the images."""

    budget: int = MAX_IMAGES

    def sample(self, rng: np.random.Generator, index: int) -> Episode:
        chosen = rng.permutation(np.flatnonzero(self.classes.counts > 1))
        shots, asked = _sizes(rng, self.classes.counts[chosen], self.budget)
        chosen, sizes = chosen[: len(shots)], shots + asked
        counts = self.classes.counts[chosen]
        spare = np.minimum(asked, counts - sizes) * (rng.random() < 0.2 and 2 * sizes.sum() <= self.budget)
        picks = [rng.choice(count, size, replace=False) for count, size in zip(counts, sizes + spare, strict=True)]
        order = rng.permutation((sizes + spare).sum())
        labels = np.repeat(np.arange(len(chosen)), sizes + spare)[order]
        role = np.repeat(np.tile(np.arange(3), len(chosen)), np.stack([shots, asked, spare], 1).ravel())[order]
        return {
            "rows": self.classes.starts[chosen][labels] + np.concatenate(picks)[order],
            "labels": labels,
            "turns": rng.integers(TURNS, size=len(chosen))[labels],
            **{name: np.flatnonzero(role == n) for n, name in enumerate(("support", "query", "unlabelled"))},
        }
