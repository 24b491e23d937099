"""CSV and TSV files as people save them: any usual separator, any letter case, empty rows, a title above the header."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import islice
from pathlib import Path

from pipeline.errors import PcocError

HEADER_WITHIN = 30  # Lines.
MAX_BYTES = 2**31
Columns = Mapping[str, Sequence[str]]  # Our name for each, and the names that it may have, in order of preference.


class NoHeader(PcocError):
    """A file with no header that names the columns that are needed."""


class NotUtf8(NoHeader):
    """A file in another encoding."""


def key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _places(header: list[str], columns: Columns) -> dict[str, int]:
    found = {
        name: next((header.index(key(n)) for n in names if key(n) in header), None) for name, names in columns.items()
    }
    return {name: place for name, place in found.items() if place is not None}


def lines_of(file: Path) -> list[str]:
    if not file.is_file():
        raise PcocError(f"There is no file {file}.")
    if file.stat().st_size > MAX_BYTES:
        raise PcocError(f"{file} is over the limit of 2 GiB for a list.")
    try:
        return io.StringIO(file.read_bytes().decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError:
        raise NotUtf8(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from None


@dataclass(frozen=True)
class Sheet:
    file: Path
    lines: list[str]
    top: int  # The lines above the header.
    delimiter: str
    header: list[str]

    @classmethod
    def of(cls, file: Path, needed: Columns, remedy: str) -> "Sheet":
        """`remedy` completes the sentence "FILE has no header such as"."""
        lines = lines_of(file)
        found = []
        for top, delimiter in ((n, d) for n in range(min(len(lines), HEADER_WITHIN)) for d in ",;\t|"):
            with suppress(csv.Error):
                header = [key(cell) for cell in next(cls(file, lines, top, delimiter, [])._reader())]
                if len(_places(header, needed)) == len(needed):
                    found.append(cls(file, lines, top, delimiter, header))
        if not found:
            raise NoHeader(f"{file} has no header such as {remedy}")
        return max(found, key=lambda sheet: (-sheet.top, len(sheet.header)))

    def _reader(self) -> "csv._reader":  # type: ignore[name-defined]
        return csv.reader(
            islice(self.lines, self.top, None), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )

    def rows(self, columns: Columns) -> Iterator[tuple[str, dict[str, str]]]:
        """Where each row is, for messages, and its cells by our names. A column that is not there has empty cells."""
        header = self.header
        places = _places(self.header, columns)
        reader = self._reader()
        if any(header.count(header[place]) > 1 for place in places.values()):
            raise PcocError(f"{self.file}, line {self.top + 1}: two columns have the same name. Rename one.")
        try:
            for row in reader:
                cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
                of_types = not {"[t]", "[f]"}.isdisjoint(map(str.lower, cells))  # As EcoTaxa's second row is.
                if (
                    of_types
                    or not any(cells)
                    or (key(cells[0]) == header[0] and [key(cell) for cell in cells] == header)
                ):
                    continue
                where = f"{self.file}, line {self.top + reader.line_num}"
                if any(cells[len(header) :]):
                    raise PcocError(
                        f"{where}: more cells than the header has. Quote names that contain {self.delimiter!r}."
                    )
                yield where, {name: cells[places[name]] if name in places else "" for name in columns}
        except csv.Error as error:
            raise PcocError(
                f"{self.file}, line {self.top + reader.line_num}: {error}. Check its quotation marks."
            ) from None


def unguarded(cell: str) -> str:
    """Of a cell that we wrote: without the apostrophe that we put before whatever looks like a formula."""
    return re.sub(r"^'(?=\s*[=+@-])", "", cell)


def date_in(text: str) -> str | None:
    """The first date with its year first, in ISO form."""
    for found in re.finditer(r"(?<!\d)(\d{4})(?:([-/._])(\d\d?)\2(\d\d?)|(\d\d)(\d\d))(?!\d)", text):
        with suppress(ValueError):
            day = date(*(int(part) for part in found.groups() if part and part.isdigit()))
            return day.isoformat() if 1800 < day.year < 2200 else None
    return None


def as_date(cell: str, where: str) -> str | None:
    if cell and not date_in(cell[:10]):
        raise PcocError(f"{where}: write the date {cell!r} with its year first, as in 2024-03-31.")
    return date_in(cell[:10])


def as_amount(cell: str, where: str, delimiter: str) -> float | None:
    """A positive number, with a decimal point or comma. Where semicolons part the cells, a point may mark thousands."""
    if re.fullmatch(rf"[1-9]\d{{0,2}}[,{'.' * (delimiter == ';')}]\d{{3}}", cell):
        raise PcocError(f"{where}: {cell!r} could be thousands or a decimal. Drop the mark, or add a 0 to a decimal.")
    with suppress(ValueError):
        if not cell or 0 < float(cell.replace(",", ".")) < float("inf"):
            return float(cell.replace(",", ".")) if cell else None
    raise PcocError(f"{where}: the volume or effort {cell!r} must be a number above 0, with no unit.")
