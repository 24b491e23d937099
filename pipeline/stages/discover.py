"""Judges an inbox's images together, and proposes new classes."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pipeline.console import say, table, warn
from pipeline.errors import PcocError
from pipeline.model.embedder import stacked
from pipeline.recognition import answers, stored
from pipeline.recognition.export import folders
from pipeline.recognition.export.rows import Row, print_rows
from pipeline.recognition.results import Discovery, Sorting
from pipeline.recognition.shift import Shift
from pipeline.stages.judging import Judging
from pipeline.stages.settings import Discover
from pipeline.storage import Location


def _summarise(found: Discovery | Sorting, path: Callable[[int], str], total: int, new: int, format: str) -> None:
    groups = [
        [
            f"probably {g.nearest}" if g.number is None else str(g.number),
            f"{g.size:,}",
            f"{g.p_new:.2f}",
            g.nearest or "",
            ", ".join(Path(path(i)).name for i in g.typical[:3]),
        ]
        for g in [*found.groups, *found.lookalikes]
    ]
    if groups and format == "table":
        say("")
        table(["group", "images", "p_new", "nearest class", "most typical"], groups)
    grouped = sum(group.size for group in found.groups)
    warn(
        f"{total - new:,} images are of known classes, {grouped:,} are in {len(found.groups):,} new groups, "
        f"and {new - grouped:,} are new and stand alone."
    )


def _from_images(config: Discover, judging: Judging) -> tuple[list[Row], Discovery]:
    blank, images = zip(
        *{(row.path, row.box): (row, one) for row, one in judging.images(quick=False)}.values(), strict=True
    )
    found = answers.discover(judging.knowledge, images, config.coarseness)
    rows = [judging.answered(row, one) for row, one in zip(blank, found, strict=True)]
    print_rows(rows, config.format)
    _summarise(found, lambda i: rows[i].path, len(rows), sum(one.label is None for one in found), config.format)
    Shift(judging.knowledge).judge(judging.samples(rows), stacked(images)).warn()
    return rows, found


def _from_embeddings(config: Discover, judging: Judging, source: Location) -> tuple[Iterable[Row], Sorting]:
    """A row is made only when it is needed."""
    if config.format == "ecotaxa":
        raise PcocError("Bulk predictions lack EcoTaxa's object ids. For --format ecotaxa, pass the export itself.")
    found = stored.discover(judging.knowledge, source, config.coarseness)
    images = found.images
    boxed = images["box"].null_count < len(images)

    def rows() -> Iterator[Row]:
        named = (row for batch in images.select(["path", "box"]).to_batches(1024) for row in batch.to_pylist())
        for row, one in zip(named, found, strict=True):
            box = row["box"] and tuple(map(int, row["box"].split()))
            yield Row(row["path"], answers.placed(judging.knowledge, [one])[0], top=config.top, box=box, boxed=boxed)

    if config.format != "table":
        print_rows(rows(), config.format)
    _summarise(found, lambda i: images["path"][i].as_py(), len(images), (found.label < 0).sum(), config.format)
    if config.format == "table":
        warn("`--format csv` prints a row for each image.")
    return (replace(row, found=replace(row.found, probabilities=dict(row.found.top(1)))) for row in rows()), found


def run(config: Discover) -> None:
    source = Location.of(config.paths[0])
    bulk = len(config.paths) == 1 and stored.is_bulk(source)
    judging = Judging(config, config, finding=not bulk)
    target = judging.new_folder(config.sort_into, "--sort-into")
    answered, found = _from_embeddings(config, judging, source) if bulk else _from_images(config, judging)
    rows = list(answered) if target or judging.report or not bulk else []
    judging.finish(rows, found)
    if target:
        if lacking := next((row.path for row in rows if not os.path.isfile(row.path)), None):
            raise PcocError(f"--sort-into needs the images as files on this machine, and {lacking} is none.")
        folders.sort_into(target, rows, config.copy_files)
        warn(f"Sorted into {target}. Rename the groups' folders, move what is wrong, and pass it to `pcoc teach`.")
