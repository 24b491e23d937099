"""The name and the pictures of an image, whether it is in the inbox or taught."""

from pathlib import Path

from pipeline.console import printable
from pipeline.data.images import Cut, UnreadableImage, decode, taken_in, thumbnail
from pipeline.inspection.heat import close_up
from pipeline.recognition import answers, files
from pipeline.recognition.export.pictures import marked
from pipeline.recognition.looking import Looked
from pipeline.recognition.reading import THUMBNAIL
from pipeline.schema import Intake
from pipeline.service.review import Review

LARGE = 1400


def name_of(review: Review, image: str) -> str | None:
    """By its file's name alone, since a client need not know the server's folders."""
    if item := review.files.items.get(image):
        return item.name
    held = review.recognizer.knowledge.examples.by_id.get(image)
    return printable(Path(held[0].source or image[:12]).name) if held else None


def _in_the_inbox(review: Review, image: str, side: int) -> bytes | None:
    """A small picture of a defective part shows the defect, and a large one the part with its heat map."""
    item, listed, knowledge = review.files.items.get(image), review.files.listed(image), review.recognizer.knowledge
    if not (item and listed) or isinstance(content := listed.content, UnreadableImage):
        return None
    if (intake := knowledge.model.config.intake) and not isinstance(content, Cut):
        content = taken_in(content, Intake(channels=intake.channels))
    if knowledge.inspector and isinstance(item.embedded, Looked):
        found = answers.predict(knowledge, [item.embedded])[0][0]
        if found.defect_box and found.defective:
            content = marked(decode(content), found) if side == LARGE else close_up(decode(content), found.defect_box)
    return thumbnail(content, side)


def picture(review: Review, image: str, large: bool) -> bytes | None:
    if found := _in_the_inbox(review, image, LARGE if large else THUMBNAIL):
        return found
    if not (held := review.recognizer.knowledge.examples.by_id.get(image)):
        return None
    with files.pictures(review.recognizer.folder) as kept:
        copy, small = kept("copy", held[0]) if large else None, kept("thumbnail", held[0])
    return thumbnail(copy, LARGE) if copy else small
