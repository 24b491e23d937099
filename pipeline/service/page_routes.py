"""The routes from which the review page reads."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from pipeline.console import printable
from pipeline.reports.count_table import count_table
from pipeline.reports.counts import count_records
from pipeline.reports.records import csv_line
from pipeline.service import messages as m
from pipeline.service import tiles, views
from pipeline.service.actions import Actions
from pipeline.service.checks import further
from pipeline.service.export import as_csv
from pipeline.service.pictures import Size, picture
from pipeline.service.results import counts_of
from pipeline.service.review import Review
from pipeline.service.tiles import Json


def _download(name: str, lines: Iterable[str]) -> Response:
    attachment = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response("".join(lines).encode("utf-8-sig"), media_type="text/csv", headers=attachment)


def page_routes(review: Review, actions: Actions) -> APIRouter:
    router = APIRouter(tags=["review page"])

    @router.get("/review")
    def state(asked: Annotated[m.Watching, Query()]) -> Json:
        """Progress, and the cards that are left."""
        undoable = actions.undoable(asked.window)
        steps = {way: changes[0].subject if changes else None for way, changes in undoable.items()}
        return views.progress_view(review, asked) | steps

    @router.get("/review/images")
    def images(card: str, doubtful_first: bool = False) -> list[Json]:
        """All the images of a card or of a taught class (`class-ID`), or those `dropped`, `checked` or `accepted`."""
        return tiles.of_card(review, card, doubtful_first)

    @router.get("/review/draw")
    def draw(count: Annotated[int, Query(ge=1, le=m.MAX_IDS)], by_sample: bool = False) -> list[Json]:
        """So many further images or bursts to check, of the inbox or of each sample."""
        return [{"id": image} for image in further(review.now(), count, by_sample)]

    @router.get("/review/acceptance")
    def acceptance(target: Annotated[float, Query(gt=0, lt=1)] = 0.95) -> Json:
        """The most suggestions that the checks show to have this precision. It changes nothing."""
        return views.acceptance_view(review, target)

    @router.get("/review/counts")
    def counts() -> Json:
        """The inbox's classes by sample."""
        found = counts_of(review)
        return asdict(count_table(found)) | {"notes": list(map(printable, found.notes))}

    @router.get("/review/counts.csv")
    def counts_file() -> Response:
        """As `pcoc count --format csv` prints them."""
        columns, records = count_records(counts_of(review), "csv")
        return _download("counts.csv", map(csv_line, [columns, *(record.values() for record in records)]))

    @router.get("/review/search")
    def search(name: Annotated[str, Query(min_length=1, max_length=1000)]) -> list[Json]:
        """The images with this in their file's or their folder's name. Then any that it describes."""
        return tiles.found_by(review, name)

    @router.get("/review/like/{image}")
    def like(image: m.Id) -> list[Json]:
        """The unconfirmed images that are most like this one."""
        return tiles.most_like(review, image)

    @router.post("/review/split")
    def split(asked: m.Chosen) -> list[list[str]]:
        """The images in two parts, the larger first. It changes nothing."""
        return tiles.in_two(review, asked.ids)

    @router.get("/review/export.csv")
    def export() -> Response:
        return _download("review.csv", as_csv(review))

    @router.get("/images/{image}.jpg")
    def jpeg(image: m.Id, size: Size = "small") -> Response:
        content = picture(review, image, size)
        if not content:
            raise HTTPException(404, "There is no picture of that image.")
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @router.get("/images/{image}")
    def details(image: m.Id, count: Annotated[int, Query(ge=1, le=100)] = 6) -> Json:
        """An image's name, its likeliest classes and its nearest taught examples. A taught one is left out first."""
        return views.image_view(review, image, count)

    return router
