"""Counts with intervals: each sample's own class shares by EM (Saerens et al., 2002), and then prediction-powered
inference (Angelopoulos et al., 2023), which corrects them by the errors that a random check has shown."""

from dataclasses import dataclass

import numpy as np

LIKELIEST = 8  # The classes that are kept of an image. A million images would not fit with all of them.
ROUNDS = 40  # Of EM.
Z = 1.959964  # For 95%.
FEWEST_CHECKS = 10  # A shorter run of checked images may be chance, and has no variance worth the name.
SLACK = 0.3  # Checked images' worth, either way. A small count is discrete, and far from normal.


@dataclass(frozen=True)
class Beliefs:
    """What the model says of N images. Classes are numbered, and "new" is the last."""

    classes: np.ndarray  # (N, J)
    probabilities: np.ndarray  # (N, J)

    @classmethod
    def of(cls, probabilities: np.ndarray) -> "Beliefs":
        likeliest = np.argsort(-probabilities, axis=1)[:, :LIKELIEST].astype(np.int32)
        return cls(likeliest, np.take_along_axis(probabilities, likeliest, 1).astype(np.float32))

    def of_class(self, wanted: np.ndarray) -> np.ndarray:
        """(N,): each image's probability of its class in `wanted`, or of the one class."""
        return (self.probabilities * (self.classes == np.reshape(wanted, (-1, 1)))).sum(1)

    def __getitem__(self, rows: np.ndarray) -> "Beliefs":
        return Beliefs(self.classes[rows], self.probabilities[rows])

    def dense(self, count: int) -> np.ndarray:
        cells = self.classes + count * np.arange(len(self.classes))[:, None]
        return np.bincount(cells.ravel(), self.probabilities.ravel(), count * len(cells)).reshape(-1, count)


def adjusted(beliefs: Beliefs, prior: np.ndarray, among: np.ndarray, checked: np.ndarray) -> Beliefs:
    """The probabilities under the shares of the rows `among`, in place of the `prior` that they were made with.

    `checked` has the classes of a random draw, whose shares count as much as the model's. The share of "new" moves
    only halfway, since it would otherwise feed on the odd images of known classes.
    """
    likelihood, shares = (beliefs.probabilities + 1e-12) / prior.astype(np.float32)[beliefs.classes], prior
    classes, seen = beliefs.classes[among].ravel(), np.bincount(checked, minlength=len(prior))
    for _ in range(ROUNDS):
        found = likelihood * np.r_[shares[:-1], np.sqrt(shares[-1] * prior[-1])].astype(np.float32)[beliefs.classes]
        found /= found.sum(1, keepdims=True)
        shares = (np.bincount(classes, found[among].ravel(), len(prior)) + prior) / (among.sum() + 1)
        shares = (shares + (seen + FEWEST_CHECKS * shares) / (len(checked) + FEWEST_CHECKS)) / 2
    return Beliefs(beliefs.classes, found)


@dataclass(frozen=True)
class Estimate:
    """Of one sample. Each array has an entry for each set of classes that was asked for."""

    counts: np.ndarray
    seen: np.ndarray  # Images that a person has named.
    checks: int  # In the random draw.
    pool: int  # The images that it was drawn from.
    variance: np.ndarray | None = None  # Of one image's error.

    def margin(self, checks: int | np.ndarray) -> np.ndarray:
        """Half the width of the interval, with so many checks."""
        assert self.variance is not None
        unchecked = (self.pool - checks) / np.maximum(checks, 1)
        return Z * np.sqrt(self.variance * self.pool * unchecked) + SLACK * unchecked

    def interval(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self.variance is None:
            return None
        margin, most = self.margin(self.checks), self.seen + self.pool - self.checks
        return np.maximum(self.counts - margin, self.seen), np.minimum(self.counts + margin, most)

    def more_checks(self, margin: float) -> np.ndarray | None:
        """How many more it takes to be within so many images of the truth."""
        if self.variance is None:
            return None
        tried = np.unique(np.r_[self.checks, np.geomspace(max(self.checks, 1), max(self.pool, 1), 200).round()])
        tried = tried.clip(self.checks, self.pool).astype(int)
        return tried[(self.margin(tried[:, None]) <= margin).argmax(0)] - self.checks


def _within(counts: np.ndarray, total: float) -> np.ndarray:
    """The nearest counts that are not negative, and have this total."""
    ranked = np.sort(counts)[::-1]
    cuts = (ranked.cumsum() - total) / np.arange(1, len(counts) + 1)
    return (counts - cuts[max((ranked > cuts).sum() - 1, 0)]).clip(0)


def estimate(beliefs: Beliefs, truth: np.ndarray, drawn: np.ndarray, sets: np.ndarray) -> Estimate:
    """`truth` (N,) has the classes that a person gave, or -1, and `drawn` says which of those were picked at random.
    `sets` (K, G) says which classes make up each thing to count, such as one class or a parent's."""
    size = len(sets)
    seen, is_open, checks = np.bincount(truth[truth >= 0], minlength=size), truth < 0, int(drawn.sum())
    pool, rest = checks + int(is_open.sum()), beliefs[is_open]
    expected = np.bincount(rest.classes.ravel(), rest.probabilities.ravel(), size)
    if pool == checks:
        return Estimate((seen @ sets).astype(float), seen @ sets, checks, pool, np.zeros(sets.shape[1]))
    if checks < FEWEST_CHECKS:
        return Estimate((seen + expected) @ sets, seen @ sets, checks, pool)
    errors = np.eye(size)[truth[drawn]] - beliefs[drawn].dense(size)
    counts = seen + _within(expected + (pool - checks) * errors.mean(0), pool - checks)
    # A few checks often show no error at all in a rare class. The model's own doubt is then the better guide.
    some = rest[np.arange(0, pool - checks, max(1, pool // 2000))].dense(size) @ sets
    variance = np.maximum((errors @ sets).var(0, ddof=1), (some * (1 - some)).mean(0))
    return Estimate(counts @ sets, seen @ sets, checks, pool, variance)
