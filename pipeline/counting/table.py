"""A survey's counts, as rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pipeline.console import some
from pipeline.counting.estimates import FEWEST_CHECKS, Beliefs, CountEstimate, adjusted, estimate
from pipeline.counting.samples import Survey
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.taxonomy import Lineages
from pipeline.sources.items import Sample

Kind = Literal["class", "new", "junk", "parent", "total"]
Status = Literal["seen", "predicted only", "not detected", "unreadable"]
LOOK_AT = 5  # Images of a class's first sample.


@dataclass(frozen=True)
class Count:
    """How many images of one class there are in one sample."""

    sample: str
    label: str
    estimate: float | None
    """None if the sample has images, and none of them can be read."""
    low: float | None
    high: float | None
    """A 95% interval, where enough of the sample was checked at random."""
    status: Status
    seen: int
    """Images of it that a person named."""
    kind: Kind
    share: float | None
    """Of the sample without its junk."""
    date: str | None
    volume: float | None
    concentration: float | None
    concentration_low: float | None
    concentration_high: float | None
    images: int
    checks: int
    unreadable: int
    """These three are of the whole sample."""
    more_checks: int | None
    """That it takes to bring the interval within the wanted margin."""
    first: bool = False
    """Whether this is the first sample in which it is detected, or the first in which it is seen."""
    look_at: tuple[str, ...] = ()
    """There, the images that are likeliest to be of it."""
    unfamiliar: bool = False
    """Whether the sample's images are unlike the taught ones, so that the model alone is not to be trusted."""

    @property
    def detected(self) -> bool:
        return self.status in ("seen", "predicted only")


class Counts(list[Count]):
    """By sample, in order of date, and then by class. `totals` has each sample without its junk, and `notes` what a
    reader must know."""

    totals: list[Count]
    notes: list[str]


def _sets(labels: list[str], lineages: Lineages, junk: Collection[str]) -> tuple[list[tuple[str, Kind]], np.ndarray]:
    """What is counted, and the classes of each. The total is the last."""
    kinds: list[tuple[str, Kind]] = [(label, "junk" if label in junk else "class") for label in labels[:-1]]
    parents = sorted({parent for label in labels[:-1] if label not in junk for parent in lineages.get(label, ())})
    wanted = np.array([label not in junk for label in labels])
    below = [[parent in (label, *lineages.get(label, ())) for label in labels] & wanted for parent in parents]
    kinds += [(labels[-1], "new"), *((parent, "parent") for parent in parents), ("total", "total")]
    return kinds, np.vstack([np.eye(len(labels)), *below, wanted]).T


@dataclass(frozen=True)
class _Counted:
    """One sample. The arrays have a row for each distinct image."""

    sample: Sample
    images: int
    rows: np.ndarray  # Of the survey.
    beliefs: Beliefs
    found: CountEstimate
    by_hand: int  # Checked images that are no part of the draw.
    untold: int  # Drawn images of which nobody could tell the class.
    outdated: int  # Drawn images that were called new before some of the classes were taught.

    @classmethod
    def of(cls, survey: Survey, sample: Sample, files: np.ndarray, prior: np.ndarray, sets: np.ndarray) -> "_Counted":
        alike = np.stack([survey.lots[files], survey.truth[files], survey.taught[files], survey.places[files]])
        _, first, copies = np.unique(alike, axis=1, return_index=True, return_counts=True)
        rows = files[first]
        lots = survey.lots[rows]
        truth = survey.truth[rows]
        taught = survey.taught[rows]

        drawn = survey.drawn(rows)
        possible = np.eye(len(sets), dtype=bool)[truth[drawn]]
        for i in np.flatnonzero(truth[drawn] < 0):
            possible[i] = survey.doubts.get(int(lots[drawn][i]), True)

        beliefs = adjusted(survey.beliefs[rows], prior, ~taught, truth[drawn & (truth >= 0)])
        found = estimate(beliefs, truth, drawn, sets, possible, copies, survey.places[rows])
        by_hand = int(((truth >= 0) & ~drawn & ~taught).sum())
        outdated = int((drawn & survey.outdated[rows]).sum())
        untold = int((drawn & (truth < 0)).sum()) - outdated
        return cls(sample, len(files), rows, beliefs, found, by_hand, untold, outdated)

    def likeliest(self, survey: Survey, k: int) -> tuple[str, ...]:
        truth = survey.truth[self.rows]
        sure = np.where(truth >= 0, 2.0 * (truth == k), self.beliefs.of_class(np.array(k)))
        best = [i for i in np.lexsort((self.rows, -sure))[:LOOK_AT] if sure[i] >= min(0.2, sure.max())]
        return tuple(survey.name(int(self.rows[i])) for i in best)


