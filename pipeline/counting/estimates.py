"""Counts with intervals: each sample's own class shares by EM (Saerens et al., 2002), and then prediction-powered
inference (Angelopoulos et al., 2023), which corrects them by the errors that a random check has shown."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.bulk.layout import LIKELIEST

ROUNDS = 40  # Of EM.
Z = 1.959964  # For 95%.
FEWEST_CHECKS = 10  # A shorter run of checked images may be chance, and has no variance worth the name.
CONFIDENCE = 0.95  # Of each exact bound. Hidden errors lie on one side, so the two seldom fail together.
SURE = 0.8  # An error of this size is one of which the model gave no warning.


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
    likelihood = (beliefs.probabilities + 1e-12) / prior.astype(np.float32)[beliefs.classes]
    shares = prior
    classes = beliefs.classes[among].ravel()
    seen = np.bincount(checked, minlength=len(prior))
    for _ in range(ROUNDS):
        found = likelihood * np.r_[shares[:-1], np.sqrt(shares[-1] * prior[-1])].astype(np.float32)[beliefs.classes]
        found /= found.sum(1, keepdims=True)
        shares = (np.bincount(classes, found[among].ravel(), len(prior)) + prior) / (among.sum() + 1)
        shares = (shares + (seen + FEWEST_CHECKS * shares) / (len(checked) + FEWEST_CHECKS)) / 2
    return Beliefs(beliefs.classes, found)


@dataclass(frozen=True)
class Errors:
    """What a random check has shown of how far the truth may lie on one side of each estimate."""

    variance: np.ndarray  # Of one image's error.
    sure: np.ndarray  # The share of the checks in which the model was sure, and wrong in this direction.
    doubt: np.ndarray  # The images that those with no certain answer stand for.

    def margin(self, checks: int | np.ndarray, unchecked: float | np.ndarray, pool: float) -> np.ndarray:
        """In distinct images. Errors that the checks do not show have no variance, and the normal bound misses them.
        The exact bound of Clopper and Pearson does not."""
        from scipy.special import betaincinv

        sure = self.sure * checks
        hidden = np.where(sure < checks, betaincinv(sure + 1, checks - sure, CONFIDENCE) - self.sure, 0)
        scale = np.sqrt(unchecked * pool)  # The number of unchecked images, corrected for a finite pool.
        return np.maximum(Z * np.sqrt(self.variance / checks) * scale, np.ceil(hidden * scale))


@dataclass(frozen=True)
class CountEstimate:
    """Of one sample. Each array has an entry for each set of classes that was asked for."""

    counts: np.ndarray
    seen: np.ndarray  # Images that a person has named.
    least: np.ndarray  # This and the next are certain, whatever the model says.
    most: np.ndarray
    checks: int  # Distinct images, or bursts, in the random draw.
    pool: int  # The distinct images that it was drawn from.
    copies: float = 1.0  # The files that an unchecked image stands for, as a root mean square.
    errors: tuple[Errors, Errors] | None = None  # Below and above.

    def _margins(self, checks: int | np.ndarray) -> list[np.ndarray]:
        assert self.errors
        return [self.copies * side.margin(checks, self.pool - checks, self.pool) for side in self.errors]

    def margin(self, checks: int | np.ndarray) -> np.ndarray:
        """The wider side of the interval with so many checks, if all of them had a certain answer."""
        return np.minimum(np.maximum(*self._margins(checks)), self.most - self.least)

    def interval(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self.pool == self.checks:
            return self.least, self.most
        if not self.errors:
            return None
        below, above = self._margins(self.checks)
        low = self.counts - self.errors[0].doubt - below
        high = self.counts + self.errors[1].doubt + above
        return np.maximum(low, self.least), np.minimum(high, self.most)

    def more_checks(self, margin: float) -> np.ndarray | None:
        """How many more it takes to be within so many images of the truth."""
        if self.pool == self.checks:
            return np.zeros(len(self.counts), int)
        if not self.errors:
            return None
        tried = np.geomspace(self.checks, self.pool, 200).round().astype(int)
        return tried[(self.margin(tried[:, None]) <= margin).argmax(0)] - self.checks


def _within(counts: np.ndarray, total: float) -> np.ndarray:
    """The nearest counts that are not negative, and have this total."""
    ranked = np.sort(counts)[::-1]
    cuts = (ranked.cumsum() - total) / np.arange(1, len(counts) + 1)
    return (counts - cuts[max((ranked > cuts).sum() - 1, 0)]).clip(0)


def _errors(errors: np.ndarray, expected: np.ndarray, doubt: np.ndarray) -> Errors:
    """`errors` (checks, G) are positive on the side in question. `expected` is the variance that the model claims."""
    return Errors(np.maximum(errors.var(0, ddof=1), expected), (errors >= SURE).mean(0), doubt)


def estimate(
    beliefs: Beliefs,
    truth: np.ndarray,
    drawn: np.ndarray,
    sets: np.ndarray,
    possible: np.ndarray | None = None,
    copies: np.ndarray | None = None,
    bursts: np.ndarray | None = None,
) -> CountEstimate:
    """Of N distinct images, each of which stands for `copies` files.

    `truth` (N,) has the classes that a person gave, or -1, and `drawn` says which images were checked at random.
    `possible` (checks, K) has the classes that the answers to those leave open, by default the true one.
    `sets` (K, G) says which classes make up each thing to count, such as one class or a parent's.
    Images that share a number in `bursts` are drawn together, and are one check.
    """
    size = len(sets)
    bursts = np.arange(len(truth)) if bursts is None else bursts
    check = np.unique(bursts[drawn], return_inverse=True)[1]  # Of each drawn image.
    checks = int(check.max(initial=-1)) + 1
    possible = np.eye(size, dtype=bool)[truth[drawn]] if possible is None else possible
    copies = np.ones(len(truth)) if copies is None else copies
    is_open = (truth < 0) & ~drawn
    weights = copies[drawn]
    rest = beliefs[is_open]
    unchecked = copies[is_open].sum()
    open_sizes = np.bincount(np.unique(bursts[is_open], return_inverse=True)[1], copies[is_open])
    expected = np.bincount(rest.classes.ravel(), (copies[is_open, None] * rest.probabilities).ravel(), size)

    # The model chooses among the classes that an answer leaves open. The interval allows for any of them.
    said = beliefs[drawn].dense(size)
    guessed = possible * (said + 1e-6)
    guessed /= guessed.sum(1, keepdims=True)
    surely = possible @ (1 - sets) == 0
    maybe = possible @ sets > 0
    seen = np.bincount(truth[truth >= 0], copies[truth >= 0], size) @ sets
    vague = weights * (truth[drawn] < 0)
    known = seen + vague @ guessed @ sets
    least = seen + vague @ surely + unchecked * sets.min(0)
    most = seen + vague @ maybe + unchecked * sets.max(0)
    plain = CountEstimate(known + expected @ sets, seen, least, most, checks, checks + len(open_sizes))
    if checks < FEWEST_CHECKS or not unchecked:
        return plain

    sizes = np.bincount(check, weights)
    # An image with many copies speaks for none with fewer.
    shares = (np.minimum(sizes, open_sizes.max()) / sizes)[check] * weights
    stands_for = unchecked * shares / shares.sum()
    counts = known + _within(expected + stands_for @ (guessed - said), unchecked) @ sets
    some = rest[np.arange(0, is_open.sum(), max(1, is_open.sum() // 2000))].dense(size) @ sets
    claimed = (some * (1 - some)).mean(0)

    def by_check(errors: np.ndarray) -> np.ndarray:
        means = np.zeros((checks, errors.shape[1]))
        np.add.at(means, check, errors * (weights / sizes[check])[:, None])
        return means

    below = _errors(by_check(said @ sets - surely), claimed, (vague + stands_for) @ (guessed @ sets - surely))
    above = _errors(by_check(maybe - said @ sets), claimed, (vague + stands_for) @ (maybe - guessed @ sets))
    return replace(plain, counts=counts, copies=np.sqrt(np.square(open_sizes).mean()), errors=(below, above))
