"""The routes from which the review page reads."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from pipeline.service import messages as m
from pipeline.service import views
from pipeline.service.actions import Actions
from pipeline.service.export import as_csv
from pipeline.service.pictures import picture
from pipeline.service.review import Review
from pipeline.service.views import Json


def page_routes(review: Review, actions: Actions) -> APIRouter:
    router = APIRouter(tags=["review page"])

    @router.get("/review")
    def state(doubtful_first: bool = False, window: m.Window = "") -> Json:
        """Progress, and the cards that are left."""
        steps = {way: changes[0].subject if changes else None for way, changes in actions.undoable(window).items()}
        return views.progress_view(review, doubtful_first) | steps

    @router.get("/review/images")
    def images(card: str, doubtful_first: bool = False) -> list[Json]:
        """All the images of a card, of a taught class (`class-ID`), or that were dropped on the page (`dropped`)."""
        return views.card_view(review, card, doubtful_first)

    @router.get("/review/search")
    def search(name: Annotated[str, Query(min_length=1, max_length=1000)]) -> list[Json]:
        """The images, confirmed or not, with this in their file's name. Then any that it describes."""
        return views.search_view(review, name)

    @router.get("/review/like/{image}")
    def like(image: m.Id) -> list[Json]:
        """The unconfirmed images that are most like this one."""
        return views.alike_view(review, image)

    @router.post("/review/split")
    def split(asked: m.Chosen) -> list[list[str]]:
        """The images in two parts, the larger first. It changes nothing."""
        return views.split_view(review, asked.ids)

    @router.get("/review/export.csv")
    def export() -> Response:
        attachment = {"Content-Disposition": 'attachment; filename="review.csv"'}
        return Response("".join(as_csv(review)).encode("utf-8-sig"), media_type="text/csv", headers=attachment)

    @router.get("/images/{image}.jpg")
    def jpeg(image: m.Id, large: bool = False) -> Response:
        content = picture(review, image, large)
        if not content:
            raise HTTPException(404, "There is no picture of that image.")
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @router.get("/images/{image}")
    def details(image: m.Id, count: Annotated[int, Query(ge=1, le=100)] = 6) -> Json:
        """An image's name, its likeliest classes and its nearest taught examples. A taught one is left out first."""
        return views.image_view(review, image, count)

    return router