def _rows(survey: Survey, counted: _Counted, kinds: list[tuple[str, Kind]], margin: float) -> Iterator[Count]:
    sample = counted.sample
    found = counted.found
    unreadable = survey.unreadable.get(counted.sample.name, 0)
    unknown = bool(unreadable) and not counted.images
    bounds = found.interval()
    more = found.more_checks(margin * counted.images)

    def a_unit(value: float | None) -> float | None:
        return None if value is None or not sample.volume else value / sample.volume

    for k, (label, kind) in enumerate(kinds):
        number = None if unknown else float(found.counts[k])
        low, high = (None, None) if unknown or not bounds else (float(bounds[0][k]), float(bounds[1][k]))
        status: Status = "seen" if found.seen[k] else "predicted only" if found.counts[k] >= 0.5 else "not detected"
        yield Count(
            sample.name,
            label,
            number,
            low,
            high,
            status="unreadable" if unknown else status,
            seen=int(found.seen[k]),
            kind=kind,
            share=None if kind == "junk" or not found.counts[-1] else float(found.counts[k] / found.counts[-1]),
            date=sample.date,
            volume=sample.volume,
            concentration=a_unit(number),
            concentration_low=a_unit(low),
            concentration_high=a_unit(high),
            images=counted.images,
            checks=found.checks,
            unreadable=unreadable,
            more_checks=None if unknown or more is None else int(more[k]),
            unfamiliar=sample.name in survey.unfamiliar,
        )


def _notes(survey: Survey, samples: list[_Counted]) -> list[str]:
    with_images = [one for one in samples if one.images]
    bare = [one.sample.name for one in with_images if one.found.interval() is None]
    by_hand = sum(one.by_hand for one in samples)
    untold = sum(one.untold for one in samples)
    outdated = sum(one.outdated for one in samples)
    frames = np.empty(0, int) if survey.bursts is None else survey.bursts[survey.bursts >= 0]
    unreadable = survey.unreadable
    notes = {
        f"{len(frames):,} of the images are frames of {len(np.unique(frames)):,} bursts or clips, and each frame is "
        "counted. `--events 30` counts visits instead.": len(frames),
        f"No intervals for {some(bare) if len(bare) < len(with_images) else 'any sample'}: a model cannot tell its own "
        f"errors, so an interval needs at least {FEWEST_CHECKS} images of the sample checked at random. "
        "`--draw 60` lists some.": bare,
        f"{by_hand:,} checked images count as known, but not as a random draw: they were not drawn, or too many rows "
        "before them are missing. `--draw` with `--checked` lists what is missing first.": by_hand,
        f"{untold:,} drawn images have no label, or 'cannot tell'. They may be of any class, which widens the "
        "intervals.": untold,
        f"{outdated:,} images were checked as new before some of the classes were taught. They may be of those, which "
        "widens the intervals. `--draw` with `--checked` lists them again.": outdated,
        f"{sum(unreadable.values()):,} images cannot be read, and are in no count: in "
        f"{some(list(unreadable))}.": unreadable,
    }
    return [*survey.notes, *(note for note, applies in notes.items() if applies)]


def count_images(predictor: Predictor, survey: Survey, margin: float) -> Counts:
    """`margin` is a share of a sample."""
    knowledge = predictor.knowledge
    new = predictor.novel_share()
    prior = np.r_[np.full(len(knowledge.labels), (1 - new) / len(knowledge.labels)), new]  # As the model assumed.
    kinds, sets = _sets(survey.labels, knowledge.classes.lineages, knowledge.classes.junk)
    samples = [_Counted.of(survey, *pair, prior, sets) for pair in zip(survey.samples, survey.rows(), strict=True)]
    samples.sort(key=lambda one: (one.sample.date or "9", one.sample.name))
    counts = Counts()
    met: set[tuple[int, str]] = set()
    counts.totals = []
    counts.notes = _notes(survey, samples)
    for one in samples:
        for k, row in enumerate(_rows(survey, one, kinds, margin)):
            if row.kind in ("class", "new") and row.detected and (k, row.status) not in met:
                met |= {(k, row.status), (k, "predicted only")}
                row = replace(row, first=True, look_at=one.likeliest(survey, k))
            (counts.totals if row.kind == "total" else counts).append(row)
    return counts
