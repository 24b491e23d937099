"""The name and the pictures of an image, whether it is in the inbox or taught."""

from pathlib import Path
from typing import Literal

from pipeline.console import printable
from pipeline.images.copies import THUMBNAIL
from pipeline.images.decoding import UnreadableImage, decode, taken_in, thumbnail
from pipeline.inspection.heat import close_up
from pipeline.inspection.predictor import Inspection
from pipeline.reports.pictures import marked
from pipeline.service.review import Review

Size = Literal["small", "medium", "large"]
LARGE = 1400
_SIDES = {"small": THUMBNAIL, "medium": 480, "large": LARGE}


def name_of(review: Review, image: str) -> str | None:
    """By its file's name alone, since a client need not know the server's folders."""
    if item := review.files.items.get(image):
        return item.name
    held = review.recognizer.knowledge.examples.by_id.get(image)
    return printable(Path(held[0].source or image[:12]).name) if held else None


def _in_the_inbox(review: Review, image: str, side: int) -> bytes | None:
    """A small picture of a defective part shows the defect, and a large one the part with its heat map."""
    predictor = review.recognizer.predictor()
    inbox_image = review.files.items.get(image)
    item = review.files.item(image)
    if not (inbox_image and item) or isinstance(item.content, UnreadableImage):
        return None
    content = item.content
    intake = predictor.knowledge.model.config.intake
    if intake:
        content = taken_in(content, intake.untrimmed)
    if predictor.inspects and review.files.suits(predictor):
        (found,) = predictor.predict([inbox_image.embedded])
        if found.defect_box and found.defective:
            content = marked(decode(content), found) if side == LARGE else close_up(decode(content), found.defect_box)
    return thumbnail(content, side)


def _of_a_suspect(review: Review, image: str, side: int) -> bytes | None:
    """A good part that looks defective shows where."""
    predictor = review.recognizer.predictor()
    held = predictor.knowledge.examples.by_id.get(image)
    if not (held and isinstance(predictor, Inspection)):
        return None
    suspects = [suspect.example for suspect in predictor.suspects if suspect.example.id == image]
    for item in review.recognizer.items(suspects):
        if shown := predictor.marked_suspect(image, item.content):
            return thumbnail(shown, side)
    return None


def picture(review: Review, image: str, size: Size) -> bytes | None:
    side = _SIDES[size]
    if found := _of_a_suspect(review, image, side) or _in_the_inbox(review, image, side):
        return found
    held = review.recognizer.knowledge.examples.by_id.get(image)
    if not held:
        return None
    copy = review.recognizer.copy(held[0]) if side > THUMBNAIL else None
    return thumbnail(copy, side) if copy else review.recognizer.thumbnail(held[0])
