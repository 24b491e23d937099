"""The routes that the review page uses."""

from typing import Annotated, Any

from fastapi import APIRouter, File, HTTPException, Query, Response

from pipeline.console import printable
from pipeline.data.images import UnreadableImage
from pipeline.model.embedder import Embedded
from pipeline.recognition import answers
from pipeline.recognition.examples import Example
from pipeline.service import messages as m
from pipeline.service.api import described
from pipeline.service.inbox import LARGE
from pipeline.service.queue import Card
from pipeline.service.review import Review

PAGE, CARDS = 60, 300  # The images of a card, and the cards, that are sent at a time.


def page_routes(review: Review) -> APIRouter:
    router, recognizer, files = APIRouter(tags=["review page"]), review.recognizer, review.files

    def shown(card: Card, doubtful_first: bool) -> dict[str, Any]:
        ids = (card.ids[::-1] if doubtful_first else card.ids)[:PAGE]
        return {"kind": card.kind, "label": card.label, "sure": card.sure, "size": len(card.ids), "ids": ids}

    @router.get("/review")
    def state(doubtful_first: bool = False) -> dict[str, Any]:
        """Progress, and the cards that are left."""
        refreshing, cards, items = review.refreshing, review.cards(), files.items
        confirmed = len(items.keys() & recognizer.knowledge.examples.features_by_id.keys())
        skipped = sum(len(card.ids) for card in cards if card.kind == "skipped")
        return {
            "inbox": files.inbox and printable(files.inbox.name),
            "embedding": {"done": files.done, "total": files.total}
            if not files.scanned or files.done < files.total
            else None,
            "refreshing": refreshing or review.refreshing,
            "problem": review.problem,
            "counts": {"confirmed": confirmed, "skipped": skipped, "left": len(items) - confirmed - skipped},
            "unreadable": [printable(f"{path.name}: {why}") for path, why in files.unreadable.items()][:1000],
            "undo": review.steps[-1].description if review.steps else None,
            "labels": sorted(recognizer.labels, key=str.casefold),
            "cards": [shown(card, doubtful_first) for card in (cards if len(cards) <= CARDS else _some(cards))],
        }

    @router.post("/review/label", status_code=204)
    def label(asked: m.Decision) -> None:
        """Teaches these images of the inbox."""
        review.label(dict.fromkeys(asked.ids), asked.label, asked.dropped)

    @router.post("/review/skip", status_code=204)
    def skip(asked: m.Chosen) -> None:
        review.skip(asked.ids)

    @router.post("/review/undo")
    def undo() -> dict[str, Any]:
        description, ids = review.undo()
        return {"undone": description, "ids": ids}

    @router.post("/review/files")
    def drop(upload: Annotated[m.Upload, File()]) -> list[m.Refused]:
        """Adds files to the review, and answers with those that it cannot read. They are kept beside the recogniser."""
        refused = []
        for file in upload.images:
            try:
                files.keep(file.filename or "", file.file.read())
            except UnreadableImage as error:
                refused.append(m.Refused(path=file.filename or "", error=str(error)))
        review.look_again()
        return refused

    @router.get("/review/export.csv")
    def export() -> Response:
        attachment = {"Content-Disposition": 'attachment; filename="review.csv"'}
        return Response("".join(review.as_csv()).encode("utf-8-sig"), media_type="text/csv", headers=attachment)

    def taught(image: str) -> Example | None:
        examples = recognizer.knowledge.examples
        return next(filter(None, (examples.by_key.get((label, image)) for label in examples.labels)), None)

    @router.get("/images/{image}.jpg")
    def picture(image: m.Id, large: bool = False) -> Response:
        content = (files.picture(image, LARGE) if large else files.thumbnail(image)) if image in files.items else None
        if not content and (example := taught(image)):
            content = recognizer.thumbnail(example)
        if not content:
            raise HTTPException(404, "There is no picture of that image.")
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @router.get("/images/{image}")
    def details(image: m.Id, count: Annotated[int, Query(ge=1, le=100)] = 6) -> dict[str, Any]:
        """An image's name, its likeliest classes and its nearest taught examples."""
        knowledge, item, example = recognizer.knowledge, files.items.get(image), taught(image)
        if item:
            name, embedded = printable(item.paths[0].name), item.embedded
        elif example:
            name, embedded = described(example).name, Embedded(image, example.features)
        else:
            raise HTTPException(404, "There is no such image.")
        found = (not example and review.suggestions.found.get(image)) or answers.predict(knowledge, [embedded])[0][0]
        near = [s for s in answers.similar(knowledge, [embedded], count + 1)[0] if s.example.id != image][:count]
        return {
            "name": name,
            "taught_as": example and example.label,
            "p_novel": found.p_novel,
            "top": [{"label": label, "probability": p} for label, p in found.top(3)],
            "similar": [{**described(s.example).model_dump(), "similarity": s.similarity} for s in near],
        }

    return router


def _some(cards: list[Card]) -> list[Card]:
    """A long tail of small groups must not hide the cards after it."""
    groups = [card for card in cards if card.kind in ("new", "probably")][: CARDS // 2]
    return groups + [card for card in cards if card.kind not in ("new", "probably")][len(groups) - CARDS :]
