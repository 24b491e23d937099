"""Prints counts."""

from dataclasses import asdict, fields
from itertools import groupby

from pipeline.console import say, table
from pipeline.counting.table import Count, Counts
from pipeline.reports.records import Format, print_records


def filled_columns(lines: list[dict[str, str]]) -> list[str]:
    return [name for name in (lines[0] if lines else ()) if any(line[name] for line in lines)]


def between(low: float | None, high: float | None, form: str) -> str:
    return "" if low is None else f"{low:{form}} to {high:{form}}"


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
            "class": {"junk": "{} (junk)", "parent": "{} (all)", "total": "{} without junk"}.get(row.kind, "{}").format(
                row.label
            ),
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


def show_counts(counts: Counts, margin: float, format: Format) -> None:
    if format == "table":
        return _show(counts, margin)
    joined = "; ".join if format == "csv" else list
    records = ({**asdict(row), "look_at": joined(row.look_at)} for row in counts)
    print_records([field.name for field in fields(Count)], records, format)
