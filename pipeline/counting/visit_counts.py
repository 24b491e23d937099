"""The visits of each class at each station, with rates and, from a random check, intervals.

A false burst is taken to add at most one visit, and a missed one to hide at most one. The number of each among the
unchecked bursts has an exact bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from pipeline.console import some
from pipeline.counting.clocks import clock_notes
from pipeline.counting.draws import members_of
from pipeline.counting.estimates import FEWEST_CHECKS
from pipeline.counting.frames import Frames
from pipeline.counting.visits import Bursts, Grouping, Visit
from pipeline.errors import PcocError

CONFIDENCE = 0.975  # Of each side.
PER_DAYS = 100


@dataclass(frozen=True)
class VisitCount:
    """How many independent visits one class paid to one station."""

    sample: str
    label: str
    visits: int | None
    """None if the station has files, and none of them can be read or has a time."""
    low: int | None
    high: int | None
    """A 95% interval, where enough of the station's bursts were checked at random."""
    seen: int
    """The visits in which a person named it."""
    undated: int
    """Its further bursts, which have no time and are in no visit."""
    days: float | None
    per_100_days: float | None
    per_100_days_low: float | None
    per_100_days_high: float | None
    bursts: int
    checks: int
    unreadable: int
    """These three are of the whole station."""


class Visits(list[Visit]):
    """By station, species and time. `counts` has a row for each station and class, and `notes` the caveats."""

    counts: list[VisitCount]
    notes: list[str]
    minutes: float


@lru_cache(2**12)
def most_wrong(wrong: int, checked: int, unchecked: int) -> int:
    """Among the `unchecked`, if so many of the `checked` were. It inverts the hypergeometric distribution."""
    from scipy.special import betaln

    if wrong >= checked:
        return unchecked
    k = np.arange(unchecked + 1)
    log_p = betaln(k + wrong + 1, unchecked - k + checked - wrong) - betaln(k + 1, unchecked - k + 1)
    cumulative = np.exp(log_p - log_p.max()).cumsum()
    return int(np.searchsorted(cumulative, CONFIDENCE * cumulative[-1]))


@dataclass(frozen=True)
class _Evidence:
    """What the random check has shown. Arrays have a row a burst."""

    said: np.ndarray  # The model's verdict, as if nothing had been checked.
    counted: np.ndarray  # The verdict on what is still open, or -1.
    drawn: np.ndarray
    truth: dict[int, list[int]]  # The species that people saw in the drawn ones.

    @classmethod
    def of(cls, bursts: Bursts) -> "_Evidence":
        frames = bursts.frames
        survey = frames.survey
        named_before = np.isin(frames.named[0], frames.judged[survey.taught]) & ~frames.empty[frames.named[1]]
        in_a_draw = np.concatenate([rows[survey.drawn(rows)] for rows in survey.rows()])
        drawn = bursts.having(frames.judged[in_a_draw]) & ~bursts.having(frames.named[0, named_before])
        truth: dict[int, list[int]] = {}
        for burst, label in bursts.named[:, drawn[bursts.named[0]]].T.tolist():
            truth.setdefault(burst, []).append(label)
        counted = np.where(bursts.judged, bursts.open_verdicts, -1)
        return cls(bursts.verdicts(frames.judged[~survey.taught]), counted, drawn, truth)


@dataclass(frozen=True)
class _Station:
    evidence: _Evidence
    members: np.ndarray  # Its bursts that the model has judged.

    @cached_property
    def checked(self) -> list[int]:
        return self.members[self.evidence.drawn[self.members]].tolist()

    @cached_property
    def unchecked(self) -> np.ndarray:
        """Their verdicts."""
        counted = self.evidence.counted[self.members[~self.evidence.drawn[self.members]]]
        return counted[counted >= 0]

    @property
    def has_intervals(self) -> bool:
        return len(self.checked) >= FEWEST_CHECKS or (len(self.members) > 0 and not len(self.unchecked))

    def most_wrong(self, label: int, called: bool) -> int:
        """Of the bursts that the model has `called` this class, or of the others. "Cannot tell" counts as wrong."""
        evidence = self.evidence
        alike = [burst for burst in self.checked if (evidence.said[burst] == label) == called]
        told = [burst for burst in alike if evidence.counted[burst] < 0]
        right = sum((label in evidence.truth.get(burst, ())) == called for burst in told)
        unchecked = int(((self.unchecked == label) == called).sum())
        return most_wrong(len(alike) - right, len(alike), unchecked) + len(alike) - len(told)


