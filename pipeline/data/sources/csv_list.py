"""CSV lists of file names and labels, beside a folder of images."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pipeline.data.settings import SourceSettings
from pipeline.data.sources.parts import Source, class_name, file_parts, split_named, split_of
from pipeline.errors import PcocError

_IMAGE_COLUMNS = ("filename", "imagename", "image", "file", "path", "filepath", "imagepath")
_LABEL_COLUMNS = ("label", "classname", "class")
_HEADER_WITHIN = 30  # Lines; a title or notes may stand above it.


class NotAList(PcocError):
    """A CSV file with no header that names images and labels."""


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _column(header: list[str], given: str | None, usual: tuple[str, ...]) -> int | None:
    return next((header.index(name) for name in ((_key(given),) if given else usual) if name in header), None)


def _rows(file: Path, settings: SourceSettings) -> Iterator[tuple[str, str, str]]:
    """Yields (file name, label, split); the last two may be empty."""
    try:
        lines = io.StringIO(file.read_bytes().decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError:
        raise NotAList(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from None
    for top, delimiter in ((n, d) for n in range(min(len(lines), _HEADER_WITHIN)) for d in ",;\t|"):
        reader = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True, strict=True)
        header = [_key(cell) for cell in lines[top].split(delimiter)]
        image = _column(header, settings.image_column, _IMAGE_COLUMNS)
        label = _column(header, settings.label_column, _LABEL_COLUMNS)
        if image is not None and label is not None:
            break
    else:
        raise NotAList(
            f"{file} has no header such as `filename,label` or `class_name,image_name`. "
            "Add one, or name its columns with --image-column and --label-column."
        )
    if header.count(header[image]) > 1 or header.count(header[label]) > 1:
        raise PcocError(f"{file}, line {top + 1}: two columns have the same name. Rename one.")
    split = _column(header, None, ("split", "set"))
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
            yield cells[image], cells[label], "" if split is None else cells[split]
    except csv.Error as error:
        raise PcocError(f"{file}, line {top + reader.line_num}: {error}. Check its quotation marks.") from None


def is_list(file: Path, settings: SourceSettings) -> bool:
    try:
        return next(_rows(file, settings), None) is not None
    except NotAList:
        return False


def csv_source(root: Path, files: list[Path], settings: SourceSettings) -> Source:
    listed: dict[tuple[Path, str | None, str | None], None] = {}  # A repeated row counts once.
    for file in files:
        top = Path(settings.images).expanduser().absolute() if settings.images else file.parent
        folders, file_split = [top, top / "images", top / file.stem], split_of(file, root)
        found = []
        for name, label, split in _rows(file, settings):
            name = name.replace("\\", "/")
            places = (folder / middle / name for folder in folders for middle in ("", label))
            path = next((place for place in places if place.is_file()), top / name)
            found.append((path, class_name(label) or None, split_named(split) or file_split))
        if found and not any(path.is_file() for path, _, _ in found):
            raise PcocError(
                f"None of the images in {file} is there, such as {found[0][0]}. Name their folder with --images."
            )
        listed.update(dict.fromkeys(found))
    name = str(files[0] if len(files) == 1 else root)
    return Source(name, files + [path for path, _, _ in listed], partial(file_parts, list(listed)))
