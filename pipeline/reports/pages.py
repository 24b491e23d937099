"""Self-contained HTML pages. Their templates start with `page.html`, which lets a page load nothing."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pipeline.console import printable
from pipeline.guard import MARK
from pipeline.locations import Location


def write_html(file: Path, template: str, filters: Mapping[str, Callable[..., Any]], **values: Any) -> None:
    """`template` is a file of this folder. The filter `text` is for whatever users wrote."""
    from jinja2 import Environment, PackageLoader  # It is slow to import, and few commands write a page.

    loader = PackageLoader("pipeline", "reports")
    environment = Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"text": lambda value: printable(str(value)), **filters}
    Location.of(file).write(environment.get_template(template).render(mark=MARK, **values).encode())
