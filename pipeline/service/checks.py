"""The random check: the images to put before a reviewer, and what their answers say of the rest."""

import numpy as np

from pipeline.counting.acceptance import Acceptance, accept
from pipeline.counting.answers import page_answers
from pipeline.counting.estimates import FEWEST_CHECKS
from pipeline.service.cards import PAGE, offers
from pipeline.service.snapshot import Snapshot

USUAL = 30  # Images or bursts, of the whole inbox.


def _parts(now: Snapshot, by_sample: bool) -> list[np.ndarray]:
    return now.draw.rows() if by_sample else [np.arange(len(now.drawable))]


def _usual_draw(now: Snapshot, a_sample: int | None) -> np.ndarray:
    """It is of the unconfirmed images, so it grows again as they are confirmed."""
    found = [np.empty(0, int)]
    for rows in _parts(now, bool(a_sample)):
        rows = rows[~now.draw.taught[rows]]
        places = now.draw.places[rows]
        found.append(rows[np.isin(places, np.unique(places)[: a_sample or USUAL])])
    return np.concatenate(found)


def _offer(now: Snapshot, image: str) -> tuple[str, float] | None:
    """What the model suggests, whether or not the image has been checked or accepted."""
    found = now.found.get(image)
    if not found or found.new or now.knowledge.last_said(image, "skipped"):
        return None
    return next(iter(offers(now.knowledge, image, found)), None)


def _alike_together(now: Snapshot, rows: np.ndarray) -> list[str]:
    """Each page is the next piece of the draw. Within it, one shift-click picks images that look alike."""
    looks: dict[int, tuple[str, int, float]] = {}  # By place, so that a burst stays whole.
    places = now.draw.places
    for row in rows.tolist():
        found = now.found.get(now.drawable[row])
        label, p = _offer(now, now.drawable[row]) or ("", 0)
        looks.setdefault(places[row], (label, 0 if label or not found else found.group or 0, -p))

    def rank(row: int) -> tuple[object, ...]:
        return looks[places[row]], places[row], now.items[now.drawable[row]].moment

    pages = (sorted(rows[start : start + PAGE].tolist(), key=rank) for start in range(0, len(rows), PAGE))
    return [now.drawable[row] for page in pages for row in page]


def waiting(now: Snapshot, a_sample: int | None) -> list[str]:
    """Of the Check card."""
    rows = _usual_draw(now, a_sample)
    return _alike_together(now, now.draw.next_rows(rows, len(rows)))


def further(now: Snapshot, count: int, by_sample: bool) -> list[str]:
    """The next images or bursts of the draw, as `--draw` with `--checked` lists them."""
    rows = [now.draw.next_rows(rows, count) for rows in _parts(now, by_sample)]
    return _alike_together(now, np.concatenate([np.empty(0, int), *rows]))


def accuracy(now: Snapshot, a_sample: int | None) -> dict[str, float] | None:
    """Of the suggestions for the drawn images, with Wilson's 95% interval. "New" is right for a kind not taught.

    Where an answer leaves that open, the lower bound counts the suggestion as wrong, and the upper one as right.
    """
    draw = now.draw
    rows = np.union1d(_usual_draw(now, a_sample), np.flatnonzero(draw.drawn(np.arange(len(draw.lots)))))
    rows = rows[np.argsort(draw.lots[rows])]
    rows = rows[np.unique(draw.places[rows], return_index=True)[1]]  # One frame of each burst, by chance.
    said = page_answers(now.knowledge)
    images = [now.drawable[row] for row in rows.tolist()]
    possible = {image: now.choices.possible(*said[image]) for image in images if image in said}
    if len(possible) < FEWEST_CHECKS:
        return None
    from pipeline.evaluation.intervals import share_with_interval  # scipy.stats is slow to import.

    numbers = now.knowledge.numbers
    maybe = np.array([classes[numbers.get(now.suggested(image) or "", -1)] for image, classes in possible.items()])
    surely = maybe & np.array([classes.sum() == 1 for classes in possible.values()])
    least = share_with_interval(surely)
    most = share_with_interval(maybe)
    return {"right": least["count"], "checked": least["images"], "low": least["low"], "high": most["high"]}


def acceptable(now: Snapshot, target: float) -> tuple[Acceptance, dict[str, str]]:
    """With the label of each image of the set. What was accepted before has no part in it."""
    offered = [_offer(now, image) or ("", 0.0) for image in now.drawable]
    suggested = np.array([now.knowledge.numbers.get(label, -1) for label, _ in offered], int)
    found = accept(now.draw, suggested, np.array([p for _, p in offered]), target)
    return found, {now.drawable[row]: offered[row][0] for row in np.flatnonzero(found.members).tolist()}
