"""Names images' classes, each alone."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from pipeline.commands.judging import Judging
from pipeline.commands.settings import Predict
from pipeline.console import some, warn
from pipeline.knowledge.results import JudgedAlone
from pipeline.model.runner import BATCH
from pipeline.reports.rows import ResultRow, print_rows
from pipeline.sources.listing import list_images


def _summary(labels: Iterable[str | None], unit: str) -> str:
    counts = Counter(labels)
    total = counts.total()
    new = counts.pop(None, 0)
    known = [f"{label} {count:,}" for label, count in counts.most_common()]
    return f"{total:,} {unit}: {new:,} new, {total - new:,} known" + (f" ({some(known, 10)})." if known else ".")


def _predicted(config: Predict, judging: Judging) -> Iterator[ResultRow]:
    """Rows wait until their bursts are whole."""
    predictor = judging.predictor
    images = judging.images(quick=True, features=bool(config.similar))
    waiting: list[ResultRow] = []
    while batch := list(islice(images, BATCH)):
        embedded = [found for _, found in batch]
        similar = predictor.similar(embedded, config.similar)
        for (row, _), found, near in zip(batch, predictor.predict(embedded), similar, strict=True):
            waiting.append(replace(judging.answered(row, found), similar=near))
        if not judging.within_a_burst:
            yield from judging.with_verdicts(waiting)
            waiting = []
    yield from judging.with_verdicts(waiting)


def run(config: Predict) -> None:
    judging = Judging(config, list_images(config.paths, config))
    predictor = judging.predictor
    if not predictor.knowledge.labels:
        warn(f"{config.recognizer} knows no classes yet, so every image is new. Run `pcoc teach` first.")
    if config.false_alarms:
        predictor.check_promised()
    kept: list[ResultRow] = []  # With no more than the summary and the report need.

    def rows() -> Iterator[ResultRow]:
        for row in _predicted(config, judging):
            found = row.found
            heat_map = found.heat_map if config.report and found.defective else None
            brief = replace(found, probabilities=dict(found.top(1)), heat_map=heat_map)
            kept.append(replace(row, found=brief, similar=[]))
            yield row

    print_rows(chain(rows(), judging.kept_apart()), config.format)
    warn(_summary((row.found.label for row in kept), "images"))
    if bursts := {row.burst: row.burst_label for row in kept if row.burst}:
        warn(_summary(bursts.values(), "bursts"))
    judging.warn_of_shift(kept, JudgedAlone.of([row.found for row in kept]))
    judging.finish(kept)
