"""The results of MegaDetector and of SpeciesNet. Their labels are guesses."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import AliasChoices, Field

from pipeline.console import some
from pipeline.images.clips import MOST_FRAMES, is_video
from pipeline.sources.annotations import Annotation, Four, JsonPart, Remarks
from pipeline.sources.dates import Dates
from pipeline.sources.items import NOTHING, Facts, Region, sequence_burst

USUAL_CONFIDENCE = 0.2
EARLIER_CONFIDENCE = 0.8  # Of MegaDetector up to version 4, whose scores are higher.
_CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}
_WHOLE_IMAGE = "0"  # SpeciesNet's category for a box that only holds its verdict on the whole frame.
_NO_SPECIES = ("no cv result", "unknown")


class _Verdict(JsonPart):
    name: str = Field(alias="class")
    score: float


class _Detection(JsonPart):
    category: str
    conf: float
    bbox: Four  # Left, top, width and height, as shares of the picture.
    frame_number: int | None = Field(default=None, ge=0, le=10**8)
    classifications: list[tuple[str, float]] | None = None
    processed_classification: _Verdict | None = None


class _Detected(JsonPart):
    file: str = Field(validation_alias=AliasChoices("file", "filepath"))
    detections: list[_Detection] | None = None
    failure: str | None = None
    failures: list[str] | None = None
    datetime: str | None = None
    location: str | None = None
    seq_id: str | None = None
    prediction: str | None = None  # SpeciesNet's, for the whole frame.
    prediction_score: float | None = None


class _Results(JsonPart):
    images: Iterable[_Detected] = Field(validation_alias=AliasChoices("images", "predictions"))
    detection_categories: dict[str, str] = _CATEGORIES
    classification_categories: dict[str, str] = {}
    info: dict[str, Any] | None = None

    @property
    def advised(self) -> float:
        """The least confidence of a box."""
        info = self.info or {}
        about = info.get("detector_metadata")
        advised = about.get("typical_detection_threshold") if isinstance(about, dict) else None
        if isinstance(advised, float):
            return advised
        earlier = re.search(r"(md|megadetector)[_ -]?v[234](?!\d)|^v[234](?!\d)", str(info.get("detector")), re.I)
        return EARLIER_CONFIDENCE if earlier else USUAL_CONFIDENCE

    def guess(self, image: _Detected, box: _Detection) -> tuple[str | None, float]:
        """A box's likeliest species if the file has any, and otherwise what was detected."""
        if self.classification_categories:
            name, score = max(box.classifications or [("", 0.0)], key=lambda pair: pair[1])
            return _species(self.classification_categories.get(name, "")), score
        of_frame = (one.processed_classification for one in image.detections or () if one.category == _WHOLE_IMAGE)
        if verdict := box.processed_classification or next(of_frame, None):
            return _species(verdict.name), verdict.score
        if image.prediction:
            return _species(image.prediction), image.prediction_score or 0
        return self.detection_categories[box.category], box.conf


def _species(name: str) -> str | None:
    """SpeciesNet gives a lineage that ends in the common name."""
    common = name.rpartition(";")[2]
    return None if common.lower() in _NO_SPECIES else common or None


def _boxes(results: _Results, image: _Detected, least: float, remarks: Remarks) -> list[_Detection]:
    kept = []
    for one in image.detections or ():
        if one.category not in results.detection_categories:
            if one.category != _WHOLE_IMAGE:
                remarks.left_out["boxes of no listed category"] += 1
        elif one.conf < least:
            remarks.left_out[f"boxes under --min-confidence {least:g}"] += 1
        else:
            kept.append(one)
    frames = sorted({one.frame_number or 0 for one in kept})
    if len(frames) > MOST_FRAMES:
        taken = {frames[round(place)] for place in np.linspace(0, len(frames) - 1, MOST_FRAMES)}
        kept = [one for one in kept if (one.frame_number or 0) in taken]
    return sorted(kept, key=lambda one: one.frame_number or 0)


def detections(fields: dict[str, Any], least: float | None, remarks: Remarks) -> Iterator[Annotation]:
    """An image with no box that is used is listed too, as one in which nothing was detected."""
    results = _Results.model_validate(fields)
    least = results.advised if least is None else least
    listed = fields.get("images") or ()
    dates = Dates(lambda: (str(image.get("datetime")) for image in listed if isinstance(image, dict)))
    failed = []
    for image in results.images:
        burst = sequence_burst(image.location or image.file.replace("\\", "/").rpartition("/")[0], image.seq_id)
        facts = Facts(sample=image.location, burst=burst, **remarks.timed(dates, image.datetime, image.file))
        boxes = _boxes(results, image, least, remarks)
        if image.failure or "DETECTOR" in (image.failures or ()) or (image.detections is None and not image.prediction):
            failed.append(image.file)
            yield Annotation(image.file, facts=facts, problem="the detector failed on it")
        elif image.detections is None:
            yield Annotation(image.file, _species(image.prediction or ""), None, facts, image.prediction_score or 0)
        elif not boxes:
            yield Annotation(image.file, facts=facts._replace(detected=NOTHING))
        for box in boxes:
            label, score = results.guess(image, box)
            category = results.detection_categories[box.category]
            clip = is_video(Path(image.file))
            # Some files do not say which frame of a clip a box is in. Whole frames then stand for it.
            region = None if clip and box.frame_number is None else Region._make([*box.bbox, True, None])
            own = facts._replace(detected=category, frame=box.frame_number if clip else None)
            yield Annotation(image.file, label, region, own, score)
    if failed:
        remarks.said.append(f"The detector failed on {len(failed):,} images: {some(failed, 3)}.")
