"""What `predict` and `discover` share: opening, reading, and writing pictures and a report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from pipeline.commands.opening import open_recognizer
from pipeline.commands.settings import OnImages
from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.guard import claim_file
from pipeline.knowledge.embedding import readable
from pipeline.knowledge.results import Discovery, JudgedAlone, Prediction, Sorting
from pipeline.knowledge.settings import RateSettings
from pipeline.locations import user_path
from pipeline.model.embedder import Embedded
from pipeline.reports.pictures import write_overlay
from pipeline.reports.predictions_page import write_page
from pipeline.reports.rows import ResultRow
from pipeline.reports.sorted_folders import claim_new_folder
from pipeline.sources.listing import Listing
from pipeline.sources.samples import sample_names


class Judging:
    def __init__(self, config: OnImages, listing: Listing) -> None:
        self.config = config
        self.listing = listing
        self.report = claim_file(config.report, "--report", (".html", ".htm")) if config.report else None
        self.overlays = self.new_folder(config.overlays, "--overlays")
        self.recognizer = open_recognizer(config.recognizer, config)
        self.predictor = self.recognizer.predictor(**config.given(RateSettings))
        self.model = self.predictor.knowledge.model
        if (knowledge := self.predictor.knowledge).labels and knowledge.only_named == knowledge.labels:
            warn(self.predictor.promise())
        self._boxed = any(entry.region for entry in listing.entries)
        if self.overlays and not self.predictor.inspects:
            raise PcocError("--overlays shows defects, which needs good parts. See `pcoc teach --good`.")

    def new_folder(self, given: str | None, flag: str) -> Path | None:
        return claim_new_folder(given, list(map(user_path, self.config.paths)), flag) if given else None

    def images(self, quick: bool) -> Iterator[tuple[ResultRow, Embedded]]:
        """Each with a row that lacks only its result."""
        for item, found in readable(self.recognizer.look(self.listing, self.predictor, quick), len(self.listing)):
            row = ResultRow(
                path=item.name,
                found=Prediction(None, 1, {}),
                top=self.config.top,
                box=item.box,
                boxed=self._boxed,
                facts=item.facts,
                taught=self.predictor.knowledge.example_of(found),
            )
            yield row, found

    def answered(self, row: ResultRow, found: Prediction) -> ResultRow:
        intake = self.model.config.intake
        overlay = write_overlay(self.overlays, Path(row.path), row.box, intake, found) if self.overlays else None
        return replace(row, found=found, overlay=overlay)

    def warn_of_shift(self, rows: Sequence[ResultRow], alone: JudgedAlone) -> None:
        paths = pa.chunked_array([[row.path.encode(errors="backslashreplace").decode() for row in rows]], pa.string())
        given = pa.chunked_array([[row.facts.sample for row in rows]], pa.string())
        self.predictor.shift().add(sample_names(paths, given), alone).warn()

    def finish(self, rows: list[ResultRow], discovery: Discovery | Sorting | None = None) -> None:
        if self.predictor.inspects:
            bad = sum(row.found.defective for row in rows)
            where = f" {self.overlays or '`--overlays FOLDER`'} shows where." if bad else ""
            warn(f"{bad:,} of {len(rows):,} parts are defective.{where}")
        if self.report:
            write_page(rows, user_path(self.config.recognizer).name, self.model.config, self.report, discovery)
            warn(f"Wrote {self.report}")
