"""Label Studio's own JSON export: a list of tasks, with choices, rectangles or polygons."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pipeline.sources.annotations import Annotation, JsonPart, Remarks
from pipeline.sources.items import Region

_SERVER = re.compile(r"^\w+://[^/]*")


class _Value(JsonPart):
    """Its measures are percentages of the picture."""

    x: float | None = None
    y: float = 0
    width: float = 0
    height: float = 0
    rotation: float | None = None
    points: list[tuple[float, float]] = []
    choices: list[str] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []

    @property
    def region(self) -> Region | None:
        if self.points:
            return Region.around([value / 100 for point in self.points for value in point])._replace(relative=True)
        if self.x is None:
            return None
        return Region(self.x / 100, self.y / 100, self.width / 100, self.height / 100, relative=True)


class _Result(JsonPart):
    value: _Value = _Value()


class _Work(JsonPart):
    result: list[_Result] = []
    was_cancelled: bool = False


class _Task(JsonPart):
    data: dict[str, Any]
    annotations: list[_Work] = []


def task_annotations(tasks: list[Any], remarks: Remarks) -> Iterator[Annotation]:
    """The last annotation of a task counts. A model's predictions do not."""
    for task in map(_Task.model_validate, tasks):
        address = str(task.data.get("image") or next(iter(task.data.values()), ""))
        # Nothing is fetched: the end of an address is looked for on the disk. Local storage has it in the query.
        name = unquote(_SERVER.sub("", address.rpartition("?d=")[2]))
        done = [work for work in task.annotations if not work.was_cancelled]
        found = []
        for value in (result.value for result in (done[-1].result if done else ())):
            labels = value.choices or value.rectanglelabels or value.polygonlabels
            if value.rotation or not labels:
                remarks.left_out["annotations that are no choice, upright rectangle or polygon"] += 1
            else:
                found += [Annotation(name, label, value.region) for label in labels]
        yield from [one for one in found if one.region] or found or [Annotation(name)]
