"""Counts as one self-contained page: the table of classes by sample, and each class over time."""

import base64
import io
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pipeline.console import printable
from pipeline.counting.draws import Draw
from pipeline.counting.table import Count, Counts
from pipeline.images.decoding import UnreadableImage, thumbnail
from pipeline.reports.count_table import SAMPLES, by_class, count_table
from pipeline.reports.pages import write_html
from pipeline.reports.pictures import picture_of
from pipeline.schema import Intake

CHARTS = 200  # The most that the page shows.
TICKS = 4


def _ticked(positions: np.ndarray) -> list[int]:
    """Of rising positions: the last, and those before it whose texts have room."""
    room = (positions[-1] - positions[0]) / (TICKS + 1)
    found = [len(positions) - 1]
    for i in range(len(positions) - 2, -1, -1):
        if positions[found[-1]] - positions[i] > room:
            found.append(i)
    return found[::-1]


def _chart(rows: list[Count]) -> bytes:
    """Concentrations where all samples have a volume, and by date where all have one."""
    dense = all(row.volume for row in rows)
    dated = all(row.date for row in rows)
    names = ("concentration", "concentration_low", "concentration_high") if dense else ("estimate", "low", "high")
    y, low, high = np.array([[getattr(row, name) for name in names] for row in rows], float).T
    x = np.array([date.fromisoformat(row.date or "") for row in rows] if dated else range(len(rows)))
    figure = Figure((5.2, 2.3))
    seen = np.array([row.status == "seen" for row in rows])
    axes = figure.add_axes((0.13, 0.14, 0.8, 0.82), ylabel="a unit of volume" if dense else "images")
    axes.vlines(x, low, high, "#2b5fd0", alpha=0.35, linewidth=np.clip(60 / len(rows), 1, 4))
    axes.plot(x, y, "-o" if dated else "o", color="#2b5fd0", markerfacecolor="white", linewidth=1, markersize=5)
    axes.plot(x[seen], y[seen], "o", color="#2b5fd0", markersize=5, clip_on=False)
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    ticked = _ticked(np.array([day.toordinal() for day in x]) if dated else x)
    texts = [printable((dated and rows[i].date) or rows[i].sample)[-14:] for i in ticked]
    axes.set_xticks(x[ticked], texts, parse_math=False, size=8)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()


def _picture(name: str, intake: Intake | None) -> bytes:
    """Nothing for an image that is not at hand."""
    path, frame, box = Draw.parts_of(name)
    with suppress(UnreadableImage):
        return thumbnail(picture_of(Path(path), frame, box, intake, 120), 120)
    return b""


def write_report(counts: Counts, intake: Intake | None, title: str, file: Path) -> None:
    filters: dict[str, Callable[..., object]] = {
        "chart": _chart,
        "picture": lambda name: _picture(name, intake),
        "base64": lambda content: base64.b64encode(content).decode(),
        "whole": lambda value: "" if value is None else f"{value:,.0f}",
    }
    write_html(
        file,
        "counts.html",
        filters,
        title=f"Counts of {title}",
        counts=counts,
        table=count_table(counts),
        classes=[rows for rows in by_class(counts) if any(row.detected for row in rows)],
        charts=CHARTS,
        samples=SAMPLES,
    )
