"""Reads the classes' parents from a list, or from the names of nested folders."""

from collections.abc import Collection, Iterable
from itertools import accumulate, pairwise
from pathlib import Path

from pipeline.console import warn
from pipeline.errors import PcocError
from pipeline.sources.names import class_name
from pipeline.sources.tables import Sheet

_COLUMNS = {"class": ("class", "label", "child", "taxon", "name", "classname"), "parent": ("parent", "parentname")}


def listed_parents(file: Path, known: Collection[str] = ()) -> dict[str, str | None]:
    """`known` are the classes."""
    sheet = Sheet.of(file, _COLUMNS, "`class,parent`. Add one.")
    parents: dict[str, str | None] = {}
    for where, cells in sheet.records(_COLUMNS, known):
        name = class_name(cells["class"])
        parent = class_name(cells["parent"]) or None
        if parent and not name:
            raise PcocError(f"{where}: a parent without a class.")
        if name and parents.setdefault(name, parent) != parent:
            raise PcocError(f"{where}: {name!r} has two parents, {parents[name]!r} and {parent!r}.")
    if not parents:
        raise PcocError(f"{file} has no rows.")
    for note in sheet.notes:
        warn(note)
    return parents


def nested_parents(labels: Iterable[str]) -> dict[str, str | None]:
    """Of classes that are named after nested folders, as `copepod/calanoid` is."""
    chains = (accumulate(label.split("/"), "{}/{}".format) for label in labels)
    return {name: parent for chain in chains for parent, name in pairwise(chain) if parent}
