"""Rolls the classes' probabilities up to their parents."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

SURE = 0.8  # The probability from which a known image is put into a class or a parent.
LIKELY = 0.5  # The same for a new image, of whose parent there is less to go by.
Lineages = Mapping[str, Sequence[str]]  # By class, its parents from the nearest up.


def rolled_up(probabilities: Mapping[str, float], lineages: Lineages) -> dict[str, float]:
    """Each parent's probability. One that has taught images of its own includes theirs."""
    found = defaultdict[str, float](float)
    for label, probability in probabilities.items():
        for parent in lineages.get(label, ()):
            found[parent] += probability
    return {parent: total + probabilities.get(parent, 0) for parent, total in found.items()}


def taxon(label: str | None, probabilities: Mapping[str, float], lineages: Lineages) -> str | None:
    """The narrowest name that is probably right: a known image's class or a parent of it, or a new one's parent."""
    parents = rolled_up(probabilities, lineages)
    known = sum(probabilities.values())
    if label is None:
        likely = [name for name, p in parents.items() if p > LIKELY * known]
        return max(likely, key=lambda name: len(lineages.get(name, ())), default=None)
    names = (label, *lineages.get(label, ()))
    return next((name for name in names if parents.get(name, probabilities.get(name, 0)) >= SURE * known), None)
