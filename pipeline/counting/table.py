"""A survey's counts, as rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pipeline.console import some
from pipeline.counting.draws import drawn, in_order
from pipeline.counting.estimates import FEWEST_CHECKS, adjusted, estimate
from pipeline.counting.samples import Survey
from pipeline.counting.taxonomy import Lineages

Kind = Literal["class", "new", "junk", "parent", "total"]
LOOK_AT = 5  # Images of a class's first sample.


@dataclass(frozen=True)
class Count:
    """How many images of one class there are in one sample."""

    sample: str
    label: str
    estimate: float
    low: float | None
    high: float | None
    """A 95% interval, where enough of the sample was checked at random."""
    status: Literal["seen", "predicted only", "not detected"]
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


class Counts(list[Count]):
    """By sample, in order of date, and then by class. `totals` has each sample without its junk, and `notes` what a
    reader must know."""

    totals: list[Count]
    notes: list[str]


def to_check(survey: Survey, count: int) -> list[dict[str, str]]:
    """The next images of each sample's random order, with a label to fill in."""
    orders = (rows[in_order(survey.lots[rows], survey.taught[rows])] for rows in survey.rows())
    rows = np.concatenate([order[~survey.listed[order]][:count] for order in orders])
    paths, boxes = survey.paths.take(rows).to_pylist(), survey.boxes.take(rows).to_pylist()
    return [
        {"path": path, "label": ""} | ({"box": box} if survey.boxed else {})
        for path, box in zip(paths, boxes, strict=True)
    ]


def _sets(labels: list[str], lineages: Lineages, junk: Collection[str]) -> tuple[list[tuple[str, Kind]], np.ndarray]:
    """What is counted, and the classes of each. The total is the last."""
    kinds: list[tuple[str, Kind]] = [(label, "junk" if label in junk else "class") for label in labels[:-1]]
    parents = sorted({parent for label in labels[:-1] if label not in junk for parent in lineages.get(label, ())})
    wanted = np.array([label not in junk for label in labels])
    below = [[parent in (label, *lineages.get(label, ())) for label in labels] & wanted for parent in parents]
    kinds += [(labels[-1], "new"), *((parent, "parent") for parent in parents), ("total", "total")]
    return kinds, np.vstack([np.eye(len(labels)), *below, wanted]).T


def _notes(survey: Survey, totals: list[Count], by_hand: int) -> list[str]:
    bare, blank = [row.sample for row in totals if row.low is None], int((survey.listed & (survey.truth < 0)).sum())
    notes = {
        f"No intervals for {some(bare) if len(bare) < len(totals) else 'any sample'}: a model cannot tell its own "
        f"errors, so an interval needs at least {FEWEST_CHECKS} images of the sample checked at random. "
        "`--draw 60` lists some.": bare,
        f"{by_hand:,} checked images count as known, but not as a random draw: they were not drawn, or a row before "
        "them is missing. `--draw` with `--checked` lists what is missing first.": by_hand,
        f"{blank:,} drawn images have no label yet. The intervals assume that they are like the others.": blank,
        f"{sum(survey.unreadable.values()):,} images cannot be read, and are in no count: in "
        f"{some(list(survey.unreadable))}.": survey.unreadable,
    }
    return [note for note, applies in notes.items() if applies]


def counted(survey: Survey, prior: np.ndarray, lineages: Lineages, junk: Collection[str], margin: float) -> Counts:
    """`prior` has the shares that the model assumed, and `margin` is a share of a sample."""
    (kinds, sets), counts, by_hand = _sets(survey.labels, lineages, junk), Counts(), 0
    counts.totals, reached = [], set[tuple[int, str]]()
    in_time = sorted(zip(survey.samples, survey.rows(), strict=True), key=lambda s: (s[0].date or "9", s[0].name))
    for sample, rows in in_time:
        truth, taught = survey.truth[rows], survey.taught[rows]
        random = drawn(survey.lots[rows], taught, survey.listed[rows]) & (truth >= 0)
        beliefs = adjusted(survey.beliefs[rows], prior, ~taught, truth[random])
        found, by_hand = estimate(beliefs, truth, random, sets), by_hand + int(((truth >= 0) & ~random & ~taught).sum())
        bounds, more = found.interval(), found.more_checks(margin * len(rows))
        for k, (label, kind) in enumerate(kinds):
            number, (low, high) = (
                float(found.counts[k]),
                [float(edge[k]) for edge in bounds] if bounds else [None, None],
            )
            dense = [
                None if value is None or not sample.volume else value / sample.volume for value in (number, low, high)
            ]
            row = Count(
                sample.name,
                label,
                number,
                low,
                high,
                status="seen" if found.seen[k] else "predicted only" if found.counts[k] >= 0.5 else "not detected",
                seen=int(found.seen[k]),
                kind=kind,
                share=None if kind == "junk" or not found.counts[-1] else float(found.counts[k] / found.counts[-1]),
                date=sample.date,
                volume=sample.volume,
                concentration=dense[0],
                concentration_low=dense[1],
                concentration_high=dense[2],
                images=len(rows),
                checks=found.checks,
                unreadable=survey.unreadable.get(sample.name, 0),
                more_checks=None if more is None else int(more[k]),
            )
            if kind in ("class", "new") and row.status != "not detected" and (k, row.status) not in reached:
                reached |= {(k, row.status), (k, "predicted only")}
                sure = np.where(truth >= 0, 2.0 * (truth == k), beliefs.of_class(np.array(k)))
                best = [i for i in np.argsort(-sure, kind="stable")[:LOOK_AT] if sure[i] >= min(0.2, sure.max())]
                row = replace(row, first=True, look_at=tuple(survey.name(int(rows[i])) for i in best))
            (counts.totals if kind == "total" else counts).append(row)
    counts.notes = _notes(survey, counts.totals, by_hand)
    return counts
