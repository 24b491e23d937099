"""Boxes from a COCO or a MegaDetector file. Each box is one item."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.locations import user_path
from pipeline.sources.files import is_image
from pipeline.sources.finder import Finder, check_found
from pipeline.sources.items import Entry, Facts, Region, Source
from pipeline.sources.names import class_name
from pipeline.sources.settings import FindingSettings
from pipeline.sources.tables import date_in

MAX_BYTES = 2**30
USUAL_CONFIDENCE = 0.2
Four = Annotated[list[float], Field(min_length=4, max_length=4)]
Found = tuple[str, str | None, Region | None, Facts]  # A file's name, a label, its box and what else is told of it.


class _Part(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Detection(_Part):
    category: str
    conf: float
    bbox: Four  # Left, top, width and height, as shares of the picture.
    classifications: list[tuple[str, float]] | None = None


class _Detected(_Part):
    file: str
    detections: list[_Detection] | None = None
    failure: str | None = None
    datetime: str | None = None


class _MegaDetector(_Part):
    images: list[_Detected]
    detection_categories: dict[str, str]
    classification_categories: dict[str, str] = {}
    info: dict[str, Any] = {}


class _Image(_Part):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None
    location: str | None = None  # This and the next are from COCO Camera Traps.
    datetime: str | None = None


class _Annotation(_Part):
    image_id: str
    category_id: str | None = None
    bbox: Four | None = None  # Left, top, width and height, in pixels.
    iscrowd: bool = False
    score: float | None = None


class _Category(_Part):
    id: str
    name: str


class _Coco(_Part):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def _megadetector(found: _MegaDetector, least: float | None, left: Counter[str]) -> tuple[list[Found], list[str]]:
    """A box's label is its likeliest species if the file has any, and otherwise what was detected."""
    advised = (found.info.get("detector_metadata") or {}).get("typical_detection_threshold")
    least = least if least is not None else advised if isinstance(advised, float) else USUAL_CONFIDENCE
    boxes: list[Found] = []
    failed = [image.file for image in found.images if image.failure or image.detections is None]
    for image in found.images:
        for one in image.detections or ():
            if not is_image(Path(image.file)):
                left["of videos"] += 1
            elif one.category not in found.detection_categories:
                left["of no listed category"] += 1
            elif one.conf < least:
                left[f"under --min-confidence {least:g}"] += 1
            else:
                species = (
                    found.classification_categories.get(one.classifications[0][0]) if one.classifications else None
                )
                label = species if found.classification_categories else found.detection_categories[one.category]
                boxes.append(
                    (
                        image.file,
                        label,
                        Region._make([*one.bbox, True, None]),
                        Facts(date=date_in(image.datetime or "")),
                    )
                )
    return boxes, [f"The detector failed on {len(failed):,} images: {some(failed, 3)}."] if failed else []


def _coco(file: Path, found: _Coco, least: float | None, left: Counter[str]) -> list[Found]:
    """An annotation with no box is of the whole image."""
    names = {one.id: one.name for one in found.categories}
    images = {image.id: image for image in found.images}
    if len(images) < len(found.images):
        raise PcocError(f"{file} gives two images the same id.")
    by_image = defaultdict[str, list[Found]](list)
    for one in found.annotations:
        if one.image_id not in images or (names and one.category_id is not None and one.category_id not in names):
            raise PcocError(
                f"{file} has an annotation of image {one.image_id} and category {one.category_id}, "
                "and does not list both."
            )
        image = images[one.image_id]
        size = (image.width, image.height) if image.width and image.height else None
        if one.iscrowd:
            left["of crowds"] += 1
        elif one.score is not None and one.score < (least := USUAL_CONFIDENCE if least is None else least):
            left[f"under --min-confidence {least:g}"] += 1
        else:
            region = Region._make([*one.bbox, False, size]) if one.bbox else None
            facts = Facts(sample=image.location, date=date_in(image.datetime or ""))
            by_image[image.id].append((image.file_name, names.get(one.category_id or ""), region, facts))
    return [box for boxes in by_image.values() for box in boxes]


def _parsed(file: Path) -> _MegaDetector | _Coco:
    if file.stat().st_size > MAX_BYTES:
        raise PcocError(f"{file} is over the limit of 1 GiB for a file of boxes. Split it.")
    try:
        fields = TypeAdapter(Any).validate_json(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
        if not isinstance(fields, dict) or not {"annotations", "detection_categories"} & fields.keys():
            raise PcocError(f"{file} has neither COCO's `annotations` nor MegaDetector's `detection_categories`.")
        return _Coco.model_validate(fields) if "annotations" in fields else _MegaDetector.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise PcocError(
            f"{file} cannot be read: {'.'.join(map(str, first['loc'])) or 'as UTF-8 text'}: {first['msg']}."
        ) from None


def box_source(file: Path, settings: FindingSettings, labelled: bool) -> Source:
    """The boxes of one image follow each other. Their categories count only if labels are asked for."""
    found = _parsed(file)
    left = Counter[str]()
    if isinstance(found, _Coco):
        boxes = _coco(file, found, settings.min_confidence, left)
        notes: list[str] = []
    else:
        boxes, notes = _megadetector(found, settings.min_confidence, left)
    top = user_path(settings.images).absolute() if settings.images else file.parent
    # COCO's own layout has annotations/instances_val2017.json beside val2017/.
    usual = [top, top / "images", *(top.parent / middle / file.stem.rpartition("_")[2] for middle in ("", "images"))]
    find = Finder(file, [*usual, top.parent / "images"], [name for name, *_ in boxes], bool(settings.images))
    paths = {name: find(name) for name in {name for name, *_ in boxes}}
    entries = [
        Entry(paths[name], class_name(label) if label and labelled else None, None, None, facts, region)
        for name, label, region, facts in boxes
    ]
    check_found(file, list(paths.values()))
    notes += [f"Left out {count:,} boxes {reason}." for reason, count in left.items()]
    if empty := len(found.images) - len(paths):
        notes.append(f"{empty:,} of the {len(found.images):,} images in {file.name} have no box that is used.")
    kept = [entry for entry in dict.fromkeys(entries) if not settings.excludes(entry.path, top)]
    return Source.of_files(file, [file], kept, notes)
