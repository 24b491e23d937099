"""The pictures that go with results: an image or its box, and where its defect is."""

from pathlib import Path

from PIL import Image

from pipeline.images.decoding import Box, cut_out, decode, taken_in
from pipeline.inspection.heat import overlay
from pipeline.knowledge.results import Prediction
from pipeline.reports.sorted_folders import free_name, named_with
from pipeline.schema import Intake


def picture_of(path: Path, box: Box | None, intake: Intake | None, at_least: int | None = None) -> Image.Image:
    """Untrimmed, as a heat map covers it."""
    if box:
        return cut_out(decode(path), box)
    return taken_in(path.read_bytes(), Intake(channels=intake.channels)) if intake else decode(path, at_least)


def marked(picture: Image.Image, found: Prediction) -> Image.Image:
    """Unchanged, unless it is defective."""
    if found.heat_map is None or not found.defect_box or not found.defective:
        return picture
    return overlay(picture, found.heat_map, found.defect_box)


def write_overlay(folder: Path, path: Path, box: Box | None, intake: Intake | None, found: Prediction) -> str:
    """The file's name, or "" for a good part, which gets none."""
    if not found.defective:
        return ""
    folder.mkdir(parents=True, exist_ok=True)
    marked(picture_of(path, box, intake), found).save(
        file := free_name(folder, named_with(path, box, ".jpg")), quality=92
    )
    return str(file)
