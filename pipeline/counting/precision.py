"""A bound on the wrong suggestions in a set, which holds although the set is chosen by the checks.

The candidates are fixed before any answer is read: any classes, among one of a few nested sets of sure suggestions.
Each has a share of the risk of being wrong, and the shares add up to that risk. So all their bounds hold at once. They
also hold however long the reviewer goes on checking, since each is a test supermartingale (Ville's inequality).
"""

from dataclasses import dataclass

import numpy as np

from pipeline.counting.estimates import CONFIDENCE, FEWEST_CHECKS

SUREST = (1, 0.9, 0.75, 0.5)  # The nested sets, as shares of the suggestions.
CLAIMED = 1  # In a forecast, what the model says of its own errors counts as so many checks.
_ROUNDING = 1e-9


def log_evidence(size: np.ndarray, right: np.ndarray, wrong: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Against there being `hidden` or more wrong ones among the unchecked of a set. Checks have no replacement.

    That many would have been met x times or more, where only k were. s^k exp((1 - s) x) is a supermartingale for each s
    in (0, 1), and this is its mean under the density 2 (1 - s).
    """
    from scipy.special import betaln, hyp1f1

    expected = hidden * np.log((size + 1) / (size + 1 - right))
    expected = np.minimum(expected, wrong + 30 * np.sqrt(wrong + 1))  # More is not needed, and would overflow.
    return np.log(2 * hyp1f1(2, wrong + 3, expected)) + betaln(wrong + 1, 2)


def log_risks(size: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Of each row of `chosen` (G, K), a set of classes. `size` (K,) has about the largest first.

    Its smallest class has the share that it has of the images. That is divided evenly among the numbers of larger
    classes that may go with it, and then among the choices of so many.
    """
    from scipy.special import betaln

    rank = chosen.shape[1] - chosen[:, ::-1].argmax(1)  # Of the smallest, from 1.
    count = chosen.sum(1)
    return np.log((1 - CONFIDENCE) / len(SUREST) * size[rank - 1] / size.sum()) + betaln(count, rank - count + 1)


@dataclass(frozen=True)
class Tally:
    """Of one of the nested sets, by class, the largest first. It counts images, or bursts where there are such."""

    size: np.ndarray
    doubt: np.ndarray  # The wrong ones that the model expects.
    right: np.ndarray  # Of the random check.
    wrong: np.ndarray  # With those that nobody could tell.
    waiting: np.ndarray  # Passed over in the draw. They count as wrong until they are answered.
    unanswered: np.ndarray

    @property
    def checks(self) -> np.ndarray:
        return self.right + self.wrong

    def speaks_for_itself(self, target: float) -> np.ndarray:
        """For each class, so that a large one carries no small one."""
        return (self.checks >= FEWEST_CHECKS) & (self.right >= target * self.checks - _ROUNDING)

    def _shows(self, chosen: np.ndarray, wrong_at_most: np.ndarray) -> np.ndarray:
        hidden = np.floor(wrong_at_most + _ROUNDING) + 1 - chosen @ self.waiting
        wrong = chosen @ (self.wrong + self.waiting)
        evidence = log_evidence(chosen @ self.size, chosen @ self.right, wrong, hidden.clip(0))
        return evidence + log_risks(self.size, chosen) >= 0

    def largest(self, target: float) -> np.ndarray:
        """The classes with the most unanswered images that are shown to reach the target together, if any.

        Those that speak for themselves are tried in two orders: the largest first, and the most often right first.
        """
        fit = np.flatnonzero(self.speaks_for_itself(target))
        by_precision = fit[np.argsort(self.wrong[fit] / self.checks[fit], kind="stable")]
        classes = np.arange(len(self.size))
        chosen = np.concatenate([np.logical_or.accumulate(order[:, None] == classes) for order in (fit, by_precision)])
        if len(fit):
            chosen = chosen[self._shows(chosen, (1 - target) * (chosen @ self.unanswered))]
        return chosen[(chosen @ self.unanswered).argmax()] if len(chosen) else np.zeros(len(self.size), bool)

    def precision(self, chosen: np.ndarray, target: float) -> float:
        """The highest that is shown for these classes, to a thousandth. They reach the `target`."""
        tried = np.r_[target, np.arange(np.ceil(1000 * target), 1001) / 1000]
        shown = self._shows(chosen[None], (1 - tried) * (chosen @ self.unanswered))
        return float(tried[shown].max())

    def after_checking(self, share: float, luck: float) -> "Tally":
        """What to expect once this share of the unanswered ones is checked too.

        With `luck`, the suggestions are better than the checks so far say, by so many standard errors.
        """
        more = np.maximum(share * self.unanswered, self.waiting)
        claimed = self.doubt / np.maximum(self.size, 1)
        root = np.sqrt(self.wrong + CLAIMED * claimed)  # The root of a count has a standard error of a half.
        seen = (root - luck / 2).clip(0) ** 2
        wrong = more * seen / (self.checks + CLAIMED)
        return Tally(
            size=self.size,
            doubt=self.doubt,
            right=self.right + more - wrong,
            wrong=self.wrong + wrong,
            waiting=0 * self.waiting,
            unanswered=self.unanswered - more,
        )
