"""The lists of images that the review page asks for."""

import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

import numpy as np
from fastapi import HTTPException

from pipeline.errors import PcocError
from pipeline.model.text import text_start
from pipeline.service.cards import PAGE
from pipeline.service.checks import waiting
from pipeline.service.pictures import name_of
from pipeline.service.review import Review
from pipeline.service.words import described
from pipeline.sources.names import class_name

Json = dict[str, Any]


def named(review: Review, ids: Iterable[str]) -> list[Json]:
    """Each with its file's name, and what is said of it."""
    now = review.now()
    tiles = []
    for image in ids:
        tile: Json = {"id": image, "name": name_of(review, image), "suggested": now.suggested(image)}
        if held := now.knowledge.examples.by_id.get(image):
            tile |= {"label": held[-1].label, "class_id": held[-1].class_id}
        tiles.append(tile)
    return tiles


def _checked(review: Review) -> list[Json]:
    """With no suggestion, which would sway a correction."""
    now = review.now()
    tiles = []
    for image in now.checked:
        check = now.knowledge.marks[image].all("checked")[-1]
        answer = now.knowledge.marked_as(image, "checked")
        tiles.append(
            {"id": image, "name": name_of(review, image), "answer": answer, "by": check.by, "class_id": check.class_id}
        )
    return tiles


def of_card(review: Review, card: str, doubtful_first: bool) -> list[Json]:
    now = review.now()
    if card.startswith("class-"):
        name = now.knowledge.classes.names.get(card.removeprefix("class-"))
        return named(review, [example.id for example in now.knowledge.examples if example.label == name][::-1])
    if card == "dropped":
        return named(review, filter(review.files.is_dropped, now.items))
    if card == "checked":
        return _checked(review)
    if card == "accepted":
        return named(review, sorted(now.accepted.keys() - now.checked, key=lambda image: (now.accepted[image], image)))
    if card == "check":
        return [{"id": image} for image in waiting(now, review.a_sample)]
    ids = next((one.ids for one in now.cards if one.key == card), [])
    return [{"id": image} for image in (ids[::-1] if doubtful_first else ids)]


def found_by(review: Review, text: str) -> list[Json]:
    now = review.now()
    wanted = class_name(text).strip().casefold()
    places = {image: list(map(review.files.place, item.entries)) for image, item in now.items.items()}
    for example in now.knowledge.examples:
        places.setdefault(example.id, ["/".join(PurePath(example.source or example.id[:12]).parts[-2:])])
    found = [image for image, own in places.items() if any(wanted in class_name(one).casefold() for one in own)]
    if text_start(now.knowledge.model) is None or (found and re.search(r"[\d._/]", wanted)):  # It is a file's name.
        return named(review, found)
    features = {example.id: example.features for example in now.knowledge.examples}
    if review.files.suits(now.predictor):
        features |= {image: item.embedded.features for image, item in now.items.items()}
    try:
        found += described(review.recognizer, wanted, features)[:PAGE]
    except PcocError:  # The text tower cannot be had.
        if not found:
            raise
    return named(review, dict.fromkeys(found))


def most_like(review: Review, image: str) -> list[Json]:
    now = review.now()
    held = now.knowledge.examples.by_id.get(image)
    if not (held or image in now.items):
        raise HTTPException(404, "That image has gone from the inbox.")
    features = (held[0] if held else now.items[image].embedded).features[None]
    return named(review, review.suggestions.nearest(now.items, features, set(now.open), PAGE) if now.open else [])


def in_two(review: Review, chosen: list[str]) -> list[list[str]]:
    from sklearn.cluster import KMeans

    now = review.now()
    ids = [image for image in chosen if image in now.items]
    directions = now.predictor.directions([now.items[image].embedded for image in ids]).numpy() if ids else ()
    if len(np.unique(directions, axis=0)) < 2:
        raise HTTPException(400, "These images are all alike, so they cannot be split.")
    halves = KMeans(2, n_init=10, random_state=0).fit_predict(directions)
    return sorted(([ids[i] for i in np.flatnonzero(halves == half)] for half in (0, 1)), key=len, reverse=True)
