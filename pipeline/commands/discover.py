"""Judges an inbox's images together, and proposes new classes."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from pipeline.bulk.layout import BULK_SCHEMA, is_bulk
from pipeline.commands.accepting import Accepting, inbox_draw
from pipeline.commands.judging import Judging
from pipeline.commands.settings import Discover
from pipeline.console import encodable, warn
from pipeline.counting.answers import Choices
from pipeline.counting.checks import to_check
from pipeline.counting.draws import Draw
from pipeline.errors import PcocError
from pipeline.knowledge.results import Discovery, Sorting
from pipeline.knowledge.settings import RateSettings
from pipeline.knowledge.verdicts import verdicts_of
from pipeline.locations import Location
from pipeline.model.embedder import Embedded
from pipeline.reports.counts import print_draw
from pipeline.reports.rows import OPTIONAL, ResultRow, print_rows, summarise_groups
from pipeline.reports.sorted_folders import sort_into
from pipeline.sources.items import Facts, box_text
from pipeline.sources.listing import Listing, list_images


def _suggested(config: Discover, found: Discovery | Sorting) -> Callable[[ResultRow], ResultRow]:
    """With a vocabulary, it gives a row the names of its group."""
    names: dict[int | None, tuple[str, ...]] = {group.number: group.names for group in found.groups}
    if config.vocabulary and (unnamed := sum(not own for own in names.values())):
        warn(f"No name in {config.vocabulary} fits {unnamed:,} of the {len(names):,} groups.")
    return lambda row: replace(
        row, names=names.get(getattr(row.found, "group", None), ()) if config.vocabulary else None
    )


def _distinct(judging: Judging) -> list[tuple[ResultRow, Embedded]]:
    rows = {(row.path, row.facts.frame, row.box): (row, image) for row, image in judging.images(quick=False)}
    return list(rows.values())


def _draw_of(config: Discover, judging: Judging, distinct: list[tuple[ResultRow, Embedded]]) -> Draw:
    knowledge = judging.predictor.knowledge
    rows = [
        {
            "path": encodable(row.path),
            "id": knowledge.id_of(image),
            "box": box_text(row.box),
            "frame": row.facts.frame,
            "burst": row.facts.burst if knowledge.has_bursts else None,
            "confirmed": row.confirmed,
        }
        for row, image in distinct
    ]
    return inbox_draw(config, knowledge, pa.Table.from_pylist(rows, BULK_SCHEMA))


def _print_draw(config: Discover, judging: Judging, bulk: bool) -> None:
    config.warn_idle("with --draw", "accept", "report", "sort_into", "overlays", "vocabulary")
    knowledge = judging.predictor.knowledge
    if bulk:
        draw = inbox_draw(config, knowledge, judging.recognizer.discover_bulk(config.paths[0]).images)
    else:
        draw = _draw_of(config, judging, _distinct(judging))
    print_draw(to_check(draw, Choices.of(knowledge), config.draw or 0), draw, config.format)


def _from_images(config: Discover, judging: Judging) -> tuple[Iterable[ResultRow], Discovery]:
    vocabulary = judging.recognizer.vocabulary(config.vocabulary) if config.vocabulary else None
    distinct = _distinct(judging)
    images = [image for _, image in distinct]
    found = judging.predictor.discover(images, config.coarseness)
    if vocabulary:
        found.groups = vocabulary.named(found.groups, [image.features for image in images])
    names = _suggested(config, found)
    rows = [names(judging.answered(row, one)) for (row, _), one in zip(distinct, found, strict=True)]
    rows = judging.with_verdicts(rows)
    apart = judging.kept_apart()
    accepting = None
    if config.accept:
        suggested = np.array([judging.predictor.knowledge.numbers.get(one.label or "", -1) for one in found], int)
        sure = np.array([one.probabilities.get(one.label or "", 0) for one in found])
        accepting = Accepting.of(_draw_of(config, judging, distinct), suggested, sure, config.accept)
        rows = [accepting.with_status(row, place) for place, row in enumerate(rows)]
        apart = (replace(row, status="predicted") for row in apart)
    print_rows(chain(rows, apart), config.format)
    summarise_groups(found, lambda i: rows[i].path, len(rows), sum(one.label is None for one in found), config.format)
    if accepting:
        accepting.show(config.format)
    judging.warn_of_shift(rows, found.alone)
    return rows, found


def _from_embeddings(config: Discover, judging: Judging) -> tuple[Iterable[ResultRow], Sorting]:
    """A row is made only when it is needed."""
    if config.format == "ecotaxa":
        raise PcocError("Bulk predictions lack EcoTaxa's object ids. For --format ecotaxa, pass the export itself.")
    config.warn_idle("on bulk predictions", "bursts")
    rates = config.given(RateSettings)
    found = judging.recognizer.discover_bulk(config.paths[0], config.coarseness, vocabulary=config.vocabulary, **rates)
    names = _suggested(config, found)
    images = found.images
    columns = [name for name in OPTIONAL if images[name].null_count < len(images)]
    sure = found.probabilities[np.arange(len(images)), found.label]
    bursts = images["burst"].combine_chunks()
    verdicts = verdicts_of(judging.predictor.knowledge, bursts, found.label, sure) if "burst" in columns else None
    accepting = None
    if config.accept:
        draw = inbox_draw(config, judging.predictor.knowledge, images)
        accepting = Accepting.of(draw, found.label, sure, config.accept)

    def rows() -> Iterator[ResultRow]:
        named = (row for batch in images.select(["path", *columns]).to_batches(1024) for row in batch.to_pylist())
        for place, (told, one) in enumerate(zip(named, found, strict=True)):
            box = told.get("box") and tuple(map(int, told["box"].split()))
            facts = Facts(time=told.get("time"), frame=told.get("frame"), detected=told.get("detected"))
            answer = judging.predictor.in_taxonomy(one)
            row = names(ResultRow(told["path"], answer, config.top, box=box, columns=columns, facts=facts))
            if accepting:
                row = accepting.with_status(row, place)
            yield row.in_burst(verdicts[place], place) if verdicts else row

    if config.format != "table":
        print_rows(rows(), config.format)
    summarise_groups(found, lambda i: images["path"][i].as_py(), len(images), (found.label < 0).sum(), config.format)
    if accepting:
        accepting.show(config.format)
    if config.format == "table":
        warn("`--format csv` prints a row for each image.")
    return (replace(row, found=replace(row.found, probabilities=dict(row.found.top(1)))) for row in rows()), found


def run(config: Discover) -> None:
    bulk = len(config.paths) == 1 and is_bulk(Location.of(config.paths[0]))
    judging = Judging(config, Listing([]) if bulk else list_images(config.paths, config))
    if (config.accept or config.draw) and not judging.predictor.knowledge.labels:
        raise PcocError("This recogniser knows no classes yet, so it has no suggestions to accept. Teach some first.")
    if config.draw:
        return _print_draw(config, judging, bulk)
    if not config.accept:
        config.warn_idle("without --accept", "checked")
    target = judging.new_folder(config.sort_into, "--sort-into")
    answered, found = _from_embeddings(config, judging) if bulk else _from_images(config, judging)
    rows = list(answered) if target or judging.report or not bulk else []
    judging.finish(rows, found)
    if target:
        if lacking := next((row.path for row in rows if not os.path.isfile(row.path)), None):
            raise PcocError(f"--sort-into needs the images as files on this machine, and {lacking} is none.")
        sort_into(target, rows, judging.model.config.intake, config.copy_files)
        warn(f"Sorted into {target}. Rename the groups' folders, move what is wrong, and pass it to `pcoc teach`.")
