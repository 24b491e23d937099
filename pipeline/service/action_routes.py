"""The routes by which a reviewer changes things."""

from typing import Annotated, Any

from fastapi import APIRouter, File

from pipeline.data.images import UnreadableImage, content_hash
from pipeline.service import messages as m
from pipeline.service.actions import Actions
from pipeline.service.review import Review


def action_routes(review: Review, actions: Actions) -> APIRouter:
    router, files = APIRouter(tags=["review page"]), review.files

    @router.post("/actions/label")
    def label(asked: m.Decision) -> m.Outcome:
        """Teaches images of the inbox, or moves taught ones. If it is stale, the answer is 409 with choices."""
        return m.Outcome(note=actions.label(asked))

    @router.post("/actions/check", status_code=204)
    def check(asked: m.Decision) -> None:
        """Records a label without teaching it. For a taught image, it says that its label is right."""
        actions.check(asked)

    @router.post("/review/skip", status_code=204)
    @router.post("/actions/skip", status_code=204)
    def skip(asked: m.OnImages) -> None:
        actions.skip(asked)

    @router.post("/actions/unskip", status_code=204)
    def unskip(asked: m.OnImages) -> None:
        actions.skip(asked, skipped=False)

    @router.post("/actions/remove", status_code=204)
    def remove(asked: m.OnImages) -> None:
        actions.remove(asked)

    @router.post("/actions/rename", status_code=204)
    def rename(asked: m.ClassRenaming) -> None:
        actions.rename(asked)

    @router.post("/review/undo")
    @router.post("/actions/undo")
    def undo(asked: m.Action | None = None) -> dict[str, Any]:
        """The last action of this window, or of those that named none."""
        return actions.replay(asked.window if asked else "", redo=False)

    @router.post("/actions/redo")
    def redo(asked: m.Action | None = None) -> dict[str, Any]:
        return actions.replay(asked.window if asked else "", redo=True)

    @router.post("/review/label", status_code=204)
    def label_quietly(asked: m.Decision) -> None:
        """As /actions/label, with no answer."""
        actions.label(asked)

    @router.post("/actions/drop")
    def drop(upload: Annotated[m.Upload, File()]) -> list[m.Dropped | m.Refused]:
        """Adds files to the review, unless it has them already. They are kept beside the recogniser."""
        results, held = list[m.Dropped | m.Refused](), {*files.items, *review.recognizer.knowledge.examples.by_id}
        for file in upload.images:
            name, content = file.filename or "", file.file.read()
            try:
                if not (duplicate := (image := str(content_hash(content))) in held):
                    files.keep(name, content)
                results.append(m.Dropped(path=name, id=image, duplicate=duplicate))
                held.add(image)
            except UnreadableImage as error:
                results.append(m.Refused(path=name, error=str(error)))
        files.scan_shelf(files.dropped)
        return results

    @router.post("/review/files")
    def drop_quietly(upload: Annotated[m.Upload, File()]) -> list[m.Refused]:
        """As /actions/drop, and answers only with the files that it cannot read."""
        return [result for result in drop(upload) if isinstance(result, m.Refused)]

    @router.post("/actions/take-back", status_code=204)
    def take_back(asked: m.OnImages) -> None:
        """Deletes dropped files again. Their labels stay."""
        files.take_back(asked.ids)

    return router
