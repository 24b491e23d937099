"""Gathers what a recogniser says of the images to count: from the images, or from the Parquet of bulk prediction."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from pipeline.bulk.layout import BULK_SCHEMA, LIKELIEST, is_bulk, judged
from pipeline.bulk.reading import (
    read_bulk,
    samples_without_images,
    stored_verdicts,
    with_bursts,
)
from pipeline.bulk.writing import apart_record, bulk_records
from pipeline.console import some
from pipeline.counting.answers import Choices
from pipeline.counting.checks import to_check, with_checks
from pipeline.counting.draws import confirmed_classes
from pipeline.counting.estimates import Beliefs
from pipeline.counting.frames import Frames
from pipeline.counting.samples import Survey, described
from pipeline.counting.table import Counts, count_images
from pipeline.counting.visit_counts import Visits, count_visits
from pipeline.errors import PcocError
from pipeline.knowledge.embedding import Results, reported
from pipeline.knowledge.predictor import Predictor
from pipeline.knowledge.results import JudgedAlone
from pipeline.locations import Location, user_path
from pipeline.sources.archives import unpacked
from pipeline.sources.dates import date_in
from pipeline.sources.items import Entry, Item, Sample
from pipeline.sources.listing import list_images, root_of
from pipeline.sources.names import near_twins
from pipeline.sources.samples import sample_names, without_images
from pipeline.sources.settings import FindingSettings

Look = Callable[[Iterable[Item]], Results]
Rows = tuple[pa.Table, Tensor | None]  # Rows, and the features of the readable ones if they are to be judged again.


def predicted(predictor: Predictor, results: Results, root: str, apart: Iterable[Entry] = ()) -> Iterator[Rows]:
    """Folders below `root` are samples."""
    rows = chain(bulk_records(predictor, results, root), (apart_record(entry, root) for entry in apart))
    while some_rows := list(islice(rows, 1024)):
        yield pa.Table.from_pylist(some_rows, BULK_SCHEMA), None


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


def _samples(table: pa.Table, others: Iterable[Sample]) -> tuple[list[Sample], np.ndarray]:
    """Of all rows, judged or not. `others` are those that the source describes, with or without images."""
    facts = [("date", "min"), ("time", "min"), ("volume", "min"), ("volume", "max")]
    samples = {}
    for row in table.group_by("sample", use_threads=False).aggregate(facts).to_pylist():
        name = row["sample"]
        if row["volume_min"] != row["volume_max"]:
            raise PcocError(f"The sample {name!r} has two volumes, {row['volume_min']:g} and {row['volume_max']:g}.")
        day = row["date_min"] or date_in(name) or date_in(row["time_min"] or "")
        samples[name] = Sample(name, day, row["volume_min"])
    for other in others:
        samples[other.name] = samples.get(other.name, Sample(other.name, date_in(other.name))).updated(other)
    return list(samples.values()), pc.index_in(table["sample"], pa.array(list(samples))).to_numpy()


def _judged(predictor: Predictor, parts: Iterable[Rows]) -> tuple[pa.Table, Beliefs, JudgedAlone]:
    """All rows, and what the model says of those that it has judged."""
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
            readable = judged(part)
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
    table: pa.Table  # All rows, of which the survey has the judged ones.
    station: np.ndarray  # Their samples.
    new: np.ndarray  # For each row of the survey, whether the model calls it so.
    untaught: Sequence[str] = ()  # Confirmed labels that are no class.
    absent: Sequence[Sample] = ()  # In the list of samples, and not in the source.

    def draw(self, count: int) -> list[dict[str, str]]:
        return to_check(self.survey, Choices.of(self.predictor.knowledge), count)

    def _with_absent_named(self, consequence: str) -> Survey:
        names = some([sample.name for sample in self.absent])
        note = f"The list of samples also has {names}, of which the source has nothing. {consequence}"
        return replace(self.survey, notes=(*self.survey.notes, note)) if self.absent else self.survey

    def count(self, margin: float) -> Counts:
        counts = count_images(self.predictor, self._with_absent_named("They are in no count."), margin)
        if self.untaught:
            counts.notes.append(
                f"Counted as new, since they were not taught: the confirmed labels {some(self.untaught)}."
            )
        return counts

    @cached_property
    def frames(self) -> Frames:
        survey = self._with_absent_named("They count as cameras that saw nothing.")
        survey = replace(survey, samples=[*survey.samples, *self.absent])
        return Frames.of(self.table, survey, self.station, self.new, self.predictor.knowledge.classes.junk)

    def visits(self, minutes: float) -> Visits:
        return count_visits(self.frames, minutes)


class Gathered(NamedTuple):
    parts: Iterable[Rows]
    bare: dict[str, int]  # The samples that have no image, as `without_images` gives them.
    described: Sequence[Sample]  # By the source itself.


def _gathered(predictor: Predictor, look: Look, source: str, settings: FindingSettings) -> Gathered:
    place = Location.of(source)
    if is_bulk(place):
        return Gathered(read_bulk(place, predictor.knowledge), samples_without_images(place), ())
    listing = list_images([source], settings, strict=True)
    by_folder = not any(entry.facts.sample for entry in chain(listing.entries, listing.apart))
    bare = without_images(str(unpacked(user_path(source))), settings) if by_folder else {}
    root = root_of(user_path(source), listing.entries, listing.apart)
    parts = predicted(predictor, reported(look(listing), len(listing)), root, listing.apart)
    return Gathered(parts, bare, listing.samples)


def census_of(predictor: Predictor, gathered: Gathered, source: str, bursts: bool) -> Census:
    """With the answers that were given on the review page. `bursts` are those that capture times tell."""
    knowledge = predictor.knowledge
    if not knowledge.labels:
        raise PcocError("This recogniser knows no classes yet, so there is nothing to count. Run `pcoc teach` first.")
    parts, bare, described_there = gathered
    table, beliefs, alone = _judged(predictor, parts)
    if not table["error"].null_count:
        raise PcocError(f"None of the images of {source} can be read.")
    table = with_bursts(table, bursts)
    if not knowledge.has_bursts:
        table = table.drop_columns("burst").append_column("burst", pa.nulls(len(table), pa.string()))
    table = table.drop_columns("sample").append_column("sample", sample_names(table["path"], table["sample"]))
    found, station = _samples(table, [*map(Sample, sorted(bare)), *described_there])
    unreadable = Counter(found[n].name for n in station[table["error"].is_valid().to_numpy()]) + Counter(bare)

    rows = judged(table)
    shift = predictor.shift().add(rows["sample"].combine_chunks(), alone)
    truth, untaught = confirmed_classes(knowledge, rows)
    survey = Survey.of(
        knowledge,
        rows,
        truth,
        beliefs=beliefs,
        samples=found,
        sample=station[table["p_novel"].is_valid().to_numpy()],
        unreadable=unreadable,
        unfamiliar=frozenset(shift.samples),
        notes=(*filter(None, [shift.warning]), *near_twins((sample.name for sample in found), "samples")),
    )
    return Census(predictor, survey.with_page_answers(knowledge), table, station, alone.new, untaught)


def take_census(
    predictor: Predictor,
    look: Look,
    source: str,
    checked: str | os.PathLike[str] | None,
    samples: str | os.PathLike[str] | None,
    settings: FindingSettings,
) -> Census:
    census = census_of(predictor, _gathered(predictor, look, source, settings), source, settings.bursts)
    survey = census.survey
    absent: list[Sample] = []
    if samples:
        survey, absent = described(survey, user_path(samples))
    if checked:
        survey = with_checks(survey, Choices.of(predictor.knowledge), user_path(checked))
    return replace(census, survey=survey, absent=absent)
