"""Gathers what a recogniser says of the images to count: from the images, or from the Parquet of bulk prediction."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from pipeline.bulk.layout import BULK_SCHEMA, LIKELIEST, is_bulk
from pipeline.bulk.reading import class_numbers, read_bulk, samples_without_images, stored_verdicts, taught_as
from pipeline.bulk.writing import bulk_records
from pipeline.console import progress, some, warn
from pipeline.counting.answers import Choices, page_answers
from pipeline.counting.checks import to_check, with_checks
from pipeline.counting.draws import lot
from pipeline.counting.estimates import Beliefs
from pipeline.counting.samples import Sample, Survey, described
from pipeline.counting.table import Counts, counted
from pipeline.errors import PcocError
from pipeline.knowledge.embedding import Results
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.results import JudgedAlone
from pipeline.knowledge.state import Knowledge
from pipeline.locations import Location, user_path
from pipeline.sources.archives import unpacked
from pipeline.sources.items import Item
from pipeline.sources.listing import list_images, root_of
from pipeline.sources.names import respellings
from pipeline.sources.samples import sample_names, without_images
from pipeline.sources.settings import FindingSettings
from pipeline.sources.tables import date_in

Look = Callable[[Iterable[Item]], Results]
Rows = tuple[pa.Table, Tensor | None]  # Rows, and the features of the readable ones if they are to be judged again.


def _predicted(predictor: Predictor, look: Look, source: str, settings: FindingSettings) -> Iterator[Rows]:
    listing = list_images([source], settings, strict=True)
    results = progress(look(listing), len(listing), "Embedded")
    rows = []
    for row in bulk_records(predictor, results, root_of(user_path(source), listing.entries)):
        if row["error"]:
            warn(f"Cannot read {row['path']}: {row['error']}.")
        rows.append(row)
        if len(rows) == 1024:
            yield pa.Table.from_pylist(rows, BULK_SCHEMA), None
            rows = []
    yield pa.Table.from_pylist(rows, BULK_SCHEMA), None


def _beliefs(table: pa.Table, labels: Sequence[str]) -> Beliefs:
    lists = table["likeliest"].combine_chunks()
    names, values = lists.flatten().flatten()
    known = pa.array(labels, pa.string())
    others = names.filter(pc.invert(pc.is_in(names, known))).unique()
    if len(others):
        raise PcocError(
            f"The predictions have classes that the recogniser has not: {some(others.to_pylist())}. Predict again."
        )
    rows = lists.value_parent_indices().to_numpy()
    sizes = lists.value_lengths().to_numpy()
    places = np.arange(len(rows)) - (sizes.cumsum() - sizes)[rows]
    classes = np.full((len(table), LIKELIEST + 1), len(labels), np.int32)
    probabilities = np.zeros(classes.shape, np.float32)
    kept = places < LIKELIEST
    classes[rows[kept], places[kept]] = pc.index_in(names, known).to_numpy()[kept]
    probabilities[rows[kept], places[kept]] = values.to_numpy()[kept]
    probabilities[:, -1] = table["p_novel"].to_numpy()
    return Beliefs(classes, probabilities)


def _samples(table: pa.Table, without_images: Iterable[str]) -> tuple[list[Sample], np.ndarray]:
    """Of all rows, readable or not."""
    facts = [(name, which) for name in ("date", "volume") for which in ("min", "max")]
    samples = []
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
    if others := sorted(set(spelling.values()) - knowledge.numbers.keys()):
        warn(f"Counted as new, since they were not taught: the confirmed labels {some(others)}.")
    taught = taught_as(knowledge, table["id"])
    return np.where(taught >= 0, taught, class_numbers(knowledge, table["confirmed"], spelling))


def _judged(predictor: Predictor, parts: Iterable[Rows]) -> tuple[pa.Table, Beliefs, JudgedAlone]:
    """All rows, and what the model says of the readable ones."""
    knowledge = predictor.knowledge
    tables = [BULK_SCHEMA.empty_table().drop_columns("likeliest")]
    beliefs = []
    alone = []
    for part, features in parts:
        if features is not None and len(features) and not predictor.inspects:  # So what was taught since counts too.
            found = knowledge.classifier.classify_all(features)
            beliefs.append(Beliefs.of(found.probabilities.numpy()))
            alone.append(knowledge.classifier.judged_alone(found))
        else:
            readable = part.filter(part["error"].is_null())
            beliefs.append(_beliefs(readable, knowledge.labels))
            alone.append(stored_verdicts(readable))
        tables.append(part.drop_columns("likeliest"))
    classes = np.concatenate([one.classes for one in beliefs])
    probabilities = np.concatenate([one.probabilities for one in beliefs])
    new = np.concatenate([one.new for one in alone])
    unusual = np.concatenate([one.unusual for one in alone])
    return pa.concat_tables(tables), Beliefs(classes, probabilities), JudgedAlone(new, unusual)


@dataclass(frozen=True)
class Census:
    predictor: Predictor
    survey: Survey

    def draw(self, count: int) -> list[dict[str, str]]:
        return to_check(self.survey, Choices.of(self.predictor.knowledge), count)

    def count(self, margin: float) -> Counts:
        knowledge = self.predictor.knowledge
        new = self.predictor.novel_share()
        prior = np.r_[np.full(len(knowledge.labels), (1 - new) / len(knowledge.labels)), new]
        return counted(self.survey, prior, knowledge.classes.lineages, knowledge.classes.junk, margin)


def take_census(
    predictor: Predictor,
    look: Look,
    source: str,
    checked: str | os.PathLike[str] | None,
    samples: str | os.PathLike[str] | None,
    settings: FindingSettings,
) -> Census:
    knowledge = predictor.knowledge
    labels = knowledge.labels
    if not labels:
        raise PcocError("This recogniser knows no classes yet, so there is nothing to count. Run `pcoc teach` first.")
    place = Location.of(source)
    if is_bulk(place):
        table, beliefs, alone = _judged(predictor, read_bulk(place, knowledge))
        bare = samples_without_images(place)
    else:
        table, beliefs, alone = _judged(predictor, _predicted(predictor, look, source, settings))
        bare = without_images(str(unpacked(user_path(source))), settings)
    readable = table["error"].is_null().to_numpy()
    if not readable.any():
        raise PcocError(f"None of the images of {source} can be read.")
    names = sample_names(table["path"], table["sample"])
    found, numbers = _samples(table.drop_columns("sample").append_column("sample", names), bare)
    shift = predictor.shift().add(names.filter(readable), alone)
    table = table.filter(readable)
    ids = pc.coalesce(table["id"], table["path"])
    truth = _confirmed(knowledge, table)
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
    choices = Choices.of(knowledge)
    on_page = {lot(i): [answer] for i, answer in page_answers(knowledge).items() if i not in knowledge.examples.by_id}
    result = result.with_answers(on_page, choices)
    if samples:
        result = described(result, user_path(samples))
    if checked:
        result = with_checks(result, choices, user_path(checked))
    return Census(predictor, result)
