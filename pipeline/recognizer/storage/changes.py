"""The difference between two states of a recogniser.

It is what a save writes, what a second writer's state takes in, and what the history keeps.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import eq
from typing import Any

from pipeline.knowledge.catalogue import Catalogue
from pipeline.knowledge.examples import same, with_features
from pipeline.knowledge.state import Knowledge
from pipeline.model.network import Model

Edits = dict[str, tuple[Any, Any]]  # By key, the value before and after. None is no value.
ROLES = ("examples", "separate")
_OF_THE_MODEL = ("base", "patches", "words", "fit")  # Another model has no use for these tables.


def _tables(knowledge: Knowledge) -> dict[str, Mapping[str, Any]]:
    return {
        "examples": knowledge.examples.with_missing,
        "separate": knowledge.separate.with_missing,
        "classes": knowledge.classes.entries,
        "marks": knowledge.marks,
        "settings": dict(knowledge.settings),
        "base": knowledge.base,
        "patches": knowledge.patches,
        "words": knowledge.words,
        "fit": {name: getattr(knowledge, name) for name in ("unlabelled", "finetuned", "calibration")},
    }


def _edits(old: Mapping[str, Any], new: Mapping[str, Any], equal: Callable[[Any, Any], bool]) -> Edits:
    if old is new:
        return {}
    edits = {key: (old.get(key), value) for key, value in new.items() if old.get(key) is not value}
    edits |= {key: (value, None) for key, value in old.items() if key not in new}
    return {key: pair for key, pair in edits.items() if not equal(*pair)}


@dataclass(frozen=True)
class Changes:
    model: Model  # That the examples' features are from.
    classes: Catalogue  # That their ids are from.
    edits: dict[str, Edits]  # By table.

    @classmethod
    def between(cls, before: Knowledge, after: Knowledge) -> "Changes":
        earlier = _tables(before)
        edits = {
            name: _edits(earlier[name], new, same if name in ROLES else eq) for name, new in _tables(after).items()
        }
        return cls(after.model, after.classes, edits)

    def __bool__(self) -> bool:
        return any(self.edits.values())

    @property
    def images(self) -> set[str]:
        """The ids of the taught images and calibration photos that it changes."""
        return {image for role in ROLES for image in self.edits[role]}

    def applied(self, knowledge: Knowledge) -> Knowledge:
        """Where `knowledge` has meanwhile changed the same thing, these changes count.

        If it has another model, their images come without features.
        """
        wanted = {name: {key: new for key, (_, new) in edits.items()} for name, edits in self.edits.items()}
        if knowledge.model is not self.model:
            wanted |= {
                role: {image: held and with_features(held) for image, held in wanted[role].items()} for role in ROLES
            }
            wanted |= {name: {} for name in _OF_THE_MODEL}
        now = _tables(knowledge)

        def updated(name: str) -> dict[str, Any]:
            return {key: value for key, value in {**now[name], **wanted[name]}.items() if value is not None}

        # A backup that was put back lacks the classes that came after it.
        lacking = {k: (None, entry) for k, entry in self.classes.entries.items() if k not in now["classes"]}
        return replace(
            knowledge,
            examples=knowledge.examples.updated(wanted["examples"]),
            separate=knowledge.separate.updated(wanted["separate"]),
            marks=updated("marks"),
            patches=updated("patches"),
            words=updated("words"),
            base=updated("base"),
            settings=knowledge.settings.model_copy(update=wanted["settings"]),
            **wanted["fit"],
        ).with_classes(knowledge.classes.edited(self.edits["classes"] | lacking))
