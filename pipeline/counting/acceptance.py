"""The largest set of suggestions that a random check shows to be right often enough."""

from dataclasses import dataclass

import numpy as np

from pipeline.counting.draws import Draw
from pipeline.counting.estimates import CONFIDENCE, FEWEST_CHECKS
from pipeline.counting.precision import SUREST, Tally

FIRST_CHECKS = 30  # Before so many, there is little to forecast from.
HOPE = 2  # Checking goes on while it would pay if the checks so far were so many standard errors too bad.
WORTH_CHECKING = 3  # Further checks are proposed if each would accept so many images more.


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
    would_accept: int  # 0 if it is too early to say.
    classes: list[ClassFigure]
    in_bursts: bool

    @property
    def next_checks(self) -> int | None:
        """A forecast from few checks is rough, so at most as many again are asked for at once."""
        return self.more_checks and min(self.more_checks, max(self.checks, 4 * FIRST_CHECKS))

    @property
    def standing(self) -> str:
        if self.precision is None:
            checks = f"{self.checks:,} random checks do not" if self.checks else "There are no random checks yet to"
            return f"{checks} show that any suggestions are {100 * self.target:g}% right."
        return (
            f"{self.accepted.sum():,} of {self.suggested:,} suggestions need no review. By {self.checks:,} random "
            f"checks, at least {100 * self.precision:g}% of {'their bursts' if self.in_bursts else 'them'} are right, "
            f"with {CONFIDENCE:.0%} confidence."
        )

    @property
    def outlook(self) -> str:
        if self.would_accept:
            return f"About {self.more_checks:,} more checks would accept {self.would_accept:,}, if they go as well."
        if self.more_checks:
            return f"{self.more_checks:,} {'more ' if self.checks else ''}checks would show how many it takes."
        if self.precision is None:
            return "Checks are unlikely to pay here: the suggestions are too few, or too often wrong."
        return "More checks would accept too few more to pay."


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

    @property
    def checked(self) -> np.ndarray:
        return self.drawn & self.answered

    def surest(self, share: float) -> np.ndarray:
        offered = self.suggested >= 0
        return offered & (self.sure >= np.quantile(self.sure[offered], 1 - share)) if offered.any() else offered

    def tally(self, inside: np.ndarray, classes: np.ndarray) -> Tally:
        """By these classes, in their order."""

        def by_class(weights: np.ndarray) -> np.ndarray:
            return np.bincount(self.suggested[inside], weights[inside], len(classes))[classes]

        return Tally(
            size=by_class(inside),
            doubt=by_class(1 - self.sure),
            right=by_class(self.checked & self.right),
            wrong=by_class(self.checked & ~self.right),
            waiting=by_class(self.drawn & ~self.answered),
            unanswered=by_class(~self.answered),
        )


def _most(tallies: list[Tally], target: float) -> float:
    return max(tally.largest(target) @ tally.unanswered for tally in tallies)


def _paying(tallies: list[Tally], unanswered: int, fewest: int, target: float, luck: float) -> tuple[int, float] | None:
    """The fewest further checks that are worth it, and what they would accept."""
    already = _most(tallies, target)
    tried = np.geomspace(10, 10 + unanswered / (WORTH_CHECKING + 1), 60).round(-1).clip(fewest, unanswered)
    for more in np.unique(tried).tolist():
        expected = _most([tally.after_checking(more / max(unanswered, 1), luck) for tally in tallies], target)
        if expected - already > WORTH_CHECKING * more:
            return int(more), expected
    return None


def _forecast(units: _Units, tallies: list[Tally], target: float) -> tuple[int | None, float]:
    """Further checks, and what they would accept. That is 0 if they are only to show whether it pays."""
    unanswered = int((~units.answered).sum())
    checks = int(units.checked.sum())
    fewest = max(FEWEST_CHECKS, (units.drawn & ~units.answered).sum())
    hoped = _paying(tallies, unanswered, fewest, target, HOPE)
    if hoped and checks < FIRST_CHECKS:
        return min(hoped[0], FIRST_CHECKS - checks), 0
    if expected := _paying(tallies, unanswered, fewest, target, luck=0):
        return expected
    if hoped and not _most(tallies, target):
        return min(hoped[0], max(checks, fewest)), 0
    return None, 0


def _figures(
    labels: list[str], tally: Tally, target: float, suggested: np.ndarray, accepted: np.ndarray
) -> list[ClassFigure]:
    """All are in the tally's order."""
    verdicts = np.select(
        [accepted > 0, tally.checks < FEWEST_CHECKS, ~tally.speaks_for_itself(target)],
        ["accepted", "too few checks", "too many wrong"],
        "needs more checks",
    )
    counts = np.stack([suggested, tally.checks, tally.right, accepted], 1).astype(int).tolist()
    return [
        ClassFigure(label, offered, checks, right, taken, verdict)
        for label, (offered, checks, right, taken), verdict in zip(labels, counts, verdicts.tolist(), strict=True)
        if offered
    ]


def accept(draw: Draw, suggested: np.ndarray, sure: np.ndarray, target: float) -> Acceptance:
    """`suggested` (N,) has each image's class, or -1, and `sure` its probability. Neither may depend on the checks."""
    rows = np.flatnonzero(~draw.taught)
    count = len(draw.labels) - 1
    offered = np.bincount(suggested[(suggested >= 0) & ~draw.taught], minlength=count)
    classes = np.argsort(-offered, kind="stable")
    units = _Units.of(draw, rows, suggested[rows], sure[rows])
    sets = [units.surest(share) for share in SUREST]
    tallies = [units.tally(inside, classes) for inside in sets]
    inside, tally = max(zip(sets, tallies, strict=True), key=lambda pair: _most([pair[1]], target))
    chosen = tally.largest(target)

    members = np.zeros(len(suggested), bool)
    members[rows] = (inside & np.isin(units.suggested, classes[chosen]))[units.of_image]
    accepted = members & ~draw.answered
    accepted[rows] &= ~units.answered[units.of_image]
    taken = np.bincount(suggested[accepted], minlength=count)
    more, expected = _forecast(units, tallies, target)
    return Acceptance(
        target=target,
        members=members,
        accepted=accepted,
        suggested=int(offered.sum()),
        precision=tally.precision(chosen, target) if chosen.any() else None,
        checks=int(units.checked.sum()),
        more_checks=more,
        would_accept=round(expected * len(rows) / max(len(units.sure), 1)),
        classes=_figures([draw.labels[k] for k in classes], tally, target, offered[classes], taken[classes]),
        in_bursts=draw.bursts is not None and bool((draw.bursts[members] >= 0).any()),
    )
