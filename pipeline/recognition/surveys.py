"""Gathers what a recogniser says of the images to count: from the images, or from the Parquet of bulk prediction."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.console import progress, some, warn
from pipeline.counting.draws import lot
from pipeline.counting.estimates import LIKELIEST, Beliefs
from pipeline.counting.samples import Sample, Survey, described, sample_of, with_checks
from pipeline.counting.table import Counts, counted
from pipeline.data.listing import find_images, read_images, root_of
from pipeline.data.names import respellings
from pipeline.data.settings import FindingSettings
from pipeline.data.tables import date_in
from pipeline.errors import PcocError
from pipeline.recognition import stored
from pipeline.recognition.bulk import records
from pipeline.recognition.keeper import Keeper
from pipeline.recognition.knowledge import Knowledge
from pipeline.storage import Location, user_path

Place = str | os.PathLike[str]


def _predicted(keeper: Keeper, knowledge: Knowledge, source: Path, settings: FindingSettings) -> Iterable[pa.Table]:
    entries, rows = find_images([str(source)], settings, strict=True), []
    results = progress(keeper.look(read_images(entries), True, knowledge), len(entries), "Embedded")
    for row in records(knowledge, results, root_of(source, entries)):
        if row["error"]:
            warn(f"Cannot read {row['path']}: {row['error']}.")
        rows.append(row)
        if len(rows) == 1024:
            yield pa.Table.from_pylist(rows, stored.SCHEMA)
            rows = []
    yield pa.Table.from_pylist(rows, stored.SCHEMA)


def _beliefs(table: pa.Table, labels: Sequence[str]) -> Beliefs:
    lists = table["likeliest"].combine_chunks()
    names, values = lists.flatten().flatten()
    if len(others := names.filter(pc.invert(pc.is_in(names, known := pa.array(labels, pa.string())))).unique()):
        raise PcocError(
            f"The predictions have classes that the recogniser has not: {some(others.to_pylist())}. Predict again."
        )
    rows, sizes = lists.value_parent_indices().to_numpy(), lists.value_lengths().to_numpy()
    places = np.arange(len(rows)) - (sizes.cumsum() - sizes)[rows]
    classes = np.full((len(table), LIKELIEST + 1), len(labels), np.int32)
    probabilities, kept = np.zeros(classes.shape, np.float32), places < LIKELIEST
    classes[rows[kept], places[kept]] = pc.index_in(names, known).to_numpy()[kept]
    probabilities[rows[kept], places[kept]] = values.to_numpy()[kept]
    probabilities[:, -1] = table["p_novel"].to_numpy()
    return Beliefs(classes, probabilities)


def _samples(table: pa.Table) -> tuple[list[Sample], np.ndarray]:
    """Of all rows, readable or not."""
    if table["sample"].null_count:
        folders = pc.replace_substring_regex(table["path"], r"[^/\\]*$", "").combine_chunks().dictionary_encode()
        paths = [os.path.abspath(folder) for folder in folders.dictionary.to_pylist()]
        root = os.path.commonpath(paths)
        names = pa.array([sample_of(os.path.join(path, "image"), root) for path in paths]).take(folders.indices)
        table = table.set_column(table.column_names.index("sample"), "sample", pc.coalesce(table["sample"], names))
    facts, samples = [(name, which) for name in ("date", "volume") for which in ("min", "max")], []
    for row in table.group_by("sample").aggregate(facts).to_pylist():
        if row["volume_min"] != row["volume_max"]:
            raise PcocError(
                f"The sample {row['sample']!r} has two volumes, {row['volume_min']:g} and {row['volume_max']:g}."
            )
        samples.append(Sample(row["sample"], row["date_min"] or date_in(row["sample"]), row["volume_min"]))
    return samples, pc.index_in(table["sample"], pa.array([sample.name for sample in samples])).to_numpy()


def _known(knowledge: Knowledge, table: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What people have said: of taught images, in the source itself, and in the page's Check queue."""
    given = table["confirmed"].drop_null().unique().to_pylist()
    spelling = {label: label for label in given} | respellings(given, knowledge.labels)
    if others := sorted(set(spelling.values()) - knowledge.label_set):
        warn(f"Counted as new, since they were not taught: the confirmed labels {some(others)}.")
    taught = stored.taught_as(knowledge, table["id"])
    taught = np.where(taught >= 0, taught, stored.class_numbers(knowledge, table["confirmed"], spelling))
    checked = stored.class_numbers(knowledge, table["id"], knowledge.checked())
    return np.where(taught >= 0, taught, checked), taught >= 0, checked >= 0


def survey(
    keeper: Keeper, given: Place, checked: Place | None, samples: Place | None, settings: FindingSettings
) -> tuple[Knowledge, Survey]:
    knowledge, source, place = keeper.knowledge, os.fspath(given), Location.of(os.fspath(given))
    if not (labels := knowledge.labels):
        raise PcocError("This recogniser knows no classes yet, so there is nothing to count. Run `pcoc teach` first.")
    parts, beliefs = [], []
    for part, features in (
        stored.read(place, knowledge)
        if stored.is_bulk(place)
        else zip(_predicted(keeper, knowledge, user_path(source), settings), repeat(None))
    ):
        if features is not None and len(features) and not knowledge.inspector:  # So what was taught since counts too.
            beliefs.append(Beliefs.of(knowledge.classifier.classify_all(features).probabilities.numpy()))
        else:
            beliefs.append(_beliefs(part.filter(part["error"].is_null()), labels))
        parts.append(part.drop_columns(["likeliest"]))
    table = pa.concat_tables(parts) if parts else stored.SCHEMA.empty_table()
    if not (readable := table["error"].is_null().to_numpy()).any():
        raise PcocError(f"None of the images of {source} can be read.")
    (found, numbers), table = _samples(table), table.filter(readable)
    ids, (truth, taught, listed) = pc.coalesce(table["id"], table["path"]), _known(knowledge, table)
    result = Survey(
        labels=[*labels, "new (not taught)" if "new" in map(str.casefold, labels) else "new"],
        samples=found,
        sample=numbers[readable],
        paths=table["path"].combine_chunks(),
        boxes=table["box"].fill_null("").combine_chunks(),
        lots=np.fromiter((lot(image) for chunk in ids.chunks for image in chunk.to_pylist()), np.int64, len(table)),
        beliefs=Beliefs(*(np.concatenate(column) for column in zip(*(vars(b).values() for b in beliefs), strict=True))),
        truth=truth,
        taught=taught,
        listed=listed,
        unreadable=Counter(found[number].name for number in numbers[~readable]),
    )
    result = described(result, user_path(samples)) if samples else result
    return knowledge, with_checks(result, user_path(checked)) if checked else result


def count(knowledge: Knowledge, found: Survey, margin: float) -> Counts:
    size = len(knowledge.labels)
    new = 1 / (size + 1) if knowledge.inspector else 1 / (1 + np.exp(-knowledge.classifier.rule.prior_log_odds))
    prior = np.r_[np.full(size, (1 - new) / size), new]
    return counted(found, prior, knowledge.classes.lineages, knowledge.classes.junk, margin)
