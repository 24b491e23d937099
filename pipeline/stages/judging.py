"""What `predict` and `discover` share: opening, reading, and writing pictures and a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from pipeline.console import warn
from pipeline.counting.samples import sample_names
from pipeline.data.listing import find_images, read_images
from pipeline.errors import PcocError
from pipeline.guard import claim_file
from pipeline.model.embedder import Embedded
from pipeline.model.settings import FramingSettings
from pipeline.recognition.export.folders import check_target
from pipeline.recognition.export.pictures import write_overlay
from pipeline.recognition.export.report import write_page
from pipeline.recognition.export.rows import Row
from pipeline.recognition.reading import readable
from pipeline.recognition.results import Discovery, Prediction, Sorting
from pipeline.runs.recognizers import open_recognizer
from pipeline.stages.settings import OnImages
from pipeline.storage import user_path


class Judging:
    def __init__(self, config: OnImages, view: FramingSettings | None = None, finding: bool = True) -> None:
        self.config, self.entries = config, find_images(config.paths, config) if finding else []
        self.report = claim_file(config.report, "--report", (".html", ".htm")) if config.report else None
        self.overlays = self.new_folder(config.overlays, "--overlays")
        self.recognizer = open_recognizer(config.recognizer, config, view)
        rates = {"false_alarms": config.false_alarms, "novel_rate": config.novel_rate}
        self.knowledge = self.recognizer.knowledge.with_settings(**rates)
        if self.overlays and not self.knowledge.inspector:
            raise PcocError("--overlays shows defects, which needs good parts. See `pcoc teach --good`.")

    def new_folder(self, given: str | None, flag: str) -> Path | None:
        return check_target(given, list(map(user_path, self.config.paths)), flag) if given else None

    def images(self, quick: bool) -> Iterator[tuple[Row, Embedded]]:
        """Each with a row that lacks only its result."""
        examples, boxed = self.knowledge.examples, any(entry.region for entry in self.entries)
        results = self.recognizer.look(read_images(self.entries), quick, self.knowledge)
        for image, found in readable(results, len(self.entries)):
            taught = examples.by_id.get(examples.id_of(found), [None])[-1]
            own = {"top": self.config.top, "box": image.box, "boxed": boxed, "facts": image.facts, "taught": taught}
            yield Row(image.name, Prediction(None, 1, {}), **own), found  # type: ignore[arg-type]

    def samples(self, rows: Sequence[Row]) -> pa.Array:
        paths = [row.path.encode(errors="backslashreplace").decode() for row in rows]
        given = [row.facts.sample for row in rows]
        return sample_names(pa.chunked_array([paths], pa.string()), pa.chunked_array([given], pa.string()))

    def answered(self, row: Row, found: Prediction) -> Row:
        intake = self.knowledge.model.config.intake
        overlay = write_overlay(self.overlays, Path(row.path), row.box, intake, found) if self.overlays else None
        return replace(row, found=found, overlay=overlay)

    def finish(self, rows: list[Row], discovery: Discovery | Sorting | None = None) -> None:
        if self.knowledge.inspector:
            bad = sum(row.found.defective for row in rows)
            where = f"{self.overlays} shows where." if self.overlays else "`--overlays FOLDER` shows where."
            warn(f"{bad:,} of {len(rows):,} parts are defective. {where * bool(bad)}".strip())
        if self.report:
            write_page(
                rows, user_path(self.config.recognizer).name, self.knowledge.model.config, self.report, discovery
            )
            warn(f"Wrote {self.report}")
