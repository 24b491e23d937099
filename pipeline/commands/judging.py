"""What `predict` and `discover` share: opening, reading, and writing pictures and a report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from pipeline.commands.opening import open_recognizer
from pipeline.commands.settings import OnImages
from pipeline.console import encodable, some, warn
from pipeline.errors import PcocError
from pipeline.guard import claim_file
from pipeline.inspection.summary import Summary, summaries
from pipeline.knowledge.embedding import Results, readable
from pipeline.knowledge.results import Discovery, JudgedAlone, Prediction, Sorting
from pipeline.knowledge.settings import RateSettings
from pipeline.knowledge.verdicts import burst_verdicts
from pipeline.locations import user_path
from pipeline.model.embedder import Embedded
from pipeline.reports.pictures import write_overlay
from pipeline.reports.predictions_page import write_page
from pipeline.reports.rows import ResultRow
from pipeline.reports.sorted_folders import claim_new_folder
from pipeline.sources.items import NOTHING, read_images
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
        bursts = (facts.burst for facts in listing.facts()) if knowledge.has_bursts else ()
        self._to_come = Counter(filter(None, bursts))  # By burst, the frames that have not been read yet.
        self._begun: set[str] = set()
        self._numbered = 0
        self._apart = [entry for entry in listing.apart if entry.facts.detected not in (None, NOTHING)]
        self._columns = self._columns_in_use()
        if self.overlays and not self.predictor.inspects:
            raise PcocError("--overlays shows defects, which needs good parts. See `pcoc teach --good`.")

    def new_folder(self, given: str | None, flag: str) -> Path | None:
        return claim_new_folder(given, list(map(user_path, self.config.paths)), flag) if given else None

    def _columns_in_use(self) -> set[str]:
        told = [*self.listing.facts(), *(entry.facts for entry in self._apart)]
        columns = {name for name in ("time", "frame", "detected") if any(getattr(f, name) is not None for f in told)}
        if any(entry.region for entry in (*self.listing.entries, *self._apart)):
            columns.add("box")
        if self._to_come:
            columns.add("burst")
        return columns

    @property
    def within_a_burst(self) -> bool:
        """Whether `images` has given some frames of a burst, and has others still to give."""
        return bool(self._begun)

    def _counting_frames(self, results: Results) -> Results:
        for item, found in results:
            if (burst := item.facts.burst) in self._to_come and burst:
                self._to_come[burst] -= 1
                (self._begun.add if self._to_come[burst] else self._begun.discard)(burst)
            yield item, found

    def images(self, quick: bool, features: bool = False) -> Iterator[tuple[ResultRow, Embedded]]:
        """Each with a row that lacks only its result."""
        results = self._counting_frames(self.recognizer.look(self.listing, self.predictor, quick, features))
        for item, found in readable(results, len(self.listing)):
            row = ResultRow(
                path=item.name,
                found=Prediction(None, 1, {}),
                top=self.config.top,
                box=item.box,
                columns=self._columns,
                facts=item.facts,
                taught=self.predictor.knowledge.example_of(found),
                confirmed=item.label or None,
            )
            yield row, found

    def kept_apart(self) -> Iterator[ResultRow]:
        """A row for each person and vehicle that a detector found."""
        for item in read_images(self._apart):
            label = item.facts.detected
            found = Prediction(label, 0, {})
            yield ResultRow(
                item.name, found, box=item.box, columns=self._columns, facts=item.facts, burst_label=label, apart=True
            )

    def with_verdicts(self, rows: list[ResultRow]) -> list[ResultRow]:
        """Of rows that hold whole bursts."""
        if not self._to_come:
            return rows
        bursts = [row.facts.burst for row in rows]
        verdicts = burst_verdicts(self.predictor.knowledge, bursts, [row.found for row in rows], self._numbered + 1)
        self._numbered += len(set(filter(None, bursts)))
        return [row.in_burst(verdict, place) for place, (row, verdict) in enumerate(zip(rows, verdicts, strict=True))]

    def answered(self, row: ResultRow, found: Prediction) -> ResultRow:
        intake = self.model.config.intake
        overlay = write_overlay(self.overlays, row, intake, found) if self.overlays else None
        return replace(row, found=found, overlay=overlay)

    def warn_of_shift(self, rows: Sequence[ResultRow], alone: JudgedAlone) -> None:
        paths = pa.chunked_array([[encodable(row.path) for row in rows]], pa.string())
        given = pa.chunked_array([[row.facts.sample for row in rows]], pa.string())
        self.predictor.shift().add(sample_names(paths, given), alone).warn()

    def _tell(self, summary: Summary) -> None:
        _, rejected, *types = summary.lines
        said = f"{rejected.parts:,} of {summary.parts:,} parts are defective."
        if rejected.parts:
            rates = some([f"{line.share:.1%} {line.name}" for line in types if line.parts], 10)
            where = f"Their pictures are in {self.overlays}." if self.overlays else "`--overlays FOLDER` shows where."
            said += f" Of all parts: {rates}. {where}"
        warn(said)

    def finish(self, rows: list[ResultRow], discovery: Discovery | Sorting | None = None) -> None:
        by_day = []
        if self.predictor.inspects and rows:
            by_day = summaries(self.predictor.knowledge, ((row.facts, row.found.label) for row in rows))
            self._tell(by_day[-1])
        if self.report:
            write_page(rows, user_path(self.config.recognizer).name, self.model.config, self.report, discovery, by_day)
            warn(f"Wrote {self.report}")
