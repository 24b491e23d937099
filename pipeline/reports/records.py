"""Records as a table, CSV or JSON."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from pipeline.console import encodable, table

Format = Literal["table", "json", "csv"]


def cell(value: object, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}" if isinstance(value, float) else str(value)


def csv_line(values: Iterable[object], delimiter: str = ",") -> str:
    """A leading apostrophe stops a spreadsheet from running a text as a formula."""

    def guarded(value: object) -> str:
        formula = isinstance(value, str) and (
            value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
        )
        return f"'{value}" if formula else cell(value, 6)

    line = io.StringIO()
    csv.writer(line, delimiter=delimiter).writerow(map(guarded, values))
    return encodable(line.getvalue())


def print_records(
    columns: Sequence[str], records: Iterable[Mapping[str, Any]], format: Format, digits: int = 3
) -> None:
    rows = ([record.get(name) for name in columns] for record in records)
    if format == "json":
        print(json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=1))
    elif format == "csv":
        sys.stdout.write(csv_line(columns))
        sys.stdout.writelines(map(csv_line, rows))
    else:
        table(columns, [[cell(value, digits) for value in row] for row in rows])
