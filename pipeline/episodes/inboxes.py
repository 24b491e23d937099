"""Episodes in the shapes that users bring: some taught images, and an inbox. They train the served head."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline.episodes.augment import TURNS
from pipeline.episodes.tasks import Episode, Episodes

MAX_CLASSES = 200
MAX_SHOTS = 50
MAX_IMAGES = 4000
LARGE = 100  # Images of a class. Few data sets have such classes, so those give more of the inboxes that need them.
SHAPES = {"spread": 0.8, "one known": 0.08, "one new": 0.12}
LARGE_SHAPES = {"spread": 0.45, "one known": 0.23, "one new": 0.18, "wholesale": 0.14}


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _classes(rng: np.random.Generator, available: int, budget: int) -> tuple[int, np.ndarray]:
    """The number of taught classes, and a weight for each class of the episode, the taught ones first."""
    most = min(available, max(2, budget // 4))
    share = rng.choice([0, rng.uniform(0.05, 0.5), rng.uniform(0.5, 0.9)], p=[0.12, 0.76, 0.12])
    ways = round(log_uniform(rng, *[(0.8, 6), (6, 28), (28, 1.3 * MAX_CLASSES)][rng.choice(3, p=[0.22, 0.73, 0.05])]))
    ways = min(ways, MAX_CLASSES, max(1, most * 3 // 4))
    wanted = int(ways * share / (1 - share) + rng.random())
    total = min(most, ways + wanted)
    # Where new classes run out, the known ones bring fewer images. Or the head would learn that many taught classes
    # mean little that is new.
    return ways, np.where(np.arange(total) < ways, (total - ways) / wanted if wanted else 1, 1)


def _shots(rng: np.random.Generator, available: np.ndarray, ways: int, budget: int) -> np.ndarray:
    typical = rng.choice([1, log_uniform(rng, 2, 10), log_uniform(rng, 10, MAX_SHOTS)], p=[0.12, 0.78, 0.1])
    shots = np.full(len(available), min(typical, budget / 3 / ways))
    if rng.random() < 0.3:
        shots *= rng.lognormal(0, 0.8, len(shots))
    shots = np.clip(shots.round(), 1, np.minimum(MAX_SHOTS, available * 2 // 3).clip(min=1)).astype(int)
    shots[ways:] = 0
    return shots


def _dealt(rng: np.random.Generator, size: float, weights: np.ndarray, left: np.ndarray) -> np.ndarray:
    return np.minimum(rng.multinomial(max(1, int(size)), weights / weights.sum()), left)


def _spread(rng: np.random.Generator, weights: np.ndarray, left: np.ndarray, budget: int) -> np.ndarray:
    """An inbox's images of each class, which are even or have a long tail. `left` counts those that are not taught."""
    even = rng.uniform(1, 5, len(left))
    tailed = 1 / rng.permutation(np.arange(1.0, len(left) + 1)) ** rng.uniform(0.7, 1.5)
    a_class = [rng.uniform(0.05, 3), log_uniform(rng, 4, 22), log_uniform(rng, 22, 300)]
    size = min(weights.sum() * a_class[rng.choice(3, p=[0.12, 0.76, 0.12])], budget)
    return _dealt(rng, size, weights * (even if rng.random() < 2 / 3 else tailed), left)


def _wholesale(rng: np.random.Generator, weights: np.ndarray, left: np.ndarray, budget: int) -> np.ndarray:
    """A good part of all the images that there are, as large or small as their classes."""
    return _dealt(rng, min(rng.uniform(0.3, 1) * (weights @ left), budget), weights * (left + 0.1), left)


def _lopsided(rng: np.random.Generator, weights: np.ndarray, left: np.ndarray, budget: int, large: int) -> np.ndarray:
    """The class `large` is most of the inbox."""
    share = rng.uniform(0.45, 0.95)
    size = int(min(rng.uniform(0.5, 1) * left[large], share * budget))
    asked = _dealt(rng, size * (1 - share) / share, weights * rng.uniform(1, 5, len(left)), left)
    asked[large] = size
    return asked


def _sizes(rng: np.random.Generator, counts: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The classes of an episode, the taught ones first, and how many images of each are taught and in the inbox."""
    chosen = rng.permutation(np.flatnonzero(counts > 1))
    ways, weights = _classes(rng, len(chosen), budget)
    shapes = LARGE_SHAPES if counts.max() >= LARGE else SHAPES
    shape = rng.choice(list(shapes), p=list(shapes.values()))
    large = len(weights) - 1 if shape == "one new" else 0
    if shape in ("one known", "one new"):
        first = rng.choice(len(chosen), p=counts[chosen] / counts[chosen].sum())
        chosen[[large, first]] = chosen[[first, large]]
    chosen = chosen[: len(weights)]

    shots = _shots(rng, counts[chosen], ways, budget)
    left = counts[chosen] - shots
    deal = {"spread": _spread, "wholesale": _wholesale}.get(shape, partial(_lopsided, large=large))
    asked = deal(rng, weights + 1e-9, left, budget - shots.sum())
    if shape == "spread" and rng.random() < 0.15:  # Each new class has a single image.
        asked[ways:] = np.minimum(asked[ways:], 1)
    asked[left.argmax()] += not asked.any()
    return chosen, shots, asked


@dataclass(frozen=True)
class Inboxes(Episodes):
    """Labels below the taught classes' number are known. `support`, `query` and `unlabelled` index the images."""

    budget: int = MAX_IMAGES

    def sample(self, rng: np.random.Generator, index: int) -> Episode:
        chosen, shots, asked = _sizes(rng, self.classes.counts, self.budget)
        sizes = shots + asked
        counts = self.classes.counts[chosen]
        unlabelled = np.minimum(asked, counts - sizes) * (rng.random() < 0.2 and 2 * sizes.sum() <= self.budget)
        picks = [rng.choice(count, size, replace=False) for count, size in zip(counts, sizes + unlabelled, strict=True)]
        order = rng.permutation((sizes + unlabelled).sum())
        labels = np.repeat(np.arange(len(chosen)), sizes + unlabelled)[order]
        role = np.repeat(np.tile(np.arange(3), len(chosen)), np.stack([shots, asked, unlabelled], 1).ravel())[order]
        return {
            "rows": self.classes.starts[chosen][labels] + np.concatenate(picks)[order],
            "labels": labels,
            "turns": rng.integers(TURNS, size=len(chosen))[labels],
            **{name: np.flatnonzero(role == n) for n, name in enumerate(("support", "query", "unlabelled"))},
        }
