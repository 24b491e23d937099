"""Lists of class names, each with a description or none."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.locations import user_path
from pipeline.sources.names import MAX_NAME, check_name, class_name
from pipeline.sources.tables import NoHeader, Sheet, lines_of, unguarded

MAX_NAMES = 50_000
NameList = str | os.PathLike[str] | Iterable[str] | Mapping[str, str | None]  # A file, its lines, or descriptions.
Row = tuple[str, str, str]  # Where it stands, a name and its description.
_NAME = {
    "name": ("name", "names", "class", "classes", "label", "labels", "classname", "commonname", "species", "taxon")
}
_COLUMNS = {**_NAME, "description": ("description", "descriptions")}
_TABLES = (".csv", ".tsv")


def in_words(name: str, description: str) -> str:
    return f"{name}: {description}" if description else name


def _parted(where: str, line: str) -> Row:
    """At the first colon or tab, but not within a name such as 1:72."""
    name, *description = re.split(r"\t|(?<!\d):|:(?!\d)", line.strip(" \r\n"), maxsplit=1)
    return where, name, "".join(description)


def _in_lines(lines: Iterable[str], where: str) -> Iterator[Row]:
    numbered = enumerate(lines, 1)
    return (_parted(f"{where}line {n}", line) for n, line in numbered if not line.lstrip().startswith("# "))


def _in_file(file: Path) -> Iterator[Row]:
    """A table has a header. Without one, the cells of a row could be names, or a name and its description."""
    lines = lines_of(file)
    try:
        sheet = Sheet.of(file, _NAME, "`name,description`. Add one.")
    except NoHeader:
        if file.suffix.lower() in _TABLES and any(re.search('[,;|"]', line) for line in lines):
            raise
        return _in_lines(lines, f"{file}, ")
    if len(sheet.header) > 1 or file.suffix.lower() in _TABLES:
        return ((where, unguarded(row["name"]), row["description"]) for where, row in sheet.rows(_COLUMNS))
    return _in_lines(lines if sheet.top else ["", *lines[1:]], f"{file}, ")  # Further down, "label" is a name.


def _rows(names: NameList) -> Iterator[Row]:
    if isinstance(names, str | os.PathLike):
        return _in_file(user_path(names))
    given = dict(names) if isinstance(names, Mapping) else list(names)
    texts = [*given, *filter(None, given.values())] if isinstance(given, dict) else given
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise PcocError(f"Names and descriptions must be text, and {wrong[0]!r} is not.")
    if isinstance(given, dict):
        return ((repr(name), name, description or "") for name, description in given.items())
    return _in_lines(given, "")


def as_described(names: NameList) -> dict[str, str]:
    """Each name with its description, which may be empty."""
    found: dict[str, str] = {}
    for where, *cells in _rows(names):
        name, description = (class_name(cell.strip()) for cell in cells)
        if description and not name:
            raise PcocError(f"{where}: a description without a name.")
        check_name(name)
        if len(description) > MAX_NAME:
            raise PcocError(f"{where}: the description is over the limit of {MAX_NAME:,} characters.")
        if description and found.get(name) not in (None, "", description):
            raise PcocError(f"{where}: {name!r} has two descriptions. Keep one.")
        if name:
            found[name] = description or found.get(name, "")
        if len(found) > MAX_NAMES:
            raise PcocError(f"The list is over the limit of {MAX_NAMES:,} names.")
    if not found:
        raise PcocError("The list has no names. Write one on each line.")
    return found
