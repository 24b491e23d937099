"""Counts each class in each sample, or draws images to check."""

from dataclasses import fields
from itertools import groupby

from pipeline.console import say, table, warn
from pipeline.counting.table import Count as Row
from pipeline.counting.table import Counts
from pipeline.guard import claim_file
from pipeline.recognition import surveys
from pipeline.records import print_records
from pipeline.runs.recognizers import open_saved
from pipeline.stages.settings import Count
from pipeline.storage import user_path


def _between(low: float | None, high: float | None, form: str) -> str:
    return "" if low is None else f"{low:{form}} to {high:{form}}"


def _show_sample(rows: list[Row], total: Row, margin: float) -> None:
    facts = [
        total.date if total.date != total.sample else None,
        f"{total.images:,} images",
        f"{total.checks:,} checked at random",
    ]
    say(f"{total.sample}: {', '.join(filter(None, facts))}" + (f", volume {total.volume:g}" if total.volume else ""))
    if not total.images:
        return say("None of its files can be read, so it has no estimate.\n" if total.unreadable else "All are 0.\n")
    shown = [row for row in rows if row.detected] + [total] * any(row.kind == "junk" for row in rows)
    lines = [
        {
            "class": {"junk": "{} (junk)", "parent": "{} (all)", "total": "{} without junk"}.get(row.kind, "{}").format(
                row.label
            ),
            "estimate": f"{row.estimate:,.0f}",
            "95% interval": _between(row.low, row.high, ",.0f"),
            "a unit of volume": "" if row.concentration is None else f"{row.concentration:.3g}",
            "its interval": _between(row.concentration_low, row.concentration_high, ".3g"),
            "status": f"seen ({row.seen:,})" if row.seen else row.status,
        }
        for row in shown
    ]
    names = [name for name in (lines[0] if lines else ()) if any(line[name] for line in lines)]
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


def run(config: Count) -> None:
    report = claim_file(config.report, "--report", (".html", ".htm")) if config.report else None
    recognizer = open_saved(config.recognizer, config)
    knowledge, survey = surveys.survey(recognizer, config.source, config.checked, config.samples, config)
    if config.draw:
        config.warn_idle("with --draw", "report", "margin")
        rows = surveys.draw(knowledge, survey, config.draw)
        columns = list(rows[0]) if rows else ["path", "label", "draw"]
        print_records(columns, rows, "json" if config.format == "json" else "csv")
        return warn(
            f"Drew {len(rows):,} images from {len(survey.samples):,} samples. Fill in each label, with "
            f"{survey.labels[-1]!r} for a kind that was not taught, or 'cannot tell'. "
            "Then pass the list as --checked."
        )
    counts = surveys.count(knowledge, survey, config.margin)
    if config.format == "table":
        _show(counts, config.margin)
    else:
        joined = "; ".join if config.format == "csv" else list
        records = ({**vars(row), "look_at": joined(row.look_at)} for row in counts)
        print_records([field.name for field in fields(Row)], records, config.format)
    for note in counts.notes:
        warn(note)
    if report:
        from pipeline.counting.report import write_report

        write_report(counts, survey, user_path(config.source).name, report)
        warn(f"Wrote {report}")
