"""Predictions as CSV, and as one self-contained page."""

import base64
import csv
import io
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment

from pipeline.console import printable
from pipeline.data.images import decode
from pipeline.storage import Location

THUMBNAIL = 160


class Row(NamedTuple):
    path: Path
    label: str | None
    p_novel: float
    nearest: str | None  # The most probable known class.
    p_nearest: float


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def as_csv(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["path", "label", "p_novel"])
    writer.writerows([_as_text(str(row.path)), _as_text(row.label or ""), f"{row.p_novel:.6f}"] for row in rows)
    return text.getvalue().encode(errors="backslashreplace").decode()


def _thumbnail(path: Path) -> str:
    image, file = decode(path), io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()


def write_page(rows: list[Row], title: str, file: Path) -> None:
    """New images on top, and in each section the least certain first."""
    sections: dict[str | None, list[Row]] = {None: []}
    for row in sorted(rows, key=lambda row: row.p_novel if row.label is None else row.p_nearest):
        sections.setdefault(row.label, []).append(row)
    new = sections.pop(None)
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"thumbnail": _thumbnail, "text": lambda value: printable(str(value))}
    template = environment.from_string((resources.files(__package__) / "report.html").read_text("utf-8"))
    known = sorted(sections.items(), key=lambda section: str(section[0]).casefold())
    Location.of(file).write(template.render(title=title, total=len(rows), new=new, known=known).encode())
