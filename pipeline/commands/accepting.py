"""`discover --accept`: the random check of an inbox, and the status that it gives each row."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pipeline.commands.settings import Discover
from pipeline.console import say, table, warn
from pipeline.counting.acceptance import Acceptance, accept
from pipeline.counting.answers import Choices
from pipeline.counting.checks import with_checks
from pipeline.counting.draws import Draw, confirmed_classes
from pipeline.knowledge.state import Knowledge
from pipeline.locations import user_path
from pipeline.reports.rows import ResultRow


def inbox_draw(config: Discover, knowledge: Knowledge, images: pa.Table) -> Draw:
    """One draw of all samples together, with the answers from the review page and from `--checked`."""
    truth, _ = confirmed_classes(knowledge, images)
    draw = Draw.of(knowledge, images, truth, sample=np.zeros(len(images), int)).with_page_answers(knowledge)
    return with_checks(draw, Choices.of(knowledge), user_path(config.checked)) if config.checked else draw


@dataclass(frozen=True)
class Accepting:
    draw: Draw
    found: Acceptance

    @classmethod
    def of(cls, draw: Draw, suggested: np.ndarray, sure: np.ndarray, target: float) -> "Accepting":
        return cls(draw, accept(draw, suggested, sure, target))

    def with_status(self, row: ResultRow, place: int) -> ResultRow:
        """A label that a person gave takes the place of the model's."""
        truth = self.draw.truth[place]
        if truth >= 0:
            label = [*self.draw.labels[:-1], None][truth]
            status = "confirmed" if self.draw.taught[place] else "checked"
            return replace(row, found=replace(row.found, label=label), status=status)
        if self.found.accepted[place]:
            return replace(row, status="accepted")
        return replace(row, status="new" if row.found.label is None else "predicted")

    def show(self, format: str) -> None:
        found = self.found
        figures = [one for one in found.classes if one.checks]
        lines = [
            [one.label, f"{one.suggested:,}", f"{one.right:,} of {one.checks:,}", f"{one.accepted:,}", one.verdict]
            for one in figures
        ]
        if format != "table":
            for label, _, right, _, verdict in lines:
                warn(f"{label}: {right} checks right, {verdict}.")
        elif lines:
            say("")
            table(["class", "suggested", "checks right", "accepted", "verdict"], lines)
        how = f" `--draw {found.next_checks}` in place of `--accept` lists the next." if found.next_checks else ""
        warn(f"{found.standing} {found.outlook}{how}")
