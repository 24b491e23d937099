"""Results as a table, CSV, JSON or JSON Lines."""

import csv
import io
import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pipeline.console import table
from pipeline.recognition.answers import Discovered, Prediction, Similar


@dataclass(frozen=True)
class Row:
    path: str
    found: Prediction
    unusual: float | None = None  # The share of known images that are less so.
    top: int = 0
    similar: list[Similar] = field(default_factory=list)

    def fields(self) -> dict[str, Any]:
        found = self.found
        fields = {
            "path": self.path,
            **{name: getattr(found, name) for name in ("label", "p_novel", "nearest", "p_nearest")},
        }
        if isinstance(found, Discovered):
            fields["group"] = found.group
        if self.top:
            fields["top"] = [{"label": label, "probability": p} for label, p in found.top(self.top)]
        if self.similar:
            fields["similar"] = [
                {"label": s.example.label, "source": s.example.source or s.example.id, "similarity": s.similarity}
                for s in self.similar
            ]
        return fields


def _flat(fields: dict[str, Any]) -> dict[str, Any]:
    """A list becomes columns such as top1_label."""
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        entries = enumerate(value, 1) if isinstance(value, list) else None
        flat |= (
            {f"{name}{n}_{key}": cell for n, entry in entries for key, cell in entry.items()}
            if entries
            else {name: value}
        )
    return flat


def _cell(value: object, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}f}" if isinstance(value, float) else str(value)


def csv_line(values: Iterable[object]) -> str:
    """A leading apostrophe stops a spreadsheet from running a text as a formula."""

    def guarded(value: object) -> str:
        formula = isinstance(value, str) and (
            value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
        )
        return "'" * formula + _cell(value, 6)

    line = io.StringIO()
    csv.writer(line).writerow(map(guarded, values))
    return line.getvalue().encode(errors="backslashreplace").decode()


def print_rows(rows: Iterable[Row], format: str) -> None:
    """CSV and JSON Lines are written as the rows come, so an interruption keeps those so far."""
    if format == "json":
        return print(json.dumps([row.fields() for row in rows], indent=1))
    if format == "table":
        lines = [
            {"path": row.path, "result": "NEW" if row.found.label is None else "known", **_flat(row.fields())}
            for row in rows
        ]
        return table(list(lines[0]), [[_cell(value, 3) for value in line.values()] for line in lines])
    for number, fields in enumerate(row.fields() for row in rows):
        header = "" if number else csv_line(_flat(fields))
        sys.stdout.write(json.dumps(fields) + "\n" if format == "jsonl" else header + csv_line(_flat(fields).values()))
        sys.stdout.flush()
