"""CSV and TSV files as people save them: any usual separator, any letter case, empty rows, a title above the header."""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.sources.dates import Dates

HEADER_WITHIN = 30  # Lines.
MAX_BYTES = 2**31
MAX_LINES = 5_000_000
Columns = Mapping[str, Sequence[str]]  # Our name for each, and the names that it may have, in order of preference.
_MISSING = frozenset(("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL"))  # Of R, Excel and pandas.
_TOTAL = re.compile(r"(grand ?|sub-?)?(totals?|sum|summe|gesamt|totaal|totale)\W*", re.IGNORECASE)
_GROUPED = re.compile(
    r"-?\d{1,3}(?:(?:(?P<space>[ '])\d{3})+(?:[.,]\d+)?|(?:(?P<mark>[.,])\d{3})+(?!(?P=mark))[.,]\d+)"
)
_NO_LETTER = re.compile(r"[\W_]")
_TYPES = frozenset(("[t]", "[f]", "[T]", "[F]"))  # EcoTaxa's second row.


class NoHeader(PcocError):
    """A file with no header that names the columns that are needed."""


class NotUtf8(NoHeader):
    """A file in another encoding."""


def key(cell: str) -> str:
    return _NO_LETTER.sub("", cell.casefold())


def _places(header: list[str], columns: Columns) -> dict[str, int]:
    found = {
        name: next((header.index(key(n)) for n in names if key(n) in header), None) for name, names in columns.items()
    }
    return {name: place for name, place in found.items() if place is not None}


