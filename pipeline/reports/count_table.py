"""Counts as one table of classes by sample, for the report and for the review page."""

from collections import defaultdict
from dataclasses import dataclass

from pipeline.counting.table import Count, Counts
from pipeline.reports.counts import between, name_of_row

SAMPLES = 500  # The most that are shown.


@dataclass(frozen=True)
class CountCell:
    estimate: str
    interval: str
    status: str

    @classmethod
    def of(cls, row: Count) -> "CountCell":
        estimate = "" if row.estimate is None else f"{row.estimate:,.0f}"
        return cls(estimate, between(row.low, row.high, ",.0f"), row.status)


@dataclass(frozen=True)
class CountLine:
    name: str
    kind: str
    cells: list[CountCell]


@dataclass(frozen=True)
class CountTable:
    samples: list[str]
    checks: list[int]  # Of each sample.
    lines: list[CountLine]  # The total is the last.
    absent: list[str]  # The classes that no sample has.
    further_samples: int


def by_class(counts: Counts) -> list[list[Count]]:
    """Each with a row for every sample. The commonest come first, and junk last."""
    classes = defaultdict[tuple[str, str], list[Count]](list)
    for row in counts:
        classes[row.label, row.kind].append(row)
    return sorted(classes.values(), key=lambda rows: (rows[0].kind == "junk", -sum(row.estimate or 0 for row in rows)))


def count_table(counts: Counts) -> CountTable:
    classes = by_class(counts)
    detected = [rows for rows in classes if any(row.detected for row in rows)]
    with_junk = any(rows[0].kind == "junk" for rows in classes)
    lines = [
        CountLine(name_of_row(rows[0], with_junk), rows[0].kind, list(map(CountCell.of, rows[:SAMPLES])))
        for rows in [*detected, counts.totals]
    ]
    return CountTable(
        samples=[total.sample for total in counts.totals[:SAMPLES]],
        checks=[total.checks for total in counts.totals[:SAMPLES]],
        lines=lines,
        absent=[rows[0].label for rows in classes if not any(row.detected for row in rows)],
        further_samples=max(0, len(counts.totals) - SAMPLES),
    )
