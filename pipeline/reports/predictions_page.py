"""Results as one self-contained page."""

import base64
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from pipeline.images.decoding import UnreadableImage, taken_in, thumbnail
from pipeline.images.framing import frame
from pipeline.inspection.heat import close_up
from pipeline.inspection.summary import Summary
from pipeline.knowledge.results import Discovery, Sorting
from pipeline.model.network import ModelConfig
from pipeline.reports.pages import write_html
from pipeline.reports.pictures import marked, picture_of
from pipeline.reports.rows import ResultRow
from pipeline.schema import Framing

_SIDE = 160
SHOWN = 500  # Images a section.


@dataclass(frozen=True)
class _Section:
    title: str
    note: str
    rows: list[ResultRow]
    kind: str = "known"


def _known(rows: list[ResultRow]) -> list[_Section]:
    classes: dict[str, list[ResultRow]] = {}
    for row in sorted(rows, key=lambda row: row.found.p_nearest):
        if row.found.label is not None:
            classes.setdefault(row.found.label, []).append(row)
    return [_Section(label, "", classes[label]) for label in sorted(classes, key=str.casefold)]


def _discovered(rows: list[ResultRow], discovery: Discovery | Sorting) -> list[_Section]:
    sections = []
    for group in discovery.groups:
        note = (
            "" if group.nearest is None else f"{group.p_new:.0%} sure that it is new. Nearest class: {group.nearest}."
        )
        if group.names:
            note += f" Suggested names: {'; '.join(group.names)}."
        sections.append(_Section(f"New group {group.number}", note, [rows[i] for i in group.members], "new"))
    if alone := [row for row in rows if row.found.label is None and not getattr(row.found, "group", None)]:
        sections.append(_Section("New, and in no group", "", sorted(alone, key=lambda row: -row.found.p_novel), "new"))
    for group in discovery.lookalikes:
        note = f"These keep apart from its taught images, and are {group.p_new:.0%} likely to be new."
        sections.append(_Section(f"Probably {group.nearest}", note, [rows[i] for i in group.members], "unsure"))
    shown = {i for group in discovery.lookalikes for i in group.members}
    return sections + _known([row for i, row in enumerate(rows) if i not in shown])


def _in_bursts(sections: list[_Section], rows: list[ResultRow]) -> Iterator[_Section]:
    """A burst stands whole where the frame that speaks for it does."""
    frames = defaultdict(list)
    for row in sorted((row for row in rows if row.burst), key=lambda row: (row.facts.time or "", row.facts.frame or 0)):
        frames[row.burst].append(row)
    for section in sections:
        shown = [frame for row in section.rows if row.decides for frame in frames.get(row.burst, [row])]
        if shown or not section.rows:
            yield replace(section, rows=shown)


def write_page(
    rows: list[ResultRow],
    title: str,
    model: ModelConfig,
    file: Path,
    discovery: Discovery | Sorting | None = None,
    summaries: Sequence[Summary] = (),
) -> None:
    """The new images come first. Each picture is shown as the encoder saw it, with any defect marked."""

    def picture(row: ResultRow) -> str:
        try:
            enough = None if row.found.defect_box else 2 * _SIDE
            image = picture_of(Path(row.path), row.facts.frame, row.box, model.intake, enough)
        except (UnreadableImage, OSError):  # It has gone since it was judged.
            return ""
        if row.found.defect_box:
            image = marked(image, row.found)
            image = (
                close_up(image, row.found.defect_box)
                if max(image.size) > 2 * min(image.size) or min(image.size) > 1024
                else image
            )
        elif model.intake and not row.box:
            image = taken_in(image, model.intake)
        framing = (
            Framing(size=_SIDE, mode="whole")
            if row.found.defect_box
            else model.framing.model_copy(update={"size": _SIDE})
        )
        return base64.b64encode(thumbnail(Image.fromarray(frame(image, framing)), _SIDE)).decode()

    new = sorted((row for row in rows if row.found.label is None), key=lambda row: -row.found.p_novel)
    sections = _discovered(rows, discovery) if discovery else [_Section("Called new", "", new, "new"), *_known(rows)]
    write_html(
        file,
        "predictions.html",
        {"picture": picture, "name": lambda path: Path(path).name},
        title=f"{'Groups found by' if discovery else 'Predictions of'} {title}",
        total=len(rows),
        new=len(new),
        sections=_in_bursts(sections, rows),
        shown=SHOWN,
        summaries=summaries,
    )
