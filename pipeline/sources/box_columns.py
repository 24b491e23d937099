"""The columns in which a list may give a box for each row."""

import re
from dataclasses import dataclass

from pipeline.errors import PcocError
from pipeline.sources.items import Region
from pipeline.sources.tables import Columns, Sheet, as_number, unguarded

_FORMS: dict[tuple[str, ...], str] = {  # The names of four columns, and what they measure.
    ("xmin", "ymin", "xmax", "ymax"): "corners",
    ("x1", "y1", "x2", "y2"): "corners",
    ("xtl", "ytl", "xbr", "ybr"): "corners",
    ("left", "top", "right", "bottom"): "corners",
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"): "corner and size",
    ("bboxx", "bboxy", "bboxw", "bboxh"): "corner and size",
    ("left", "top", "width", "height"): "corner and size",
    ("xmin", "ymin", "width", "height"): "corner and size",
    ("xcenter", "ycenter", "width", "height"): "centre and size",
    ("cx", "cy", "w", "h"): "centre and size",
    ("x", "y", "w", "h"): "unsaid",
    ("x", "y", "width", "height"): "unsaid",
}
_OURS = re.compile(r"\d+( \d+){3}")
_UNREAD = re.compile(r"bbox\w*|boxes|boundingbox\w*|regionshapeattributes|[xy](min|max)")


@dataclass(frozen=True)
class BoxColumns:
    names: tuple[str, ...]  # Four, or none.
    ours: bool  # A column `box` can mean nothing else.

    @classmethod
    def of(cls, sheet: Sheet, ours: bool) -> "BoxColumns":
        names = next((names for names in _FORMS if set(names) <= set(sheet.header)), ())
        unread = [name for name in sheet.header if _UNREAD.fullmatch(name)]
        if unread and not names:
            raise PcocError(
                f"{sheet.file} has the column {unread[0]!r}, but does not say what its numbers measure. Give boxes as "
                "xmin, ymin, xmax and ymax, or remove that column to take whole images."
            )
        return cls(names, ours)

    @property
    def columns(self) -> Columns:
        return {name: [name] for name in ("box", *self.names)}

    @property
    def note(self) -> str | None:
        if _FORMS.get(self.names) != "unsaid":
            return None
        return (
            f"The columns {', '.join(self.names)} were read as a box, by its top left corner. For its centre, name "
            "them x_center, y_center, width and height. If they are no box, rename them."
        )

    def region(self, where: str, cells: dict[str, str]) -> Region | None:
        if cells["box"] and (self.ours or _OURS.fullmatch(cells["box"])):
            return Region.parsed(cells["box"], where)
        if not any(cells[name] for name in self.names):
            return None
        x, y, third, fourth = (as_number(unguarded(cells[name]), f"{where}, {name}") for name in self.names)
        match _FORMS[self.names]:
            case "corners":
                return Region.measured(x, y, third - x, fourth - y)
            case "centre and size":
                return Region.measured(x - third / 2, y - fourth / 2, third, fourth)
        return Region.measured(x, y, third, fourth)
