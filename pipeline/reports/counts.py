"""Prints counts, and the images that were drawn to check."""

from collections.abc import Iterator
from dataclasses import asdict, fields
from itertools import groupby
from typing import Any

from pipeline.console import say, table, warn
from pipeline.counting.draws import Draw
from pipeline.counting.table import Count, Counts
from pipeline.reports.records import Format, print_records


def filled_columns(lines: list[dict[str, str]]) -> list[str]:
    return [name for name in (lines[0] if lines else ()) if any(line[name] for line in lines)]


def between(low: float | None, high: float | None, form: str) -> str:
    """One figure, if both ends read the same."""
    return "" if low is None else " to ".join(dict.fromkeys([f"{low:{form}}", f"{high:{form}}"]))


def name_of_row(row: Count, with_junk: bool) -> str:
    forms = {"junk": "{} (junk)", "parent": "{} (all)", "total": "{} without junk" if with_junk else "{}"}
    return forms.get(row.kind, "{}").format(row.label)


def _show_sample(rows: list[Count], total: Count, margin: float) -> None:
    facts = [
        total.date if total.date != total.sample else None,
        f"{total.images:,} images",
        f"{total.checks:,} checked at random",
    ]
    say(f"{total.sample}: {', '.join(filter(None, facts))}" + (f", volume {total.volume:g}" if total.volume else ""))
    if not total.images:
        return say("None of its files can be read, so it has no estimate.\n" if total.unreadable else "All are 0.\n")
    shown = [row for row in rows if row.detected]
    if any(row.kind == "junk" for row in rows):
        shown.append(total)
    lines = [
        {
            "class": name_of_row(row, with_junk=True),
            "estimate": f"{row.estimate:,.0f}",
            "95% interval": between(row.low, row.high, ",.0f"),
            "a unit of volume": "" if row.concentration is None else f"{row.concentration:.3g}",
            "its interval": between(row.concentration_low, row.concentration_high, ".3g"),
            "status": f"seen ({row.seen:,})" if row.seen else row.status,
        }
        for row in shown
    ]
    names = filled_columns(lines)
    table(names, [[line[name] for name in names] for line in lines])
    if absent := [row for row in rows if row.status == "not detected" and row.kind != "parent"]:
        most = "" if total.high is None else f" (each at most {max(row.high or 0 for row in absent):,.0f})"
        say(f"Not detected{most}: {', '.join(row.label for row in absent)}.")
    if total.unfamiliar:
        say("Its images are unlike the taught ones, so the model may miss classes that are there. Go by the checks.")
    if more := max(row.more_checks or 0 for row in rows):
        say(f"{more:,} more checks would bring every interval within {100 * margin:g}% of the sample.")
    say("")


def _show(counts: Counts, margin: float) -> None:
    for (_, rows), total in zip(groupby(counts, lambda row: row.sample), counts.totals, strict=True):
        _show_sample(list(rows), total, margin)
    if len(counts.totals) > 1:
        firsts = sorted((row for row in counts if row.first), key=lambda row: row.label.casefold())
        table(["class", "first", "in sample", "look at"], [[r.label, r.status, r.sample, r.look_at[0]] for r in firsts])


def count_records(counts: Counts, format: Format) -> tuple[list[str], Iterator[dict[str, Any]]]:
    """The columns, and a record for each row."""
    joined = "; ".join if format == "csv" else list
    return [field.name for field in fields(Count)], ({**asdict(row), "look_at": joined(row.look_at)} for row in counts)


def show_counts(counts: Counts, margin: float, format: Format) -> None:
    if format == "table":
        return _show(counts, margin)
    print_records(*count_records(counts, format), format)


def print_draw(rows: list[dict[str, str]], draw: Draw, format: str) -> None:
    columns = list(rows[0]) if rows else ["path", "label", "draw"]
    print_records(columns, rows, "json" if format == "json" else "csv")
    samples = len(draw.rows())
    of_samples = f" from {samples:,} samples" if samples > 1 else ""
    whole = ", in whole bursts" if "burst" in columns else ""
    warn(
        f"Drew {len(rows):,} images{of_samples}{whole}. Fill in each label, with {draw.labels[-1]!r} for a kind that "
        "was not taught, or 'cannot tell'. Then pass the list as --checked."
    )
