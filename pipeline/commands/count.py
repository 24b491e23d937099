"""Counts each class in each sample, or draws images to check."""

from pipeline.commands.opening import open_saved
from pipeline.commands.settings import CountImages
from pipeline.console import warn
from pipeline.guard import claim_file
from pipeline.locations import user_path
from pipeline.reports.counts import show_counts
from pipeline.reports.records import print_records


def run(config: CountImages) -> None:
    report = claim_file(config.report, "--report", (".html", ".htm")) if config.report else None
    census = open_saved(config.recognizer, config).census(config.source, config.checked, config.samples, config)
    if config.draw:
        config.warn_idle("with --draw", "report", "margin")
        rows = census.draw(config.draw)
        columns = list(rows[0]) if rows else ["path", "label", "draw"]
        print_records(columns, rows, "json" if config.format == "json" else "csv")
        return warn(
            f"Drew {len(rows):,} images from {len(census.survey.samples):,} samples. Fill in each label, with "
            f"{census.survey.labels[-1]!r} for a kind that was not taught, or 'cannot tell'. "
            "Then pass the list as --checked."
        )
    counts = census.count(config.margin)
    show_counts(counts, config.margin, config.format)
    for note in counts.notes:
        warn(note)
    if report:
        from pipeline.reports.counts_page import write_report  # matplotlib is slow to import.

        write_report(counts, census.survey, user_path(config.source).name, report)
        warn(f"Wrote {report}")
