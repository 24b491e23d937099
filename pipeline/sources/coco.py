"""COCO's annotations, and those of COCO Camera Traps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator

from pipeline.errors import PcocError
from pipeline.sources.annotations import Annotation, Four, JsonPart, Remarks
from pipeline.sources.dates import Dates
from pipeline.sources.detectors import USUAL_CONFIDENCE
from pipeline.sources.items import NOTHING, Facts, Region, sequence_burst

PAINTED = 0.25  # If a larger share of the annotations are masks of "crowds", a tool has marked each painted mask so.
_Box = Annotated[Four | None, BeforeValidator(lambda box: box if not isinstance(box, list) or any(box) else None)]
_Text = Annotated[str | None, BeforeValidator(lambda value: value if value == value else None)]  # pandas writes NaN.


class _Image(JsonPart):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None
    location: _Text = None  # This and the next two are from COCO Camera Traps.
    datetime: _Text = None
    seq_id: _Text = None


class _Annotation(JsonPart):
    image_id: str
    category_id: str | None = None
    bbox: _Box = None  # Left, top, width and height, in pixels.
    bbox_relative: _Box = None  # The same in shares of the picture.
    segmentation: Any = None  # The box around its outlines, or a painted mask.
    iscrowd: bool | None = None
    score: float | None = None
    sequence_level_annotation: bool | None = None

    def region(self, size: tuple[float, float] | None) -> Region | None:
        if self.bbox_relative and not self.bbox:
            return Region._make([*self.bbox_relative, True, None])
        box = self.bbox or (self.segmentation if isinstance(self.segmentation, tuple) else None)
        return Region._make([*box, False, size]) if box else None


class _Category(JsonPart):
    id: str
    name: str


class _Coco(JsonPart):
    """The long lists are checked as they are read."""

    images: Iterable[_Image]
    annotations: Iterable[_Annotation] = ()
    categories: list[_Category] = []


def _whole_images(images: Iterable[_Image], dates: Dates, remarks: Remarks) -> dict[str, tuple[Annotation, Any]]:
    """By id, each with the size that its boxes are for."""
    found: dict[str, tuple[Annotation, Any]] = {}
    for image in images:
        if image.id in found:
            raise PcocError(f"{remarks.file} gives two images the same id.")
        burst = sequence_burst(image.location or str(remarks.file), image.seq_id)
        facts = Facts(sample=image.location, burst=burst, **remarks.timed(dates, image.datetime, image.file_name))
        size = (image.width, image.height) if image.width and image.height else None
        found[image.id] = Annotation(image.file_name, facts=facts), size
    return found


def _are_painted(annotations: list[Any]) -> bool:
    records = (one for one in annotations if isinstance(one, dict))
    masks = sum(bool(one.get("iscrowd")) and isinstance(one.get("segmentation"), dict) for one in records)
    return masks > PAINTED * len(annotations)


def coco_annotations(fields: dict[str, Any], least: float | None, remarks: Remarks) -> Iterator[Annotation]:
    """An annotation with no box is of the whole image. A file with no annotations lists whole images."""
    coco = _Coco.model_validate({name: value for name, value in fields.items() if value is not None})
    names = {one.id: one.name for one in coco.categories}
    dates = Dates(lambda: (str(image.get("datetime")) for image in fields["images"] if isinstance(image, dict)))
    images = _whole_images(coco.images, dates, remarks)
    if not fields.get("annotations"):
        remarks.said.append(f"{remarks.file} has no annotations, so its images are taken whole.")
        yield from (whole for whole, _ in images.values())
        return

    least = USUAL_CONFIDENCE if least is None else least
    painted = _are_painted(fields["annotations"])
    by_image = defaultdict[str, list[Annotation]](list)
    for one in coco.annotations:
        if one.image_id not in images or (names and one.category_id is not None and one.category_id not in names):
            raise PcocError(
                f"{remarks.file} has an annotation of image {one.image_id} and category {one.category_id}, "
                "and does not list both."
            )
        whole, size = images[one.image_id]
        region = one.region(size)
        is_mask = isinstance(one.segmentation, dict)
        if one.iscrowd and not (painted and is_mask):
            remarks.left_out["boxes of crowds"] += 1
        elif is_mask and not region:
            remarks.left_out["masks that have no `bbox`"] += 1
        elif one.score is not None and one.score < least:
            remarks.left_out[f"boxes under --min-confidence {least:g}"] += 1
        else:
            facts = whole.facts._replace(inherited=True) if one.sequence_level_annotation else whole.facts
            guessed = one.score if one.score is not None and one.score < 1 else None
            label = names.get(one.category_id or "")
            by_image[one.image_id].append(Annotation(whole.name, label, region, facts, guessed))
    if painted:
        remarks.said.append(f"Many masks in {remarks.file} are marked as crowds, so each is taken for one object.")
    for image, (whole, _) in images.items():
        yield from by_image.pop(image, None) or [whole._replace(facts=whole.facts._replace(detected=NOTHING))]
