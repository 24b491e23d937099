"""The largest set of suggestions that a random check shows to be right often enough.

A few nested sets are fixed before any answer is read: all suggestions, and ever surer parts of them. Each gets an
upper bound on the wrong suggestions among its unchecked images. The bounds hold all at once, and however long the
reviewer goes on checking. A part of a set has no more wrong ones than the whole, so the set and its classes may then
be chosen by the answers.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from pipeline.counting.draws import Draw
from pipeline.counting.estimates import CONFIDENCE, FEWEST_CHECKS

SUREST = (1, 0.9, 0.75, 0.5)  # The nested sets, as shares of the suggestions.
WORTH_CHECKING = 0.05  # More checks are proposed if they would accept this share of the suggestions more.


@lru_cache(2**12)
def _expected_at_most(wrong: float) -> float:
    """The most wrong checks that can have been expected, if only so many were found.

    If x are expected and k found, s^k exp((1 - s) x) is a test supermartingale for each s in (0, 1), and so is its mean
    under the density 2 (1 - s). By Ville's inequality, it ever reaches 1 / risk with no more than that risk.
    """
    from scipy.optimize import brentq
    from scipy.special import betaln, hyp1f1

    risk = (1 - CONFIDENCE) / len(SUREST)

    def excess(expected: float) -> float:
        return math.log(2 * hyp1f1(2, wrong + 3, expected) * risk) + betaln(wrong + 1, 2)

    return brentq(excess, wrong, wrong + 10 * math.sqrt(wrong) + 20)


def wrong_at_most(size: float, right: float, wrong: float) -> float:
    """Among the unchecked ones of a set, after these checks were drawn from it without replacement."""
    unchecked = size - right - wrong
    exposure = math.log((size + 1) / (size + 1 - right))  # At most the checks that one wrong image was open to.
    return min(unchecked, math.floor(_expected_at_most(wrong) / exposure)) if exposure else unchecked


@dataclass(frozen=True)
class _Tally:
    """Of one of the nested sets, by class. It counts images, or bursts where there are such."""

    size: np.ndarray
    right: np.ndarray  # Of the random check.
    wrong: np.ndarray  # With those that nobody could tell.
    waiting: np.ndarray  # Passed over in the draw. They count as wrong until they are answered.
    unanswered: np.ndarray

    @property
    def checks(self) -> np.ndarray:
        return self.right + self.wrong

    def classes(self, target: float) -> np.ndarray:
        """Those that speak for themselves."""
        return (self.checks >= FEWEST_CHECKS) & (self.right >= target * self.checks - 1e-9)

    def precision(self, target: float) -> float:
        """A lower bound, for the unanswered images of its `classes`."""
        unanswered = self.unanswered[self.classes(target)].sum()
        waiting = self.waiting.sum()
        wrong = waiting + wrong_at_most(self.size.sum(), self.right.sum(), self.wrong.sum() + waiting)
        return 1 - wrong / unanswered if unanswered else 0

    def accepted(self, target: float) -> float:
        return self.unanswered[self.classes(target)].sum() * (self.precision(target) >= target - 1e-9)

    def after_checking(self, share: float) -> "_Tally":
        """What to expect once this share of the unanswered ones is checked too, if they are like the checks so far."""
        more = np.maximum(share * self.unanswered, self.waiting)
        wrong = more * self.wrong / np.maximum(self.checks, 1)
        return replace(
            self,
            right=self.right + more - wrong,
            wrong=self.wrong + wrong,
            waiting=0 * self.waiting,
            unanswered=self.unanswered - more,
        )


@dataclass(frozen=True)
class ClassFigure:
    label: str
    suggested: int
    checks: int
    """Of its surest suggestions, from which the accepted ones are taken."""
    right: int
    accepted: int
    verdict: str


@dataclass(frozen=True)
class Acceptance:
    target: float
    members: np.ndarray  # For each image, whether it is in the set. Some of those have been checked.
    accepted: np.ndarray  # The same, without those.
    suggested: int
    precision: float | None  # The least share of those that is right.
    checks: int
    more_checks: int | None  # None if no number of them is expected to help.
    would_accept: int
    classes: list[ClassFigure]
    in_bursts: bool

    @property
    def standing(self) -> str:
        if self.precision is None:
            checks = f"{self.checks:,} random checks do not" if self.checks else "There are no random checks yet to"
            return f"{checks} show that any suggestions are {100 * self.target:g}% right."
        least = math.floor(1000 * self.precision + 1e-6) / 10
        return (
            f"{self.accepted.sum():,} of {self.suggested:,} suggestions need no review. By {self.checks:,} random "
            f"checks, at least {least:g}% of {'their bursts' if self.in_bursts else 'them'} are right, with "
            f"{CONFIDENCE:.0%} confidence."
        )

    @property
    def outlook(self) -> str:
        if self.more_checks:
            return f"About {self.more_checks:,} more checks would accept {self.would_accept:,}, if they go well."
        if self.precision is None:
            return "More checks are unlikely to help: there are too few suggestions, or too many are wrong."
        return "More checks would accept few more."


@dataclass(frozen=True)
class _Units:
    """What is drawn as one: an image with its copies, or a burst. A burst counts only if its frames agree."""

    of_image: np.ndarray
    suggested: np.ndarray
    sure: np.ndarray
    answered: np.ndarray
    drawn: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, draw: Draw, rows: np.ndarray, suggested: np.ndarray, sure: np.ndarray) -> "_Units":
        places, first, unit = np.unique(draw.places[rows], return_index=True, return_inverse=True)

        def of_all(holds: np.ndarray) -> np.ndarray:
            return np.bincount(unit, ~holds, len(places)) == 0

        agree = of_all(suggested == suggested[first][unit])
        least = np.full(len(places), np.inf)
        np.minimum.at(least, unit, sure)
        drawn = draw.drawn(rows)
        left_empty = drawn & draw.listed[rows]
        answered = (draw.answered[rows] | left_empty) & ~draw.outdated[rows]
        return cls(
            of_image=unit,
            suggested=np.where(agree, suggested[first], -1),
            sure=least,
            answered=of_all(answered),
            drawn=of_all(drawn),
            right=of_all(draw.truth[rows] == suggested),
        )

    def surest(self, share: float) -> np.ndarray:
        offered = self.suggested >= 0
        return offered & (self.sure >= np.quantile(self.sure[offered], 1 - share)) if offered.any() else offered

    def tally(self, inside: np.ndarray, classes: int) -> _Tally:
        def by_class(holds: np.ndarray) -> np.ndarray:
            return np.bincount(self.suggested[inside & holds], minlength=classes)

        checked = self.drawn & self.answered
        return _Tally(
            size=by_class(inside),
            right=by_class(checked & self.right),
            wrong=by_class(checked & ~self.right),
            waiting=by_class(self.drawn & ~self.answered),
            unanswered=by_class(~self.answered),
        )


def _forecast(units: _Units, tallies: list[_Tally], target: float) -> tuple[int | None, float]:
    """The fewest further checks that are worth it, and what they would accept."""
    unanswered = int((~units.answered).sum())
    wanted = max(tally.accepted(target) for tally in tallies) + WORTH_CHECKING * tallies[0].size.sum()
    waiting = int((units.drawn & ~units.answered).sum())
    for more in np.unique(np.geomspace(5, 5 + unanswered / 3, 60).round(-1).clip(max(waiting, 5))).tolist():
        expected = max(tally.after_checking(min(1, more / max(unanswered, 1))).accepted(target) for tally in tallies)
        if expected > wanted:
            return int(more), expected
    return None, 0


def _verdict(tally: _Tally, k: int, target: float, any_accepted: bool) -> str:
    if tally.checks[k] < FEWEST_CHECKS:
        return "too few checks"
    if not tally.classes(target)[k]:
        return "too many wrong"
    return "accepted" if any_accepted else "needs more checks"


def accept(draw: Draw, suggested: np.ndarray, sure: np.ndarray, target: float) -> Acceptance:
    """`suggested` (N,) has each image's class, or -1, and `sure` its probability. Neither may depend on the checks."""
    rows = np.flatnonzero(~draw.taught)
    labels = draw.labels[:-1]
    units = _Units.of(draw, rows, suggested[rows], sure[rows])
    sets = [units.surest(share) for share in SUREST]
    tallies = [units.tally(inside, len(labels)) for inside in sets]
    best = int(np.argmax([tally.accepted(target) for tally in tallies]))
    tally = tallies[best]
    any_accepted = bool(tally.accepted(target))

    chosen = sets[best] & np.r_[tally.classes(target), False][units.suggested] & any_accepted
    members = np.zeros(len(suggested), bool)
    members[rows] = chosen[units.of_image]
    accepted = members & ~draw.answered
    accepted[rows] &= ~units.answered[units.of_image]
    offered = np.bincount(suggested[(suggested >= 0) & ~draw.taught], minlength=len(labels))
    taken = np.bincount(suggested[accepted], minlength=len(labels))
    classes = [
        ClassFigure(
            label=labels[k],
            suggested=int(offered[k]),
            checks=int(tally.checks[k]),
            right=int(tally.right[k]),
            accepted=int(taken[k]),
            verdict=_verdict(tally, k, target, any_accepted),
        )
        for k in np.argsort(-offered, kind="stable").tolist()
        if offered[k]
    ]
    more, expected = _forecast(units, tallies, target)
    images_a_unit = len(rows) / max(len(units.sure), 1)
    return Acceptance(
        target=target,
        members=members,
        accepted=accepted,
        suggested=int(offered.sum()),
        precision=tally.precision(target) if any_accepted else None,
        checks=int((units.drawn & units.answered).sum()),
        more_checks=more,
        would_accept=round(expected * images_a_unit),
        classes=classes,
        in_bursts=draw.bursts is not None and bool((draw.bursts[members] >= 0).any()),
    )