def _rate(visits: int | None, days: float | None) -> float | None:
    return PER_DAYS * visits / days if days and visits is not None else None


def _counts(grouping: Grouping) -> Iterator[VisitCount]:
    bursts = grouping.bursts
    frames = bursts.frames
    samples = frames.survey.samples
    evidence = _Evidence.of(bursts)
    judged = np.flatnonzero(bursts.judged)
    sizes = np.bincount(grouping.visit)
    labels = grouping.label[grouping.starts]
    undated = np.zeros((len(samples), len(frames.labels)), int)
    burst, label, _ = bursts.records[:, bursts.ends[0, bursts.records[0]] < 0]
    np.add.at(undated, (bursts.station[burst], label), 1)
    has_times = np.bincount(frames.station[frames.timed], minlength=len(samples)) > 0

    of_station = members_of(bursts.station[grouping.burst[grouping.starts]], len(samples))
    for n, members in enumerate(members_of(bursts.station[judged], len(samples))):
        station = _Station(evidence, judged[members])
        unreadable = frames.survey.unreadable.get(samples[n].name, 0)
        known = has_times[n] or not (unreadable or undated[n].any())
        days = samples[n].effort
        for k in np.flatnonzero(~frames.empty).tolist():
            own = of_station[n][labels[of_station[n]] == k]
            low = None
            high = None
            if known and station.has_intervals and k not in frames.detected:  # No check looks at a detector's people.
                doubtful = np.sort(sizes[own[~grouping.seen[own]]]).cumsum()
                low = len(own) - int((doubtful <= station.most_wrong(k, called=True)).sum())
                high = len(own) + station.most_wrong(k, called=False) + int(undated[n, k])
            visits = len(own) if known else None
            yield VisitCount(
                sample=samples[n].name,
                label=frames.labels[k],
                visits=visits,
                low=low,
                high=high,
                seen=int(grouping.seen[own].sum()),
                undated=int(undated[n, k]),
                days=days,
                per_100_days=_rate(visits, days),
                per_100_days_low=_rate(low, days),
                per_100_days_high=_rate(high, days),
                bursts=len(members),
                checks=len(station.checked),
                unreadable=unreadable,
            )


def _notes(frames: Frames, counts: list[VisitCount]) -> Iterator[str]:
    survey = frames.survey
    yield from survey.notes
    yield from clock_notes(frames)
    if unreadable := survey.unreadable:
        yield (
            f"{sum(unreadable.values()):,} images cannot be read or are not here, so {some(list(unreadable))} may have "
            "had more visits."
        )
    if not (survey.boxed or frames.empty[: frames.new].any()):
        yield "No class is called `empty` or is junk, so empty frames count as visits. Teach some as `empty`."
    with_intervals = {row.sample for row in counts if row.low is not None or row.visits is None or not row.bursts}
    if bare := [sample.name for sample in survey.samples if sample.name not in with_intervals]:
        yield (
            f"No intervals for {some(bare)}: those need at least {FEWEST_CHECKS} of a station's bursts checked at "
            "random. `--draw 60` lists some."
        )
    if unknown := [sample.name for sample in survey.samples if not sample.effort]:
        yield f"No rates for {some(unknown)}. Pass --samples with the columns camera, start and end."


def count_visits(frames: Frames, minutes: float) -> Visits:
    if not len(frames.timed):
        raise PcocError(
            f"Visits need times, and none of the images has one, such as {frames.paths[0]}. "
            "They come from EXIF, a list's column `time`, or a detector's file."
        )
    grouping = Grouping.of(Bursts(frames), minutes)
    visits = Visits(sorted(grouping.visits(), key=lambda visit: (visit.station, visit.species)))
    visits.counts = sorted(_counts(grouping), key=lambda row: row.sample)
    visits.notes = list(_notes(frames, visits.counts))
    visits.minutes = minutes
    return visits
