"""A change as the statements that it adds and removes, so that it can be undone beneath other reviewers' changes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pipeline.knowledge.examples import Held
from pipeline.knowledge.marks import NO_MARK, Mark, Statement, in_order
from pipeline.recognizer.storage.changes import Changes
from pipeline.recognizer.storage.history import Restating, Stated

SHOWN = 60  # Of the images on which a reviewer was overruled.


def _difference(old: Sequence[Statement], new: Sequence[Statement]) -> Restating:
    return {"added": [one for one in new if one not in old], "removed": [one for one in old if one not in new]}


def _confirmations(held: Held | None) -> tuple[Statement, ...]:
    return held[-1].confirmations if held else ()


def _only_confirmations_differ(old: Held | None, new: Held | None) -> bool:
    if len(old or ()) > 1 or len(new or ()) > 1:
        return False
    if not (old and new):
        return True
    return replace(old[0], label=new[0].label, confirmed_by=new[0].confirmed_by) == new[0]


def stated(changes: Changes, window: str | None) -> Stated:
    """A change of taught images from outside the review page concerns the whole of each."""
    marks = {
        image: _difference((old or NO_MARK).statements, (new or NO_MARK).statements)
        for image, (old, new) in changes.edits["marks"].items()
    }
    examples = {
        image: _difference(_confirmations(old), _confirmations(new))
        for image, (old, new) in changes.edits["examples"].items()
        if window and _only_confirmations_differ(old, new)
    }
    return {"marks": marks, "examples": examples}


def _reverted(now: Iterable[Statement], change: Restating) -> tuple[Statement, ...]:
    added = {Statement(*one) for one in change["added"]}
    return in_order([*(one for one in now if one not in added), *(Statement(*one) for one in change["removed"])])


def reverted_mark(now: Mark, change: Restating) -> Mark | None:
    statements = _reverted(now.statements, change)
    return Mark(statements) if statements else None


def reverted_example(now: Held | None, earlier: Held | None, change: Restating, names: dict[str, str]) -> Held | None:
    """`earlier` is the image before the change, which tells its facts if it has meanwhile been removed."""
    confirmations = _reverted(_confirmations(now), change)
    held = now or earlier
    return (held[-1].confirmed(confirmations, names),) if held and confirmations else None


def overruled(changes: Changes, window: str | None) -> dict[str, list[str]]:
    """By window, the images whose label or check was that reviewer's, and is no longer."""
    names = changes.classes.names
    pairs: list[tuple[str, Sequence[Statement], Sequence[Statement]]] = []
    for image, (old, new) in changes.edits["examples"].items():
        pairs.append((image, _confirmations(old), _confirmations(new)))
    for image, (old, new) in changes.edits["marks"].items():
        pairs.append((image, (old or NO_MARK).all("checked"), (new or NO_MARK).all("checked")))
    found = defaultdict[str, list[str]](list)
    for image, before, after in pairs:
        if not before:
            continue
        label = names[before[-1].class_id or ""]
        if after and names[after[-1].class_id or ""] == label:
            continue
        for one in before:
            if one.window and one.window != window and names[one.class_id or ""] == label:
                found[one.window].append(image)
    return {own: images[:SHOWN] for own, images in found.items()}
