"""Turns what a Python caller hands over, pandas' tables and columns included, into items."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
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


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def as_names(value: Any) -> list[str]:
    return list(map(as_name, value if _is_several(value) else [value]))


@contextmanager
def _naming(row: object) -> Iterator[None]:
    try:
        yield
    except PcocError as error:
        raise PcocError(f"Row {row}: {error}") from None


def _told(row: Mapping[str, Any]) -> Item:
    """All but the image itself."""
    if "label" in row and _is_missing(row["label"]):
        raise PcocError("It has no label. Leave such rows out, as `dropna` does.")
    texts = {name: as_name(value) for name, value in row.items() if name != "box" and not _is_missing(value)}
    facts = Facts(box=_as_box(row.get("box")), sample=texts.get("sample"), date=texts.get("date"))
    return Item("", b"", texts.get("label", ""), texts.get("group"), facts)


def _read(picture: Any, told: Item) -> Item:
    if isinstance(picture, Mapping) and picture.get(
        "bytes"
    ):  # As in Hugging Face's Parquet. Any box is cut out already.
        return replace(told, content=picture["bytes"], facts=told.facts._replace(box=None))
    found = picture_content(picture)
    box = told.facts.box
    if box and not isinstance(found, UnreadableImage):
        found = Cut(Whole(found), box) if isinstance(found, bytes) else cut_out(decode(found), box)
    return replace(told, name=name_of_picture(picture) or "", content=found)


def as_items(images: Any, **columns: Column) -> Iterator[Item]:
    """`columns` have a value an image: label, group, box, sample or date. They are checked before any image is read.

    A table's own `box` column counts too.
    """
    if hasattr(images, "columns"):
        frame = images
        images = _column_of(frame, IMAGE_COLUMNS)
        if images is None:
            raise PcocError(f"The table has no column `path` or `image`, only {some(list(map(str, frame.columns)))}.")
        if columns.get("box") is None:
            columns["box"] = _column_of(frame, ["box"])
    named_by = images if hasattr(images, "iloc") else columns.get("label")
    pictures = [images] if is_picture(images) else images
    given = {name: list(own) if _is_several(own) else [own] for name, own in columns.items() if own is not None}
    if given:
        pictures = list(pictures)
    for name, values in given.items():
        if len(values) != len(pictures):
            plural = "boxes" if name == "box" else f"{name}s"
            raise PcocError(f"There are {len(pictures)} images, but {len(values)} {plural}.")
    told = []
    for row, *values in zip(_row_names(named_by), *given.values(), strict=False) if given else ():
        with _naming(row):
            told.append(_told(dict(zip(given, values, strict=True))))
    for row, picture, known in zip(_row_names(named_by), pictures, told or itertools.repeat(_told({})), strict=False):
        with _naming(row):
            item = _read(picture, known)
        yield item
