"""Judges an inbox's images together, and proposes new classes."""

from pathlib import Path

from pipeline.console import say, table, warn
from pipeline.data.listing import image_files, read_files
from pipeline.guard import claim_file
from pipeline.recognition import answers
from pipeline.recognition.export import folders
from pipeline.recognition.export.report import write_page
from pipeline.recognition.export.rows import Row, print_rows
from pipeline.recognition.reading import readable
from pipeline.runs.recognizers import open_recognizer
from pipeline.stages.settings import Discover
from pipeline.storage import user_path


def _summarise(names: list[str], found: answers.Discovery) -> None:
    groups = [
        [
            f"probably {g.nearest}" if g.number is None else str(g.number),
            f"{g.size:,}",
            f"{g.p_new:.2f}",
            g.nearest or "",
            ", ".join(Path(names[i]).name for i in g.typical[:3]),
        ]
        for g in [*found.groups, *found.lookalikes]
    ]
    if groups:
        say("")
        table(["group", "images", "p_new", "nearest class", "most typical"], groups)


def run(config: Discover) -> None:
    paths = image_files(config.paths)
    report = claim_file(config.report, "--report", (".html", ".htm")) if config.report else None
    target = folders.check_target(config.sort_into, list(map(user_path, config.paths))) if config.sort_into else None
    recognizer = open_recognizer(config.recognizer, config, config)
    knowledge = recognizer.knowledge.with_settings(false_alarms=config.false_alarms, novel_rate=config.novel_rate)
    images = {image.name: found for image, found in readable(recognizer.embed(read_files(paths)), len(paths))}
    names, found = list(images), answers.discover(knowledge, list(images.values()), config.coarseness)
    rows = [Row(name, one, top=config.top) for name, one in zip(names, found, strict=True)]
    print_rows(rows, config.format)
    if config.format == "table":
        _summarise(names, found)
    new, grouped = sum(one.label is None for one in found), sum(group.size for group in found.groups)
    warn(
        f"{len(found) - new:,} images are of known classes, {grouped:,} are in {len(found.groups):,} new groups, "
        f"and {new - grouped:,} are new and stand alone."
    )
    if report:
        write_page(rows, user_path(config.recognizer).name, knowledge.model.config.framing, report, found)
        warn(f"Wrote {report}")
    if target:
        folders.sort_into(target, names, found, config.copy_files)
        warn(f"Sorted into {target}. Rename the groups' folders, move what is wrong, and pass it to `pcoc teach`.")
