"""Names images' classes, each alone."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pipeline.console import warn
from pipeline.data.listing import image_files, read_files
from pipeline.errors import PcocError
from pipeline.guard import claim_file
from pipeline.recognition import answers
from pipeline.recognition.export.report import write_page
from pipeline.recognition.export.rows import Row, print_rows
from pipeline.recognition.reading import readable
from pipeline.runs.recognizers import open_recognizer
from pipeline.stages.settings import Predict
from pipeline.storage import user_path


def run(config: Predict) -> None:
    paths = image_files(config.paths)
    report = claim_file(config.report, "--report", (".html", ".htm")) if config.report else None
    recognizer = open_recognizer(config.recognizer, config)
    knowledge = recognizer.knowledge.with_settings(false_alarms=config.false_alarms, novel_rate=config.novel_rate)
    if not knowledge.labels:
        warn(f"{config.recognizer} knows no classes yet, so every image is new. Run `pcoc teach` first.")
    elif isinstance(config.false_alarms, float) and knowledge.classifier.conformal_threshold is None:
        raise PcocError(knowledge.promise())
    kept: list[Row] = []

    def rows() -> Iterator[Row]:
        images = (
            (image.name, found)
            for image, found in readable(recognizer.embed(read_files(paths), quick=True), len(paths))
        )
        while batch := list(islice(images, 32)):
            names, embedded = zip(*batch, strict=True)
            similar = answers.similar(knowledge, embedded, config.similar) if config.similar else [[]] * len(batch)
            for name, found, unusual, near in zip(names, *answers.predict(knowledge, embedded), similar, strict=True):
                kept.append(Row(name, replace(found, probabilities=dict(found.top(1))), unusual))
                yield Row(name, found, unusual, config.top, near)

    print_rows(rows(), config.format)
    if warning := answers.shift_warning([row.found for row in kept], [row.unusual for row in kept]):
        warn(warning)
    if report:
        write_page(kept, user_path(config.recognizer).name, knowledge.model.config.framing, report)
        warn(f"Wrote {report}")
