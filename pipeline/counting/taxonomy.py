"""Classes' parents: reading them, and rolling probabilities up to them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

from pipeline.data.sources.parts import class_name
from pipeline.data.tables import Sheet
from pipeline.errors import PcocError

SURE = 0.8  # The probability from which a known image is put into a class or a parent.
LIKELY = 0.5  # The same for a new image, of whose parent there is less to go by.
Lineages = Mapping[str, Sequence[str]]  # By class, its parents from the nearest up.
_COLUMNS = {"class": ("class", "label", "child", "taxon", "name", "classname"), "parent": ("parent", "parentname")}


def listed_parents(file: Path) -> dict[str, str | None]:
    parents: dict[str, str | None] = {}
    for where, cells in Sheet.of(file, _COLUMNS, "`class,parent`. Add one.").rows(_COLUMNS):
        name, parent = class_name(cells["class"]), class_name(cells["parent"]) or None
        if parent and not name:
            raise PcocError(f"{where}: a parent without a class.")
        if name and parents.setdefault(name, parent) != parent:
            raise PcocError(f"{where}: {name!r} has two parents, {parents[name]!r} and {parent!r}.")
    if not parents:
        raise PcocError(f"{file} has no rows.")
    return parents


def nested_parents(labels: Iterable[str]) -> dict[str, str | None]:
    """Of classes that are named after nested folders, as `copepod/calanoid` is."""
    chains = (accumulate(label.split("/"), "{}/{}".format) for label in labels)
    return {name: parent for chain in chains for parent, name in pairwise(chain) if parent}


def rolled_up(probabilities: Mapping[str, float], lineages: Lineages) -> dict[str, float]:
    """Each parent's probability. One that has taught images of its own includes theirs."""
    found = defaultdict[str, float](float)
    for label, probability in probabilities.items():
        for parent in lineages.get(label, ()):
            found[parent] += probability
    return {parent: total + probabilities.get(parent, 0) for parent, total in found.items()}


def taxon(label: str | None, probabilities: Mapping[str, float], lineages: Lineages) -> str | None:
    """The narrowest name that is probably right: a known image's class or a parent of it, or a new one's parent."""
    parents, known = rolled_up(probabilities, lineages), sum(probabilities.values())
    if label is None:
        likely = [name for name, p in parents.items() if p > LIKELY * known]
        return max(likely, key=lambda name: len(lineages.get(name, ())), default=None)
    names = (label, *lineages.get(label, ()))
    return next((name for name in names if parents.get(name, probabilities.get(name, 0)) >= SURE * known), None)
