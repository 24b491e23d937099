"""Prints the counts of visits, and writes the visits as a table or a page."""

from dataclasses import fields
from itertools import groupby
from pathlib import Path

from pipeline.console import say, table
from pipeline.counting.visit_counts import VisitCount, Visits
from pipeline.guard import claim_file
from pipeline.locations import replacing
from pipeline.reports.counts import between, filled_columns
from pipeline.reports.pages import write_html
from pipeline.reports.records import Format, csv_line, print_records
from pipeline.sources.dates import CLOCK

_HEADER = csv_line(["Station", "Species", "Start", "End", "Files", "Confirmed", "DateTimeOriginal"])
_SHOWN = 500  # Stations on a page.
Lines = list[dict[str, str]]


def _lines(rows: list[VisitCount]) -> Lines:
    """Of the classes that came, without the columns that are empty."""
    lines = [
        {
            "class": row.label,
            "visits": f"{row.visits:,}",
            "95% interval": between(row.low, row.high, ","),
            "in 100 days": "" if row.per_100_days is None else f"{row.per_100_days:,.1f}",
            "its interval": between(row.per_100_days_low, row.per_100_days_high, ",.1f"),
            "confirmed": f"{row.seen:,}" if row.seen else "",
            "bursts with no time": f"{row.undated:,}" if row.undated else "",
        }
        for row in rows
        if row.visits is not None and (row.visits or row.undated)
    ]
    names = filled_columns(lines)
    return [{name: line[name] for name in names} for line in lines]


def _heading(row: VisitCount) -> str:
    days = f", {row.days:.4g} days" if row.days else ""
    unread = f", {row.unreadable:,} images not read" if row.unreadable else ""
    return f"{row.sample}: {row.bursts:,} bursts, {row.checks:,} checked at random{days}{unread}"


def _remark(rows: list[VisitCount]) -> str:
    if rows[0].visits is None:
        return "None of its files can be read and has a time, so it has no count."
    absent = [row.label + (f" (at most {row.high:,})" if row.high else "") for row in rows if not row.visits]
    return f"No visits: {', '.join(absent)}." if absent else ""


def _stations(visits: Visits) -> list[tuple[str, Lines, str]]:
    stations = (list(rows) for _, rows in groupby(visits.counts, lambda row: row.sample))
    return [(_heading(rows[0]), _lines(rows), _remark(rows)) for rows in stations]


def show_visits(visits: Visits, format: Format) -> None:
    if format != "table":
        return print_records([field.name for field in fields(VisitCount)], map(vars, visits.counts), format)
    for heading, lines, remark in _stations(visits):
        say(heading)
        if lines:
            table(list(lines[0]), [list(line.values()) for line in lines])
        say(f"{remark}\n" if remark else "")


def write_visits_page(visits: Visits, title: str, file: Path) -> None:
    write_html(
        file, "visits.html", {}, title=f"Visits in {title}", visits=visits, stations=_stations(visits), shown=_SHOWN
    )


def claim_visits_table(given: str) -> Path:
    return claim_file(given, "--visits", (".csv",), _HEADER)


def write_visits_table(visits: Visits, file: Path) -> None:
    """`DateTimeOriginal` is the start by the camera's clock, in the form that camtrapR reads."""
    with replacing(file) as draft, draft.open("w", encoding="utf-8", newline="") as table:
        table.write(_HEADER)
        for visit in visits:
            clock = visit.start[:CLOCK].replace("T", " ")
            cells = [visit.station, visit.species, visit.start, visit.end, "; ".join(visit.files)]
            table.write(csv_line([*cells, str(visit.confirmed).upper(), clock]))