def _lines(file: Path, encoding: str | None) -> Generator[str, None, None]:
    try:
        with file.open(encoding=encoding or "utf-8-sig", newline="") as opened:
            yield from opened
    except UnicodeError:
        if encoding:
            raise NotUtf8(f"{file} is not {encoding} text. Correct --encoding.") from None
        raise NotUtf8(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from None


def _check_size(file: Path) -> None:
    if not file.is_file():
        raise PcocError(f"There is no file {file}.")
    if file.stat().st_size > MAX_BYTES:
        raise PcocError(f"{file} is over the limit of 2 GiB for a list.")
    with file.open("rb") as opened:
        if sum(piece.count(b"\n") for piece in iter(partial(opened.read, 2**16), b"")) > MAX_LINES:
            raise PcocError(f"{file} is over the limit of {MAX_LINES:,} lines for a list. Split it.")


def lines_of(file: Path) -> list[str]:
    _check_size(file)
    return list(_lines(file, None))


def _reader(lines: Iterable[str], top: int, delimiter: str) -> "csv._reader":  # type: ignore[name-defined]
    return csv.reader(islice(lines, top, None), delimiter=delimiter, skipinitialspace=True, strict=True)


@dataclass(frozen=True)
class Sheet:
    """Its rows are read as they are needed."""

    file: Path
    encoding: str | None
    top: int  # The lines above the header.
    delimiter: str
    header: list[str]
    _passed: Counter[str] = field(default_factory=Counter)  # What `records` has passed over.

    @classmethod
    def of(cls, file: Path, needed: Columns, remedy: str, encoding: str | None = None) -> "Sheet":
        """`remedy` completes the sentence "FILE has no header such as"."""
        _check_size(file)
        with closing(_lines(file, encoding)) as every:
            lines = list(islice(every, 2 * HEADER_WITHIN))
        found = []
        for top, delimiter in ((n, d) for n in range(min(len(lines), HEADER_WITHIN)) for d in ",;\t|"):
            with suppress(csv.Error):
                header = [key(cell) for cell in next(_reader(lines, top, delimiter))]
                if len(_places(header, needed)) == len(needed):
                    found.append(cls(file, encoding, top, delimiter, header))
        if not found:
            raise NoHeader(f"{file} has no header such as {remedy}")
        return max(found, key=lambda sheet: (-sheet.top, len(sheet.header)))

    def _cells(self, columns: Columns) -> Iterator[tuple[str, dict[str, str], list[str]]]:
        header = self.header
        places = _places(header, columns).items()
        reader = _reader(_lines(self.file, self.encoding), self.top, self.delimiter)
        if any(header.count(header[place]) > 1 for _, place in places):
            raise PcocError(f"{self.file}, line {self.top + 1}: two columns have the same name. Rename one.")
        line = f"{self.file}, line "
        empty = dict.fromkeys(columns, "")
        try:
            for row in reader:
                cells = list(map(str.strip, row)) + [""] * (len(header) - len(row))
                is_header = key(cells[0]) == header[0] and [key(cell) for cell in cells] == header
                if is_header or not any(cells) or not _TYPES.isdisjoint(cells):
                    continue
                where = f"{line}{self.top + reader.line_num}"
                if any(cells[len(header) :]):
                    raise PcocError(
                        f"{where}: more cells than the header has. Quote names that contain {self.delimiter!r}."
                    )
                yield where, empty | {name: cells[place] for name, place in places}, cells
        except csv.Error as error:
            raise PcocError(f"{line}{self.top + reader.line_num}: {error}. Check its quotation marks.") from None

    def rows(self, columns: Columns) -> Iterator[tuple[str, dict[str, str]]]:
        """Where each row is, for messages, and its cells by our names. A column that is not there has empty cells."""
        return ((where, named) for where, named, _ in self._cells(columns))

    def records(self, columns: Columns, known: Collection[str] = ()) -> Iterator[tuple[str, dict[str, str]]]:
        """The same with NA as an empty cell, and without rows of totals, unless those words are `known` names.

        The first of the `columns` says what a row is about.
        """
        subject = next(iter(columns))
        self._passed.clear()
        for where, named, cells in self._cells(columns):
            title = named[subject] or next(filter(None, cells))
            if _TOTAL.fullmatch(title) and title not in known:
                self._passed["rows of totals were left out"] += 1
                continue
            if not _MISSING.isdisjoint(cells):
                missing = [name for name, cell in named.items() if cell in _MISSING and cell not in known]
                self._passed.update(f"cells with {named[name]} were read as empty" for name in missing)
                named.update(dict.fromkeys(missing, ""))
            if any(named.values()):
                yield where, named

    @property
    def notes(self) -> list[str]:
        """On what `records` has passed over."""
        return [f"In {self.file}, {count:,} {what}." for what, count in self._passed.items()]

    def dates(self, *columns: Sequence[str]) -> Dates:
        """A reader for these columns, each given by the names that it may have."""
        named = {str(place): names for place, names in enumerate(columns)}
        return Dates(lambda: (cell for _, cells in self.rows(named) for cell in cells.values()))


def unguarded(cell: str) -> str:
    """Of a cell that we wrote: without the apostrophe that we put before whatever looks like a formula."""
    return cell[1:] if cell[:1] == "'" and cell[1:].lstrip().startswith(("=", "+", "@", "-")) else cell


def as_number(cell: str, where: str) -> float:
    """With a decimal point or comma. Thousands may be marked by a space, or by the other of the two."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["space"] or grouped["mark"], "")
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise PcocError(f"{where}: {cell!r} must be a number.")


def as_amount(cell: str, where: str, delimiter: str) -> float | None:
    """A positive number, with a decimal point or comma. Where semicolons part the cells, a point may mark thousands."""
    if not cell:
        return None
    if re.fullmatch(rf"[1-9]\d{{0,2}}[,{'.' * (delimiter == ';')}]\d{{3}}", cell):
        raise PcocError(f"{where}: {cell!r} could be thousands or a decimal. Drop the mark, or add a 0 to a decimal.")
    with suppress(ValueError):
        if (amount := as_number(cell, where)) > 0:
            return amount
    raise PcocError(f"{where}: the volume or effort {cell!r} must be a number above 0, with no unit.")
