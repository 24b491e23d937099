"""Turns what a Python caller hands over, pandas' tables and columns included, into items."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from numbers import Real
from typing import Any

import numpy as np

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.images.decoding import Box, Cut, UnreadableImage, Whole, cut_out, decode
from pipeline.sources.csv_list import IMAGE_COLUMNS
from pipeline.sources.in_memory import is_picture, name_of_picture, picture_content
from pipeline.sources.items import Facts, Item
from pipeline.sources.names import check_name
from pipeline.sources.tables import key

Column = Iterable[Any] | None


def _is_missing(value: object) -> bool:
    """None, NaN, pandas' NA or NaT, or nothing but spaces."""
    if isinstance(value, str):
        return not value.strip()
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, Real) and math.isnan(value))
    )


def as_name(value: object) -> str:
    """A whole number is its digits. pandas holds those as floats once one of them is missing."""
    if _is_missing(value) or not isinstance(value, str | Real | np.bool_ | date):
        raise PcocError(f"A name must be text or a number, not {value!r:.40}.")
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, date):
        return value.isoformat()[:10]
    check_name(str(value))
    return str(value)


def _column_of(frame: Any, names: Sequence[str]) -> Any:
    found = {key(str(name)): name for name in frame.columns}
    return next((frame[found[name]] for name in names if name in found), None)


def _row_names(column: Any) -> Iterable[object]:
    """pandas' own, or else places from 0."""
    index = getattr(column, "index", None)
    return itertools.count() if index is None or callable(index) else index


def _as_box(value: Any) -> Box | None:
    if _is_missing(value):
        return None
    edges = value.split() if isinstance(value, str) else value
    box = tuple(round(float(edge)) for edge in edges)
    if len(box) != 4:
        raise PcocError(f"A box is (left, top, right, bottom), not {box}.")
    return box


def _item(picture: Any, by_name: Mapping[str, Any]) -> Item:
    if "label" in by_name and _is_missing(by_name["label"]):
        raise PcocError("It has no label. Leave such rows out, as `dropna` does.")
    texts = {name: as_name(value) for name, value in by_name.items() if name != "box" and not _is_missing(value)}
    box = _as_box(by_name.get("box"))
    if isinstance(picture, Mapping) and picture.get(
        "bytes"
    ):  # A cell of Hugging Face's Parquet, which is cut out already.
        picture = picture["bytes"]
        box = None
    found = picture_content(picture)
    if box and not isinstance(found, UnreadableImage):
        found = Cut(Whole(found), box) if isinstance(found, bytes) else cut_out(decode(found), box)
    facts = Facts(box=box, sample=texts.get("sample"), date=texts.get("date"))
    return Item(name_of_picture(picture) or "", found, texts.get("label", ""), texts.get("group"), facts)


def as_items(images: Any, **columns: Column) -> Iterator[Item]:
    """`columns` have a value an image: label, group, box, sample or date. A table's own `box` column counts too."""
    if hasattr(images, "columns"):
        frame = images
        images = _column_of(frame, IMAGE_COLUMNS)
        if images is None:
            raise PcocError(f"The table has no column `path` or `image`, only {some(list(map(str, frame.columns)))}.")
        if columns.get("box") is None:
            columns["box"] = _column_of(frame, ["box"])
    pictures = [images] if is_picture(images) else images
    given = {
        name: list(column) if is_several(column) else [column] for name, column in columns.items() if column is not None
    }
    rows = _row_names(pictures if hasattr(pictures, "iloc") else columns.get("label"))
    if given:
        pictures = list(pictures)
    for name, values in given.items():
        if len(values) != len(pictures):
            raise PcocError(
                f"There are {len(pictures)} images, but {len(values)} {name}{'es' if name == 'box' else 's'}."
            )
    for place, (row, picture) in enumerate(zip(rows, pictures, strict=False)):
        try:
            yield _item(picture, {name: values[place] for name, values in given.items()})
        except PcocError as error:
            raise PcocError(f"Row {row}: {error}") from None


def is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def as_names(value: Any) -> list[str]:
    return list(map(as_name, value if is_several(value) else [value]))
