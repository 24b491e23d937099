"""What the review page shows, as JSON."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
from fastapi import HTTPException

from pipeline.console import printable
from pipeline.counting.draws import lot
from pipeline.errors import PcocError
from pipeline.model.text import text_start
from pipeline.service.cards import PAGE, Card
from pipeline.service.checks import accuracy
from pipeline.service.pictures import name_of
from pipeline.service.program_routes import taught_image
from pipeline.service.review import Review, Snapshot
from pipeline.service.words import described

CARDS, FOUND = 300, 240  # The cards, and the results of a search, that are sent.
Json = dict[str, Any]


def _shown(card: Card, doubtful_first: bool) -> Json:
    ids = card.ids[::-1][:PAGE] if doubtful_first else card.ids[: card.shown]
    own = {name: getattr(card, name) for name in ("key", "kind", "label", "sure", "number")}
    return own | {"size": len(card.ids), "ids": ids}


def _some(cards: list[Card]) -> list[Card]:
    """A long tail of small groups must not hide the cards after it."""
    hidden = {card.key for card in [card for card in cards if card.number][CARDS // 2 :]}
    kept = [card for card in cards if card.key not in hidden]
    return kept if len(kept) <= CARDS else kept[: CARDS - 2] + kept[-2:]


def _check_card(now: Snapshot, drawn: list[str]) -> Card:
    return Card("check", "check", None, 0, [image for image in drawn if image not in now.settled_answers])


def _independent(now: Snapshot, drawn: list[str]) -> list[str]:
    """One frame of each burst, by chance."""
    by_lot = sorted((image for image in drawn if image in now.items), key=lot)
    return list({now.burst_of(image) or image: image for image in by_lot}.values())


def _tiles(review: Review, ids: Iterable[str]) -> list[Json]:
    now = review.now()
    tiles = []
    for image in ids:
        tile = {
            "id": image,
            "name": name_of(review, image),
            "suggested": now.suggested(image),
            "dropped": review.files.is_dropped(image),
        }
        if held := now.knowledge.examples.by_id.get(image):
            tile |= {"label": held[-1].label, "class_id": held[-1].class_id}
        tiles.append(tile)
    return tiles


def progress_view(review: Review, doubtful_first: bool) -> Json:
    files = review.files
    refreshing = review.is_due("quick")  # These three are read first, so that they are never newer than the cards.
    embedding = files.embedding
    revision = review.revision
    now = review.now()
    knowledge = now.knowledge
    drawn = review.checks.drawn(knowledge)
    skipped = sum(len(card.ids) for card in now.cards if card.kind == "skipped")
    labels = sorted(knowledge.labels, key=str.casefold)
    sizes = Counter(example.label for example in knowledge.examples)
    return {
        "inbox": files.inbox and printable(files.inbox.source.name),
        "revision": revision,
        "embedding": embedding,
        "refreshing": refreshing or review.is_due("quick") or (not now.cards and bool(now.open)),
        "problem": review.problem,
        "shift": review.shift and printable(review.shift),
        "warnings": list(map(printable, review.warnings)),
        "counts": {"confirmed": len(now.items) - len(now.open), "skipped": skipped, "left": len(now.open) - skipped},
        "unreadable": [printable(f"{entry.path.name}: {why}") for entry, why in files.unreadable.items()][:1000],
        "labels": labels,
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
            _shown(card, doubtful_first) | {"names": review.group_names.of(card, now.items)}
            for card in _some(now.cards)
        ],
        "check": _shown(_check_card(now, drawn), False),
        "accuracy": accuracy(
            knowledge, now.choices, {image: now.suggested(image) for image in _independent(now, drawn)}
        ),
        "dropped": len(files.dropped.read),
    }


def card_view(review: Review, card: str, doubtful_first: bool) -> list[Json]:
    now = review.now()
    if card.startswith("class-"):
        name = now.knowledge.classes.names.get(card.removeprefix("class-"))
        return _tiles(review, [example.id for example in now.knowledge.examples if example.label == name][::-1])
    if card == "dropped":
        return _tiles(review, filter(review.files.is_dropped, now.items))
    check = _check_card(now, review.checks.drawn(now.knowledge))
    ids = next((one.ids for one in (*now.cards, check) if one.key == card), [])
    return [{"id": image} for image in (ids[::-1] if doubtful_first else ids)]


def search_view(review: Review, name: str) -> list[Json]:
    now = review.now()
    wanted = name.strip().casefold()
    names = {image: [entry.path.name for entry in item.entries] for image, item in now.items.items()}
    names |= {e.id: [taught_image(e).name] for e in now.knowledge.examples if e.id not in names}
    found = [image for image, own in names.items() if any(wanted in one.casefold() for one in own)][:FOUND]
    if text_start(now.knowledge.model) is None or (found and re.search(r"[\d._]", wanted)):  # It is a file's name.
        return _tiles(review, found)
    features = {e.id: e.features for e in now.knowledge.examples}
    if review.files.suits(now.predictor):
        features |= {image: item.embedded.features for image, item in now.items.items()}
    try:
        found += described(review.recognizer, wanted, features)[:PAGE]
    except PcocError:  # The text tower cannot be had.
        if not found:
            raise
    return _tiles(review, dict.fromkeys(found))


def alike_view(review: Review, image: str) -> list[Json]:
    now = review.now()
    held = now.knowledge.examples.by_id.get(image)
    if not (held or image in now.items):
        raise HTTPException(404, "That image has gone from the inbox.")
    features = (held[0] if held else now.items[image].embedded).features[None]
    return _tiles(review, review.suggestions.nearest(now.items, features, set(now.open), PAGE) if now.open else [])


def split_view(review: Review, chosen: list[str]) -> list[list[str]]:
    from sklearn.cluster import AgglomerativeClustering

    now = review.now()
    ids = [image for image in chosen if image in now.items]
    if not 2 <= len(ids) <= 5000:
        raise HTTPException(400, "A group can be split if it shows from 2 to 5,000 images.")
    directions = now.predictor.directions([now.items[image].embedded for image in ids])
    halves = AgglomerativeClustering(2).fit_predict(directions.numpy())
    return sorted(([ids[i] for i in np.flatnonzero(halves == half)] for half in (0, 1)), key=len, reverse=True)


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
    near = [s for s in now.predictor.similar([embedded], count + 1)[0] if s.example.id != image][:count]
    return {
        "name": name_of(review, image),
        "taught_as": example and example.label,
        "class_id": example and example.class_id,
        "confirmed_by": example and example.confirmed_by,
        "time": example.time if example else now.items[image].moment[0] or None,
        "burst": [
            {"id": frame, "name": name_of(review, frame)} for frame in now.bursts.get(now.burst_of(image), [])[:PAGE]
        ],
        "p_novel": p_novel,
        "p_defect": found.p_defect,
        "top": [{"label": label, "probability": p} for label, p in top],
        "similar": [{**taught_image(s.example).model_dump(), "similarity": s.similarity} for s in near],
    }
