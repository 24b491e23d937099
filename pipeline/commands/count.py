"""Counts each class in each sample, or its visits to each camera, or draws images to check."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from pipeline.commands.opening import open_saved
from pipeline.commands.settings import CountImages
from pipeline.console import warn
from pipeline.counting.frames import Frames
from pipeline.counting.gathering import Census
from pipeline.counting.visit_counts import Visits
from pipeline.errors import PcocError
from pipeline.guard import claim_file
from pipeline.locations import user_path
from pipeline.reports.counts import print_draw, show_counts
from pipeline.reports.sorted_folders import claim_new_folder
from pipeline.reports.visits import claim_visits_table, show_visits, write_visits_page, write_visits_table


def _census(config: CountImages) -> Census:
    return open_saved(config.recognizer, config).census(config.source, config.checked, config.samples, config)


def _draw(config: CountImages) -> None:
    config.warn_idle("with --draw", "report", "margin", "visits", "camtrap_dp", "project")
    census = _census(config)
    print_draw(census.draw(config.draw or 0), census.survey, config.format)


def _count_images(config: CountImages, report: Path | None) -> None:
    census = _census(config)
    counts = census.count(config.margin)
    show_counts(counts, config.margin, config.format)
    for note in counts.notes:
        warn(note)
    if report:
        from pipeline.reports.counts_page import write_report  # matplotlib is slow to import.

        write_report(counts, census.predictor.knowledge.model.config.intake, user_path(config.source).name, report)
        warn(f"Wrote {report}")


def _package_writer(config: CountImages, out: str) -> Callable[[Frames, Visits], Iterator[str]]:
    """It refuses a wrong folder or project before anything is counted. No other count needs these imports."""
    from pipeline.reports.camtrap import write_package
    from pipeline.reports.camtrap_project import project_of

    source = user_path(config.source)
    folder = claim_new_folder(out, [source], "--camtrap-dp")
    project = project_of(source, user_path(config.project) if config.project else None)
    return partial(write_package, project=project, folder=folder)


def _count_visits(config: CountImages, minutes: float, report: Path | None) -> None:
    config.warn_idle("with --events", "margin")
    table = claim_visits_table(config.visits) if config.visits else None
    write_package = _package_writer(config, config.camtrap_dp) if config.camtrap_dp else None
    census = _census(config)
    visits = census.visits(minutes)
    show_visits(visits, config.format)
    for note in visits.notes:
        warn(note)
    if table:
        write_visits_table(visits, table)
        warn(f"Wrote {len(visits):,} visits to {table}")
    if report:
        write_visits_page(visits, user_path(config.source).name, report)
        warn(f"Wrote {report}")
    if write_package:
        for note in write_package(census.frames, visits):
            warn(note)


def run(config: CountImages) -> None:
    report = claim_file(config.report, "--report", (".html", ".htm")) if config.report else None
    if not config.camtrap_dp:
        config.warn_idle("without --camtrap-dp", "project")
    if config.draw:
        _draw(config)
    elif config.events:
        _count_visits(config, config.events, report)
    elif config.visits or config.camtrap_dp:
        raise PcocError("--visits and --camtrap-dp need the minutes that part two visits, as in --events 30.")
    else:
        _count_images(config, report)
