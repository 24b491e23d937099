"""What the readers of other tools' label files share. They say what is in a file, and this makes entries of it."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.sources.dates import DAY, Dates
from pipeline.sources.finder import Finder, check_found
from pipeline.sources.items import A_GUESS, Entry, Facts, Region
from pipeline.sources.names import class_name
from pipeline.sources.settings import FindingSettings
from pipeline.sources.tables import lines_of

MAX_BYTES = 2**29
Four = Annotated[list[float], Field(min_length=4, max_length=4)]
_UNUSED = ("keypoints", "raw_classifications", "exif_metadata", "counts")  # They can be most of a file.


class JsonPart(BaseModel):
    """A part of another tool's JSON."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)


class Annotation(NamedTuple):
    """A file, or a box in one, as a label file has it."""

    name: str
    label: str | None = None
    region: Region | None = None
    facts: Facts = Facts()
    guessed: float | None = None  # The probability of the label, if a model gave it.
    problem: str | None = None  # Why it cannot be judged.


@dataclass
class Remarks:
    """What a reader has to say of a file."""

    file: Path
    left_out: Counter[str] = field(default_factory=Counter)  # By what they are.
    said: list[str] = field(default_factory=list)
    _unread_dates: list[str] = field(default_factory=list)

    def timed(self, dates: Dates, text: str | None, name: str) -> dict[str, Any]:
        """The facts that a date or a time gives."""
        try:
            found = dates.read(text or "", f"{self.file}, {name}")
        except PcocError as error:
            self._unread_dates.append(str(error))
            return {}
        return {"date": found[:DAY], "time": found if len(found) > DAY else None} if found else {}

    @property
    def notes(self) -> list[str]:
        notes = [f"Left out {count:,} {what}." for what, count in self.left_out.items()]
        if self._unread_dates:
            notes.append(f"{len(self._unread_dates):,} dates were not read, such as in {self._unread_dates[0]}")
        return self.said + notes


def _slim(fields: dict[str, Any]) -> dict[str, Any]:
    """It runs on each object as that is parsed, so that outlines never fill the memory."""
    for name in _UNUSED:
        fields.pop(name, None)
    outlines = fields.get("segmentation")
    if isinstance(outlines, list):
        points = [value for part in outlines for value in (part if isinstance(part, list) else [part])]
        numbers = len(points) >= 4 and all(isinstance(value, int | float) for value in points)
        fields["segmentation"] = Region.around(points)[:4] if numbers else None
    return fields


def parsed_json(content: bytes, where: object) -> Any:
    try:
        return json.loads(content, object_hook=_slim)
    except (ValueError, RecursionError) as error:
        raise PcocError(f"{where} cannot be read as JSON: {error}.") from None


def parsed_yaml(file: Path) -> Any:
    """All values are text, so that a class `no` stays a word and +01:00 is not taken for a number."""
    try:
        return yaml.load("".join(lines_of(file)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise PcocError(f"{file} cannot be read as YAML: {error}") from None


def label_file(file: Path) -> bytes:
    if file.stat().st_size > MAX_BYTES:
        raise PcocError(f"{file} is over the limit of 512 MiB for a file of labels or boxes. Split it.")
    return file.read_bytes()


@contextmanager
def validating(where: object) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        entry = "entry " if place[:1].isdigit() else ""
        raise PcocError(f"{where} cannot be read: {entry}{place}: {first['msg']}.") from None


def finder_for(file: Path, settings: FindingSettings, names: Sequence[str]) -> Finder:
    top = settings.images_folder(file.parent)
    # COCO's own layout has annotations/instances_val2017.json beside val2017/.
    usual = [top, top / "images", *(top.parent / middle / file.stem.rpartition("_")[2] for middle in ("", "images"))]
    return Finder(file, [*usual, top.parent / "images", top.parent], names, bool(settings.images))


def _taught_labels(found: list[Annotation], least: float | None, remarks: Remarks) -> list[str | None]:
    """A model's guess is taught only if that was asked for. A whole frame with two species shows neither alone."""
    labels = [
        one.label if one.guessed is None or (least is not None and one.guessed >= least) else None for one in found
    ]
    guesses = sum(bool(one.label) and not label for one, label in zip(found, labels, strict=True))
    if guesses and least is None:
        remarks.said.append(
            f"{guesses:,} labels in {remarks.file} are a model's guesses, and are not used. "
            "--guesses 0.9 takes those that are at least so sure."
        )
    elif guesses:
        remarks.left_out[f"guesses under --guesses {least:g}"] = guesses
    of_whole = defaultdict[str, set[str]](set)
    for one, label in zip(found, labels, strict=True):
        if label and not one.region:
            of_whole[one.name].add(label)
    if mixed := {name: None for name, own in of_whole.items() if len(own) > 1}:
        remarks.said.append(f"Left out {len(mixed):,} images with several labels and no boxes: {some(list(mixed), 3)}.")
    return [label if one.region or one.name not in mixed else None for one, label in zip(found, labels, strict=True)]


def as_entries(
    annotations: Iterable[Annotation],
    remarks: Remarks,
    settings: FindingSettings,
    labelled: bool,
    find: Callable[[str], Path] | None = None,
) -> list[Entry]:
    """Unless they are `labelled`, an entry has a label only if its facts say that a person confirmed it."""
    found = list(annotations)
    if labelled:
        labels = _taught_labels(found, getattr(settings, "guesses", None), remarks)
    else:
        labels = [one.label if one.facts.reviewed else None for one in found]
    names = list(dict.fromkeys(one.name for one in found))
    paths = dict(zip(names, map(find or finder_for(remarks.file, settings, names), names), strict=True))
    check_found(remarks.file, [paths[one.name] for one in found if not one.problem])
    entries = []
    for one, label in zip(found, labels, strict=True):
        facts = one.facts._replace(confirmed_by=A_GUESS) if label and one.guessed is not None else one.facts
        entries.append(Entry(paths[one.name], label and class_name(label), None, None, facts, one.region, one.problem))
    return entries
