"""The routes by which a reviewer changes things."""

from typing import Annotated, Any

from fastapi import APIRouter, File

from pipeline.images.decoding import UnreadableImage, content_hash
from pipeline.images.positions import without_position
from pipeline.service import messages as m
from pipeline.service.actions import Actions
from pipeline.service.review import Review


def action_routes(review: Review, actions: Actions) -> APIRouter:
    router = APIRouter(tags=["review page"])
    files = review.files

    @router.post("/review/label")
    @router.post("/actions/label")
    def label(asked: m.Decision) -> m.Outcome:
        """Teaches images of the inbox, or moves taught ones. If it is stale, the answer is 409 with choices."""
        return m.Outcome(note=actions.label(asked))

    @router.post("/actions/check", status_code=204)
    def check(asked: m.Decision) -> None:
        """Records a label without teaching it. For a taught image, it says that its label is right."""
        actions.check(asked)

    @router.post("/actions/accept", status_code=204)
    def accept(asked: m.AcceptedSet) -> None:
        """Accepts the suggestions that GET /review/acceptance described. They are not taught."""
        actions.accept(asked)

    @router.post("/actions/skip", status_code=204)
    def skip(asked: m.ImagesAction) -> None:
        actions.skip(asked)

    @router.post("/actions/unskip", status_code=204)
    def unskip(asked: m.ImagesAction) -> None:
        """Puts skipped or accepted images back on the cards."""
        actions.bring_back(asked)

    @router.post("/actions/remove", status_code=204)
    def remove(asked: m.ImagesAction) -> None:
        actions.remove(asked)

    @router.post("/actions/rename", status_code=204)
    def rename(asked: m.ClassRenaming) -> None:
        actions.rename(asked)

    @router.post("/actions/names")
    def names(asked: m.NameLines) -> m.Outcome:
        """Makes classes from their names. No image is confirmed by it."""
        return m.Outcome(note=actions.teach_names(asked))

    @router.post("/actions/undo")
    def undo(asked: m.Undoing | None = None) -> dict[str, Any]:
        """The last change of this window, or of the requests that named none."""
        return actions.revert(asked or m.Undoing(), "undo")

    @router.post("/actions/redo")
    def redo(asked: m.Undoing | None = None) -> dict[str, Any]:
        return actions.revert(asked or m.Undoing(), "redo")

    @router.post("/actions/drop")
    def drop(upload: Annotated[m.Upload, File()]) -> list[m.Dropped | m.Refused]:
        """Adds files to the review, unless it has them already. They are kept beside the recogniser."""
        results: list[m.Dropped | m.Refused] = []
        held = {*files.items, *review.recognizer.knowledge.examples.by_id}
        for file in upload.images:
            name = file.filename or ""
            content = file.file.read()
            try:
                if content_hash(content) not in held:
                    content = without_position(content)
                image = str(content_hash(content))
                if image not in held:
                    files.keep(name, content)
                results.append(m.Dropped(path=name, id=image, duplicate=image in held))
                held.add(image)
            except UnreadableImage as error:
                results.append(m.Refused(path=name, error=str(error)))
        files.scan_source(files.dropped)
        actions.dropped_again([one.id for one in results if isinstance(one, m.Dropped)])
        return results

    @router.post("/actions/take-back", status_code=204)
    def take_back(asked: m.ImagesAction) -> None:
        """Removes dropped files again. Their labels stay."""
        actions.take_back(asked)

    return router
