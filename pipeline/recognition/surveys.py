"""Gathers what a recogniser says of the images to count: from the images, or from the Parquet of bulk prediction."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from pipeline.console import progress, some, warn
from pipeline.counting.checks import to_check, with_checks
from pipeline.counting.draws import lot
from pipeline.counting.estimates import LIKELIEST, Beliefs
from pipeline.counting.samples import Sample, Survey, described, sample_names, without_images
from pipeline.counting.table import Counts, counted
from pipeline.data.listing import find_images, read_images, root_of
from pipeline.data.names import respellings
from pipeline.data.settings import FindingSettings
from pipeline.data.sources.archives import unpacked
from pipeline.data.tables import date_in
from pipeline.errors import PcocError
from pipeline.recognition import stored
from pipeline.recognition.bulk import records
from pipeline.recognition.keeper import Keeper
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.shift import Shift
from pipeline.storage import Location, user_path

Place = str | os.PathLike[str]
Part = tuple[pa.Table, Tensor | None]  # Rows, and the features of the readable ones if they are to be judged again.
Verdicts = list[np.ndarray]  # As `stored.verdicts` gives them.


def _predicted(keeper: Keeper, knowledge: Knowledge, source: Path, settings: FindingSettings) -> Iterable[Part]:
    entries, rows = find_images([str(source)], settings, strict=True), []
    results = progress(keeper.look(read_images(entries), True, knowledge), len(entries), "Embedded")
    for row in records(knowledge, results, root_of(source, entries)):
        if row["error"]:
            warn(f"Cannot read {row['path']}: {row['error']}.")
        rows.append(row)
        if len(rows) == 1024:
            yield pa.Table.from_pylist(rows, stored.SCHEMA), None
            rows = []
    yield pa.Table.from_pylist(rows, stored.SCHEMA), None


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


def _samples(table: pa.Table, without_images: Iterable[str]) -> tuple[list[Sample], np.ndarray]:
    """Of all rows, readable or not."""
    facts, samples = [(name, which) for name in ("date", "volume") for which in ("min", "max")], []
    for row in table.group_by("sample").aggregate(facts).to_pylist():
        if row["volume_min"] != row["volume_max"]:
            raise PcocError(
                f"The sample {row['sample']!r} has two volumes, {row['volume_min']:g} and {row['volume_max']:g}."
            )
        samples.append(Sample(row["sample"], row["date_min"] or date_in(row["sample"]), row["volume_min"]))
    names = [sample.name for sample in samples]
    samples += [Sample(name, date_in(name)) for name in sorted({*without_images} - {*names})]
    return samples, pc.index_in(table["sample"], pa.array(names)).to_numpy()


def _confirmed(knowledge: Knowledge, table: pa.Table) -> np.ndarray:
    """The classes that people have given, by teaching an image or in the source itself, or -1."""
    given = table["confirmed"].drop_null().unique().to_pylist()
    spelling = {label: label for label in given} | respellings(given, knowledge.labels)
    if others := sorted(set(spelling.values()) - knowledge.label_set):
        warn(f"Counted as new, since they were not taught: the confirmed labels {some(others)}.")
    taught = stored.taught_as(knowledge, table["id"])
    return np.where(taught >= 0, taught, stored.class_numbers(knowledge, table["confirmed"], spelling))


def _judged(knowledge: Knowledge, parts: Iterable[Part]) -> tuple[pa.Table, Beliefs, Verdicts]:
    """All rows, and what the model says of the readable ones."""
    tables, beliefs, verdicts = [stored.SCHEMA.empty_table().drop_columns("likeliest")], [], []
    for part, features in parts:
        if features is not None and len(features) and not knowledge.inspector:  # So what was taught since counts too.
            found = knowledge.classifier.classify_all(features)
            beliefs.append(Beliefs.of(found.probabilities.numpy()))
            verdicts.append((found.new.numpy(), knowledge.classifier.rule.unusual(found)))
        else:
            readable = part.filter(part["error"].is_null())
            beliefs.append(_beliefs(readable, knowledge.labels))
            verdicts.append(stored.verdicts(readable))
        tables.append(part.drop_columns("likeliest"))
    joined = Beliefs(*map(np.concatenate, zip(*(vars(one).values() for one in beliefs), strict=True)))
    return pa.concat_tables(tables), joined, [*map(np.concatenate, zip(*verdicts, strict=True))]


def survey(
    keeper: Keeper, given: Place, checked: Place | None, samples: Place | None, settings: FindingSettings
) -> tuple[Knowledge, Survey]:
    knowledge, source, place = keeper.knowledge, user_path(given), Location.of(os.fspath(given))
    if not (labels := knowledge.labels):
        raise PcocError("This recogniser knows no classes yet, so there is nothing to count. Run `pcoc teach` first.")
    if stored.is_bulk(place):
        table, beliefs, verdicts = _judged(knowledge, stored.read(place, knowledge))
        bare = stored.samples_without_images(place)
    else:
        table, beliefs, verdicts = _judged(knowledge, _predicted(keeper, knowledge, source, settings))
        bare = without_images(str(unpacked(source)), settings)
    if not (readable := table["error"].is_null().to_numpy()).any():
        raise PcocError(f"None of the images of {os.fspath(given)} can be read.")

    names = sample_names(table["path"], table["sample"])
    found, numbers = _samples(table.drop_columns("sample").append_column("sample", names), bare)
    shift = Shift(knowledge).add(names.filter(readable), *verdicts)
    table = table.filter(readable)
    ids, truth = pc.coalesce(table["id"], table["path"]), _confirmed(knowledge, table)
    result = Survey(
        labels=[*labels, "new (not taught)" if "new" in map(str.casefold, labels) else "new"],
        samples=found,
        sample=numbers[readable],
        paths=table["path"].combine_chunks(),
        boxes=table["box"].fill_null("").combine_chunks(),
        lots=np.fromiter((lot(image) for chunk in ids.chunks for image in chunk.to_pylist()), np.int64, len(table)),
        beliefs=beliefs,
        truth=truth,
        taught=truth >= 0,
        listed=np.zeros(len(table), bool),
        unreadable=Counter(found[number].name for number in numbers[~readable]) + Counter(bare),
        unfamiliar=frozenset(shift.samples),
        notes=(shift.warning,) if shift.warning else (),
    )
    on_page = {lot(i): [answer] for i, answer in knowledge.checked().items() if i not in knowledge.examples.by_id}
    result = result.with_answers(on_page, knowledge.choices)
    result = described(result, user_path(samples)) if samples else result
    return knowledge, with_checks(result, knowledge.choices, user_path(checked)) if checked else result


def draw(knowledge: Knowledge, found: Survey, count: int) -> list[dict[str, str]]:
    return to_check(found, knowledge.choices, count)


def count(knowledge: Knowledge, found: Survey, margin: float) -> Counts:
    size = len(knowledge.labels)
    new = 1 / (size + 1) if knowledge.inspector else 1 / (1 + np.exp(-knowledge.classifier.rule.prior_log_odds))
    prior = np.r_[np.full(size, (1 - new) / size), new]
    return counted(found, prior, knowledge.classes.lineages, knowledge.classes.junk, margin)
