"""The pictures that go with results: an image or its box, and where its defect is."""

from pathlib import Path

from PIL import Image

from pipeline.console import warn
from pipeline.images.decoding import Box, UnreadableImage, cut_out, decode, taken_in
from pipeline.inspection.heat import overlay
from pipeline.inspection.predictor import Inspection
from pipeline.knowledge.results import Prediction
from pipeline.recognizer.api import Recognizer
from pipeline.reports.file_names import free_name, named_with
from pipeline.reports.rows import ResultRow
from pipeline.schema import Intake
from pipeline.sources.items import read_picture


def picture_of(
    path: Path, frame: int | None, box: Box | None, intake: Intake | None, at_least: int | None = None
) -> Image.Image:
    """Untrimmed, as a heat map covers it."""
    file = read_picture(path, frame)
    if isinstance(file, UnreadableImage):
        raise file
    if box:
        return cut_out(decode(file, levels=intake.levels if intake else None), box)
    return taken_in(file, intake.untrimmed) if intake else decode(file, at_least)


def marked(picture: Image.Image, found: Prediction) -> Image.Image:
    """Unchanged, unless it is defective."""
    if found.heat_map is None or not found.defect_box or not found.defective:
        return picture
    return overlay(picture, found.heat_map, found.defect_box)


def _save(picture: Image.Image, folder: Path, source: str, frame: int | None, box: Box | None) -> Path:
    """Under a free name that tells which image it is of."""
    folder.mkdir(parents=True, exist_ok=True)
    file = free_name(folder, named_with(Path(source).name, frame, box, ".jpg"))
    picture.save(file, quality=92)
    return file


def write_overlay(folder: Path, row: ResultRow, intake: Intake | None, found: Prediction) -> str:
    """The file's name, or "" for a good part, which gets none."""
    if not found.defective:
        return ""
    picture = picture_of(Path(row.path), row.facts.frame, row.box, intake)
    return str(_save(marked(picture, found), folder, row.path, row.facts.frame, row.box))


def write_suspects(folder: Path, recognizer: Recognizer, inspection: Inspection) -> None:
    """A picture of each good part that looks defective."""
    examples = [suspect.example for suspect in inspection.suspects]
    for example, item in zip(examples, recognizer.items(examples), strict=True):
        if picture := inspection.marked_suspect(example.id, item.content):
            file = _save(picture, folder, example.name, example.frame, example.box)
            warn(f"Wrote {file}")
