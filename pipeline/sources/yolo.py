"""YOLO's labels: a text file for each image, with a line for each object, and the classes' names in one more."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.sources.annotations import Annotation, JsonPart, Remarks, as_entries, parsed_yaml, validating
from pipeline.sources.files import is_image, start_of
from pipeline.sources.items import NOTHING, Entry, Facts, Region, split_of
from pipeline.sources.settings import FindingSettings
from pipeline.sources.tables import lines_of

_LINE = re.compile(rb"\W{0,4}\d+([ \t]+-?[\d.]+(e-?\d+)?){4,}", re.IGNORECASE)
_NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")


class _Dataset(JsonPart):
    names: list[str] | dict[int, str]
    kpt_shape: list[int] | None = None  # Key points follow each box.


def _label_file(image: Path, texts: set[Path]) -> Path | None:
    """Beside its image, or at its place below `labels` where the image is below `images`."""
    beside = image.with_suffix(".txt")
    parts = beside.parts
    places = [n for n, part in enumerate(parts) if part.lower() == "images"][-1:]
    mirrored = [Path(*parts[:n], name, *parts[n + 1 :]) for n in places for name in ("labels", "Labels")]
    return next((file for file in (*mirrored, beside) if file in texts), None)


def label_files(files: Sequence[Path]) -> dict[Path, Path]:
    """By image, if the first few are YOLO's. An empty one says that its image shows nothing."""
    texts = {file for file in files if file.suffix == ".txt"}
    pairs = ((image, _label_file(image, texts)) for image in filter(is_image, files if texts else ()))
    found = {image: text for image, text in pairs if text}
    starts = list(filter(None, (start_of(text).strip() for text in list(found.values())[:100])))
    return found if starts and all(map(_LINE.match, starts)) else {}


def _dataset(root: Path, files: Sequence[Path]) -> tuple[Path, _Dataset]:
    for file in sorted(files, key=lambda file: (len(file.parts), file.suffix.lower() not in (".yaml", ".yml"))):
        if file.name.lower() in _NAME_LISTS:
            return file, _Dataset(names=[line.strip() for line in lines_of(file) if line.strip()])
        if file.suffix.lower() in (".yaml", ".yml") and re.search(rb"(?m)^\W*names\W?\s*:", start_of(file)):
            fields = parsed_yaml(file)
            with validating(file):
                return file, _Dataset.model_validate(fields)
    raise PcocError(f"{root} has YOLO's label files, but no data.yaml or classes.txt with the classes' names. Add one.")


def _objects(image: Path, file: Path, dataset: _Dataset, names: dict[int, str]) -> Iterator[Annotation]:
    """A box is its centre and its size, and may be followed by a model's confidence. More numbers are an outline."""
    for number, line in enumerate(lines_of(file), 1):
        if not line.strip():
            continue
        where = f"{file}, line {number}"
        try:
            kind, *values = map(float, line.split())
        except ValueError:
            raise PcocError(f"{where}: YOLO's lines hold only numbers.") from None
        values = values[:4] if dataset.kpt_shape else values
        if len(values) < 4 or not all(map(math.isfinite, values)):
            raise PcocError(f"{where}: a class and a box take five numbers.")
        if kind not in names:
            raise PcocError(f"{where}: the class {kind:g} has no name.")
        last = values.pop() if len(values) % 2 else None
        guessed = None if line.split()[-1].isdecimal() else last  # A whole number is the id of a track.
        x, y, width, height = values[:4]
        region = Region.around(values) if len(values) > 4 else Region(x - width / 2, y - height / 2, width, height)
        yield Annotation(str(image), names[int(kind)], region._replace(relative=True), guessed=guessed)


def yolo_entries(
    root: Path, files: Sequence[Path], settings: FindingSettings, labelled: bool
) -> tuple[list[Entry], list[Path], list[str]]:
    """With the files that were read for them, and notes."""
    labels = label_files(files)
    listed, dataset = _dataset(root, files)
    names = dataset.names if isinstance(dataset.names, dict) else dict(enumerate(dataset.names))
    found: list[Annotation] = []
    for image in filter(is_image, files):
        objects = list(_objects(image, labels[image], dataset, names)) if image in labels else []
        found += objects or [Annotation(str(image), facts=Facts(detected=NOTHING))]
    remarks = Remarks(root)
    entries = as_entries(found, remarks, settings, labelled, Path)
    entries = [entry._replace(split=split_of(entry.path.with_stem("_"), root)) for entry in entries]
    return entries, [listed, *labels.values()], remarks.notes
