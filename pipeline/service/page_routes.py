"""The routes from which the review page reads."""

from collections import Counter
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Response

from pipeline.console import printable
from pipeline.recognition import answers, defects
from pipeline.recognition.knowledge import Knowledge
from pipeline.recognition.results import Prediction
from pipeline.service import messages as m
from pipeline.service.actions import Actions
from pipeline.service.api import described
from pipeline.service.checks import accuracy
from pipeline.service.export import as_csv
from pipeline.service.pictures import name_of, picture
from pipeline.service.queue import PAGE, Card
from pipeline.service.review import Review, Snapshot

CARDS, FOUND = 300, 240  # The cards, and the results of a search, that are sent.


def _shown(card: Card, doubtful_first: bool) -> dict[str, Any]:
    ids = card.ids[::-1][:PAGE] if doubtful_first else card.ids[: card.shown]
    return {name: getattr(card, name) for name in ("key", "kind", "label", "sure", "number")} | {
        "size": len(card.ids),
        "ids": ids,
    }


def _some(cards: list[Card]) -> list[Card]:
    """A long tail of small groups must not hide the cards after it."""
    hidden = {card.key for card in [card for card in cards if card.number][CARDS // 2 :]}
    kept = [card for card in cards if card.key not in hidden]
    return kept if len(kept) <= CARDS else kept[: CARDS - 2] + kept[-2:]


def _left_out(knowledge: Knowledge, image: str) -> Prediction:
    """A classifier that was taught an image would favour its label, right or wrong."""
    if knowledge.inspector:
        knowledge = defects.types(knowledge)
    if not (held := knowledge.examples.by_id.get(image)):
        return Prediction(None, 0, {})
    others = replace(knowledge, examples=knowledge.examples.remove({example.key for example in held}))
    return answers.predict(others, [held[0].embedded])[0][0]


def page_routes(review: Review, actions: Actions) -> APIRouter:
    router, files = APIRouter(tags=["review page"]), review.files

    def check_card(now: Snapshot) -> tuple[Card, list[str]]:
        drawn, settled = review.checks.drawn(now.knowledge), now.knowledge.settled_checks()
        return Card("check", "check", None, 0, [image for image in drawn if image not in settled]), drawn

    def tiles(ids: list[str]) -> list[dict[str, Any]]:
        now = review.now()
        held = {
            image: now.knowledge.examples.by_id[image][-1] for image in ids if image in now.knowledge.examples.by_id
        }
        return [
            {
                "id": image,
                "name": name_of(review, image),
                "suggested": now.suggested(image),
                "dropped": files.is_dropped(image),
            }
            | ({"label": held[image].label, "class_id": held[image].class_id} if image in held else {})
            for image in ids
        ]

    @router.get("/review")
    def state(doubtful_first: bool = False, window: m.Window = "") -> dict[str, Any]:
        """Progress, and the cards that are left."""
        refreshing, embedding, revision = review.is_due("quick"), files.embedding, review.revision
        now, history = review.now(), actions.history(window)
        knowledge, (check, drawn) = now.knowledge, check_card(now)
        skipped = sum(len(card.ids) for card in now.cards if card.kind == "skipped")
        labels, sizes = sorted(knowledge.labels, key=str.casefold), Counter(e.label for e in knowledge.examples)
        return {
            "inbox": files.inbox and printable(files.inbox.source.name),
            "revision": revision,
            "embedding": embedding,
            "refreshing": refreshing or review.is_due("quick") or (not now.cards and bool(now.open)),
            "problem": review.problem,
            "shift": review.shift and printable(review.shift),
            "counts": {
                "confirmed": len(now.items) - len(now.open),
                "skipped": skipped,
                "left": len(now.open) - skipped,
            },
            "unreadable": [printable(f"{entry.path.name}: {why}") for entry, why in files.unreadable.items()][:1000],
            **{name: steps[-1].description if steps else None for name, steps in vars(history).items()},
            "labels": labels,
            "classes": [{"id": knowledge.classes.ids[name], "label": name, "images": sizes[name]} for name in labels],
            "cards": [_shown(card, doubtful_first) for card in _some(now.cards)],
            "check": _shown(check, False),
            "accuracy": accuracy(knowledge, drawn, {image: now.suggested(image) for image in drawn}),
            "dropped": len(files.dropped.read),
        }

    @router.get("/review/images")
    def images(card: str, doubtful_first: bool = False) -> list[dict[str, Any]]:
        """All the images of a card, of a taught class (`class-ID`), or that were dropped on the page (`dropped`)."""
        now, name = review.now(), review.recognizer.knowledge.classes.names.get(card.removeprefix("class-"))
        if card.startswith("class-"):
            return tiles([example.id for example in now.knowledge.examples if example.label == name][::-1])
        if card == "dropped":
            return tiles([image for image in now.items if files.is_dropped(image)])
        ids = next((one.ids for one in (*now.cards, check_card(now)[0]) if one.key == card), [])
        return [{"id": image} for image in (ids[::-1] if doubtful_first else ids)]

    @router.get("/review/search")
    def search(name: Annotated[str, Query(min_length=1, max_length=1000)]) -> list[dict[str, Any]]:
        """The images, confirmed or not, with this in their file's name."""
        now, wanted = review.now(), name.strip().casefold()
        names = {image: [entry.path.name for entry in item.entries] for image, item in now.items.items()}
        names |= {e.id: [described(e).name] for e in now.knowledge.examples if e.id not in names}
        return tiles([image for image, own in names.items() if any(wanted in one.casefold() for one in own)][:FOUND])

    @router.get("/review/like/{image}")
    def like(image: m.Id) -> list[dict[str, Any]]:
        """The unconfirmed images that are most like this one."""
        now, held = review.now(), review.recognizer.knowledge.examples.by_id.get(image)
        if not (held or image in now.items):
            raise HTTPException(404, "That image has gone from the inbox.")
        features = (held[0] if held else now.items[image].embedded).features[None]
        return tiles(review.suggestions.nearest(now.items, features, set(now.open), PAGE) if now.open else [])

    @router.post("/review/split")
    def split(asked: m.Chosen) -> list[list[str]]:
        """The images in two parts, the larger first. It changes nothing."""
        from sklearn.cluster import AgglomerativeClustering

        now = review.now()
        if not 2 <= len(ids := [image for image in asked.ids if image in now.items]) <= 5000:
            raise HTTPException(400, "A group can be split if it shows from 2 to 5,000 images.")
        knowledge, embedded = now.knowledge, [now.items[image].embedded for image in ids]
        if knowledge.inspector:
            knowledge, embedded = (parts := defects.Parts.of(knowledge, embedded)).types, parts.vectors
        z = knowledge.project(embedded)
        halves = AgglomerativeClustering(2).fit_predict(
            (knowledge.classifier.directions(z) if knowledge.labels else z).numpy()
        )
        return sorted(([ids[i] for i in np.flatnonzero(halves == half)] for half in (0, 1)), key=len, reverse=True)

    @router.get("/review/export.csv")
    def export() -> Response:
        attachment = {"Content-Disposition": 'attachment; filename="review.csv"'}
        return Response("".join(as_csv(review)).encode("utf-8-sig"), media_type="text/csv", headers=attachment)

    @router.get("/images/{image}.jpg")
    def jpeg(image: m.Id, large: bool = False) -> Response:
        if not (content := picture(review, image, large)):
            raise HTTPException(404, "There is no picture of that image.")
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @router.get("/images/{image}")
    def details(image: m.Id, count: Annotated[int, Query(ge=1, le=100)] = 6) -> dict[str, Any]:
        """An image's name, its likeliest classes and its nearest taught examples. A taught one is left out first."""
        now = review.now()
        knowledge, item, held = now.knowledge, now.items.get(image), now.knowledge.examples.by_id.get(image)
        if not (embedded := held[0].embedded if held else item.embedded if item and files.suits(knowledge) else None):
            raise HTTPException(404, "There is no such image.")
        found = _left_out(knowledge, image) if held else answers.predict(knowledge, [embedded])[0][0]
        top, p_novel = found.top(3), found.p_novel
        if not held and (together := now.found.get(image)):
            top, p_novel = [(knowledge.classes.names.get(k, ""), p) for k, p in together.choices[:3]], together.p_novel
        near = [s for s in answers.similar(knowledge, [embedded], count + 1)[0] if s.example.id != image][:count]
        return {
            "name": name_of(review, image),
            "taught_as": held and held[-1].label,
            "class_id": held and held[-1].class_id,
            "confirmed_by": held and held[-1].confirmed_by,
            "p_novel": p_novel,
            "p_defect": found.p_defect,
            "top": [{"label": label, "probability": p} for label, p in top],
            "similar": [{**described(s.example).model_dump(), "similarity": s.similarity} for s in near],
        }

    return router
