"""A review as CSV: all of it, or the reason why not."""

import time
from collections.abc import Iterator

from fastapi import HTTPException

from pipeline.counting.answers import cannot_tell, says_new
from pipeline.reports.records import csv_line
from pipeline.service.review import Review
from pipeline.service.snapshot import Snapshot
from pipeline.sources.items import Entry, box_text, read_images

_PATIENCE = 20  # Seconds, for a scan or a judgement to end.
_COLUMNS = ["path", "label", "p_novel", "status", "group", "confirmed_by", "confirmed_at", "box"]


def _whole(review: Review) -> Snapshot:
    end = time.monotonic() + _PATIENCE
    files = review.files
    review.look_again()
    while True:
        review.hurry()
        now = review.now()
        late = time.monotonic() > end
        if files.is_offline():
            raise HTTPException(503, f"{files.offline} An export would lack its images.")
        complete = files.scanned and not files.embedding and all(image in now.found for image in now.open)
        if complete and (late or not any(map(review.is_due, ("scan", "quick", "thorough")))):
            return now
        if late:
            raise HTTPException(
                503, review.problem or "The inbox is still being read, so an export would be partial. Try again soon."
            )
        time.sleep(0.05)


def _cells(now: Snapshot, image: str) -> list[object]:
    """`status` tells a label that a person gave from one that was only predicted."""
    knowledge = now.knowledge
    if held := knowledge.examples.by_id.get(image):
        status = "predicted" if held[-1].guessed else "confirmed"
        return [held[-1].label, None, status, None, held[-1].confirmed_by, held[-1].confirmed_at]
    found = now.found[image]
    if check := knowledge.last_said(image, "checked"):
        answer = knowledge.classes.names[check.class_id or ""]
        if cannot_tell(answer):
            return [None, found.p_novel, "open", None, None, None]
        unnamed = says_new(answer) and answer not in knowledge.numbers
        return [None if unnamed else answer, found.p_novel, "checked", None, check.by, check.at]
    if image in now.accepted:
        return [now.accepted[image], found.p_novel, "accepted", None, None, None]
    card = now.card_of[image]
    label = None if knowledge.rejected(image) else now.suggested(image)
    status = "predicted" if label else "skipped" if card.kind == "skipped" else "new" if found.new else "open"
    return [label, found.p_novel, status, card.number if card.kind == "new" else None, None, None]


def _box(entry: Entry) -> str:
    return box_text(next(read_images([entry])).box) if entry.region else ""


def as_csv(review: Review) -> Iterator[str]:
    now = _whole(review)
    told = [entry.facts for item in now.items.values() for entry in item.entries]
    further = [name for name in ("time", "frame") if any(getattr(facts, name) is not None for facts in told)]
    yield csv_line([*_COLUMNS, *further])
    for image, item in now.items.items():
        for entry in item.entries:
            facts = [getattr(entry.facts, name) for name in further]
            yield csv_line([str(entry.path), *_cells(now, image), _box(entry), *facts])
    for entry in review.files.unreadable:
        yield csv_line([str(entry.path), None, None, "unreadable", None, None, None, None, *(None for _ in further)])
