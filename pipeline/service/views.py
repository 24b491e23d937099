"""What the review page shows, as JSON."""

from collections import Counter
from dataclasses import asdict

from fastapi import HTTPException

from pipeline.console import printable
from pipeline.locations import digest
from pipeline.model.text import text_start
from pipeline.recognizer.storage.history import overruling
from pipeline.service import messages as m
from pipeline.service.cards import PAGE, SMALL, Card
from pipeline.service.checks import acceptable, accuracy, waiting
from pipeline.service.pictures import name_of
from pipeline.service.program_routes import taught_image
from pipeline.service.questions import names_in_use
from pipeline.service.review import Review
from pipeline.service.snapshot import Snapshot
from pipeline.service.tiles import Json, named

CARDS = 300  # The most that are sent.


def _shown(card: Card, doubtful_first: bool) -> Json:
    ids = card.ids[::-1][:PAGE] if doubtful_first else card.ids[: card.shown]
    own = {name: getattr(card, name) for name in ("key", "kind", "label", "sure", "number")}
    return own | {"size": len(card.ids), "small": bool(card.number) and len(card.ids) < SMALL, "ids": ids}


def _some(cards: list[Card]) -> list[Card]:
    """A long tail of small groups must not hide the cards after it."""
    hidden = {card.key for card in [card for card in cards if card.number][CARDS // 2 :]}
    kept = [card for card in cards if card.key not in hidden]
    return kept if len(kept) <= CARDS else kept[: CARDS - 2] + kept[-2:]


def _progress(now: Snapshot) -> dict[str, int]:
    """They add up to the inbox. `checked` are only those of the accepted set."""
    skipped = sum(len(card.ids) for card in now.cards if card.kind == "skipped")
    checked = len(now.accepted.keys() & now.checked)
    return {
        "confirmed": len(now.items) - len(now.open),
        "accepted": len(now.accepted) - checked,
        "checked": checked,
        "skipped": skipped,
        "left": len(now.open) - len(now.accepted) - skipped,
    }


def _overruled(review: Review, asked: m.Watching) -> Json | None:
    """The oldest change that has taken labels from this reviewer, and of which they have not been told."""
    changes = [change for change in overruling(review.recognizer.history(), asked.window) if change.number > asked.told]
    if not changes:
        return None
    change = changes[-1]
    text = f"Some of your answers no longer stand: {change.by} {change.what}."
    return {"number": change.number, "text": printable(text), "tiles": named(review, change.overruled[asked.window])}


def progress_view(review: Review, asked: m.Watching) -> Json:
    files = review.files
    refreshing = review.is_due("quick")  # These three are read first, so that they are never newer than the cards.
    embedding = files.embedding
    revision = review.revision
    now = review.now()
    knowledge = now.knowledge
    counts = _progress(now)
    work = [card.key for card in now.cards if card.kind != "skipped"]
    labels = sorted(knowledge.labels, key=str.casefold)
    sizes = Counter(example.label for example in knowledge.examples)
    return {
        "inbox": files.inbox and printable(files.inbox.source.name),
        "revision": revision,
        "embedding": embedding,
        "refreshing": refreshing or review.is_due("quick") or (not now.cards and counts["left"] > 0),
        "problem": review.problem,
        "shift": review.shift and printable(review.shift),
        "warnings": list(map(printable, review.warnings)),
        "counts": counts,
        "unreadable": [printable(f"{entry.path.name}: {why}") for entry, why in files.unreadable.items()][:1000],
        "labels": names_in_use(knowledge),
        "classes": [
            {
                "id": knowledge.classes.ids[name],
                "label": name,
                "images": sizes[name],
                "good": knowledge.classes[name].good,
            }
            for name in labels
        ],
        "summaries": [asdict(summary) for summary in now.summaries[-2:]],
        "only_named": knowledge.only_named,
        "reads_words": text_start(knowledge.model) is not None,
        "cards": [
            _shown(card, asked.doubtful_first) | {"names": review.group_names.of(card, now.items)}
            for card in _some(now.cards)
        ],
        "check": _shown(Card("check", "check", None, 0, waiting(now, review.a_sample)), False),
        "checked": len(now.checked),
        "accuracy": accuracy(now, review.a_sample),
        "dropped": len(files.dropped.read),
        "elsewhere": review.presence.visit(asked.window, asked.by or "", asked.card, work),
        "overruled": _overruled(review, asked),
    }


def acceptance_view(review: Review, target: float) -> Json:
    review.hurry()
    settled = review.settled  # It is read first, so that it is never newer than the suggestions.
    now = review.now()
    found, labels = acceptable(now, target)
    return {
        "settled": settled,
        "sentences": [found.standing, found.outlook],
        "accepts": int(found.accepted.sum()),
        "in_force": bool(labels) and labels == now.accepted,
        "token": digest(labels),
        "next_checks": found.next_checks,
        "classes": list(map(asdict, found.classes)),
    }


def image_view(review: Review, image: str, count: int) -> Json:
    now = review.now()
    held = now.knowledge.examples.by_id.get(image)
    example = held[-1] if held else None
    if not (example or (image in now.items and review.files.suits(now.predictor))):
        raise HTTPException(404, "There is no such image.")
    embedded = example.embedded if example else now.items[image].embedded
    found = now.predictor.left_out(image) if example else now.predictor.predict([embedded])[0]
    top = found.top(3)
    p_novel = found.p_novel
    if not example and (together := now.found.get(image)):
        top = [(now.knowledge.classes.names.get(class_id, ""), p) for class_id, p in together.choices[:3]]
        p_novel = together.p_novel
    (near,) = (now.predictor.without(image) if example else now.predictor).similar([embedded], count)
    return {
        "name": name_of(review, image),
        "taught_as": example and example.label,
        "class_id": example and example.class_id,
        "confirmations": [
            {"label": now.knowledge.classes.names[one.class_id or ""], "by": one.by}
            for one in (example.confirmations if example else ())
        ],
        "time": example.time if example else now.items[image].moment[0] or None,
        "burst": [
            {"id": frame, "name": name_of(review, frame)} for frame in now.bursts.get(now.burst_of(image), [])[:PAGE]
        ],
        "p_novel": p_novel,
        "p_defect": found.p_defect,
        "top": [{"label": label, "probability": p} for label, p in top],
        "similar": [{**taught_image(s.example).model_dump(), "similarity": s.similarity} for s in near],
    }
