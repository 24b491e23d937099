"""CSV lists of file names and labels, beside a folder of images."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pipeline.data.settings import ReadingSettings
from pipeline.data.sources.parts import (
    IMAGE_SUFFIXES,
    Entry,
    Source,
    class_name,
    file_parts,
    is_image,
    split_named,
    split_of,
)
from pipeline.errors import PcocError
from pipeline.storage import user_path

_IMAGE_COLUMNS = ("filename", "imagename", "image", "file", "path", "filepath", "imagepath")
_LABEL_COLUMNS = ("label", "classname", "class")
_PREDICTED = "pnovel"  # The column by which our own output is known.
_HEADER_WITHIN = 30  # Lines; a title or notes may stand above it.


class NotAList(PcocError):
    """A CSV file with no header that names images and labels."""


class NotUtf8(NotAList):
    """A CSV file in another encoding."""


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _column(header: list[str], given: str | None, usual: tuple[str, ...]) -> int | None:
    return next((header.index(name) for name in ((_key(given),) if given else usual) if name in header), None)


def _header(file: Path, settings: ReadingSettings) -> tuple[Any, int, list[str], int, int]:
    """A reader of the rows below the header, the lines above it, its cells, and the image's and label's columns."""
    try:
        lines = io.StringIO(file.read_bytes().decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError:
        raise NotUtf8(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from None
    for top, delimiter in ((n, d) for n in range(min(len(lines), _HEADER_WITHIN)) for d in ",;\t|"):
        reader = csv.reader(islice(lines, top, None), delimiter=delimiter, skipinitialspace=True, strict=True)
        with suppress(csv.Error):
            header = [_key(cell) for cell in next(reader)]
            image = _column(header, settings.image_column, _IMAGE_COLUMNS)
            label = _column(header, settings.label_column, _LABEL_COLUMNS)
            if image is not None and label is not None:
                return reader, top, header, image, label
    raise NotAList(
        f"{file} has no header such as `filename,label` or `class_name,image_name`. "
        "Add one, or name its columns with --image-column and --label-column."
    )


def _rows(file: Path, settings: ReadingSettings) -> Iterator[tuple[str, str, str]]:
    """Yields (file name, label, split); the last two may be empty."""
    reader, top, header, image, label = _header(file, settings)
    if header.count(header[image]) > 1 or header.count(header[label]) > 1:
        raise PcocError(f"{file}, line {top + 1}: two columns have the same name. Rename one.")
    split, delimiter = _column(header, None, ("split", "set")), reader.dialect.delimiter
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
            if not any(cells) or [_key(cell) for cell in cells] == header:
                continue
            where = f"{file}, line {top + reader.line_num}"
            if any(cells[len(header) :]):
                raise PcocError(f"{where}: more cells than the header has. Quote names that contain {delimiter!r}.")
            if not cells[image]:
                raise PcocError(f"{where}: a label without a file name.")
            if split is not None and cells[split] and not split_named(cells[split]):
                raise PcocError(f"{where}: the split {cells[split]!r} is none of train, val and test.")
            if _PREDICTED in header:  # We wrote it, with an apostrophe before whatever looks like a formula.
                cells = [re.sub(r"^'(?=\s*[=+@-])", "", cell) for cell in cells]
            yield cells[image], cells[label], "" if split is None else cells[split]
    except csv.Error as error:
        raise PcocError(f"{file}, line {top + reader.line_num}: {error}. Check its quotation marks.") from None


def why_not_a_list(file: Path, settings: ReadingSettings) -> str | None:
    """For a table that lies in a source's folder. One that names images, but cannot be read as asked, is refused."""
    try:
        if _PREDICTED in _header(file, settings)[2]:
            return f"{file} holds predictions. To teach from it, name the file itself."
        return None if next(_rows(file, settings), None) else f"{file} has no rows."
    except NotAList as error:
        text = file.read_bytes()[: 2**16].replace(b"\0", b"").lower()
        names_images = any(suffix.encode() in text for suffix in IMAGE_SUFFIXES)
        signs = (names_images, isinstance(error, NotUtf8), bool(settings.label_column or settings.image_column))
        if sum(signs) > 1:
            raise PcocError(f"{error} To go by the folders instead, pass --source-format folders.") from None
        return str(error)


class _Finder:
    """Finds a listed image by its name, or else by that name in another letter case or without its ending."""

    def __init__(self) -> None:
        self.folders: dict[Path, dict[str, list[Path]]] = {}

    def _near(self, place: Path) -> list[Path]:
        if place.parent not in self.folders:
            index = self.folders[place.parent] = defaultdict(list)
            for path in filter(is_image, sorted(place.parent.iterdir()) if os.path.isdir(place.parent) else ()):
                for name in (path.name, path.stem):
                    index[class_name(name).casefold()].append(path)
        return self.folders[place.parent].get(class_name(place.name).casefold(), [])

    def __call__(self, file: Path, name: str, places: list[Path]) -> Path:
        if exact := next(filter(os.path.isfile, places), None):
            return exact
        near = next(filter(None, map(self._near, places)), places[:1])
        if len(near) > 1:
            raise PcocError(f"{file}: {name!r} could be {' or '.join(map(str, near[:3]))}. Give the whole file name.")
        return near[0]


def csv_source(root: Path, files: list[Path], settings: ReadingSettings) -> Source:
    listed: dict[Entry, None] = {}  # A repeated row counts once.
    find = _Finder()
    for file in files:
        top = user_path(settings.images).absolute() if settings.images else file.parent
        folders, file_split, found = [top, top / "images", top / file.stem], split_of(file, root), []
        if _PREDICTED in _header(file, settings)[2] and not settings.images:
            folders.insert(0, Path.cwd())  # Its paths are as they were typed.
        for name, label, split in _rows(file, settings):
            name = name.replace("\\", "/")
            path = find(file, name, [folder / middle / name for folder in folders for middle in ("", label)])
            found.append(Entry(path, class_name(label) or None, split_named(split) or file_split))
        if found and not any(os.path.isfile(entry.path) for entry in found):
            raise PcocError(
                f"None of the images in {file} is there, such as {found[0].path}. Name their folder with --images."
            )
        listed.update(dict.fromkeys(found))
    name = str(files[0] if len(files) == 1 else root)
    return Source(name, files + [entry.path for entry in listed], partial(file_parts, list(listed)))
