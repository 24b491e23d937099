"""Names images' classes, each alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pipeline.commands.judging import Judging
from pipeline.commands.settings import Predict
from pipeline.console import some, warn
from pipeline.knowledge.results import JudgedAlone
from pipeline.model.runner import BATCH
from pipeline.reports.rows import ResultRow, print_rows
from pipeline.sources.listing import list_images


def run(config: Predict) -> None:
    judging = Judging(config, list_images(config.paths, config))
    predictor = judging.predictor
    if not predictor.knowledge.labels:
        warn(f"{config.recognizer} knows no classes yet, so every image is new. Run `pcoc teach` first.")
    if config.false_alarms:
        predictor.check_promised()
    kept: list[ResultRow] = []  # With no more than the summary and the report need.

    def rows() -> Iterator[ResultRow]:
        images = judging.images(quick=True)
        while batch := list(islice(images, BATCH)):
            embedded = [found for _, found in batch]
            similar = predictor.similar(embedded, config.similar)
            for (row, _), found, near in zip(batch, predictor.predict(embedded), similar, strict=True):
                heat_map = found.heat_map if config.report and found.defective else None
                kept.append(replace(row, found=replace(found, probabilities=dict(found.top(1)), heat_map=heat_map)))
                yield replace(judging.answered(row, found), similar=near)

    print_rows(rows(), config.format)
    counts = Counter(row.found.label for row in kept)
    new = counts.pop(None, 0)
    known = [f"{label} {count:,}" for label, count in counts.most_common()]
    warn(f"{len(kept):,} images: {new:,} new, {len(kept) - new:,} known" + (f" ({some(known, 10)})." if known else "."))
    judging.warn_of_shift(kept, JudgedAlone.of([row.found for row in kept]))
    judging.finish(kept)
