"""Names images' classes, each alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from pipeline.console import some, warn
from pipeline.recognition import answers
from pipeline.recognition.export.rows import Row, print_rows
from pipeline.recognition.promise import check_promised
from pipeline.recognition.shift import Shift
from pipeline.stages.judging import Judging
from pipeline.stages.settings import Predict


def run(config: Predict) -> None:
    judging, kept = Judging(config), list[Row]()
    if not (knowledge := judging.knowledge).labels:
        warn(f"{config.recognizer} knows no classes yet, so every image is new. Run `pcoc teach` first.")
    else:
        check_promised(knowledge, config.false_alarms)

    def rows() -> Iterator[Row]:
        images = judging.images(quick=True)
        while batch := list(islice(images, 32)):
            blank, embedded = zip(*batch, strict=True)
            similar = answers.similar(knowledge, embedded, config.similar) if config.similar else [[]] * len(batch)
            for row, found, unusual, near in zip(blank, *answers.predict(knowledge, embedded), similar, strict=True):
                heat = found.heat_map if config.report and found.defective else None
                brief = replace(found, probabilities=dict(found.top(1)), heat_map=heat)
                kept.append(replace(row, found=brief, unusual=unusual))
                yield replace(judging.answered(row, found), similar=near)

    print_rows(rows(), config.format)
    counts = Counter(row.found.label for row in kept)
    new, known = counts.pop(None, 0), [f"{label} {count:,}" for label, count in counts.most_common()]
    warn(f"{len(kept):,} images: {new:,} new, {len(kept) - new:,} known" + (f" ({some(known, 10)})." if known else "."))
    called_new = np.array([row.found.label is None for row in kept])
    Shift(knowledge).add(judging.samples(kept), called_new, np.array([row.unusual for row in kept], float)).warn()
    judging.finish(kept)
