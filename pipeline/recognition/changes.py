"""The difference between two states of a recogniser. It is what a save writes, what a second writer's state takes in,
and, reversed, what undo does."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import eq
from typing import Any

from pipeline.model.network import Model
from pipeline.recognition.catalogue import Catalogue
from pipeline.recognition.examples import Example, same
from pipeline.recognition.knowledge import Knowledge

Edits = dict[str, tuple[Any, Any]]  # By key, the value before and after. None is no value.
IMAGES = ("examples", "separate")
FITTED = ("unlabelled", "spare", "finetuned", "calibration")  # Each is replaced whole, and suits only one model.


def _tables(knowledge: Knowledge) -> dict[str, Mapping[str, Any]]:
    return {
        **{role: getattr(knowledge, role).by_id for role in IMAGES},
        "classes": knowledge.classes.entries,
        "marks": knowledge.marks,
        "patches": knowledge.patches,
        "base": knowledge.base,
        "settings": knowledge.settings.model_dump(),
    }


def _equality(table: str) -> Callable[[Any, Any], bool]:
    return same if table in IMAGES else eq


@dataclass(frozen=True)
class Changes:
    model: Model  # That the examples' features are from.
    classes: Catalogue  # That their ids are from.
    edits: dict[str, Edits]  # By table.
    fitted: dict[str, Any]

    @classmethod
    def between(cls, before: Knowledge, after: Knowledge) -> "Changes":
        edits, earlier = {}, _tables(before)
        for table, new in _tables(after).items():
            old, equal = earlier[table], _equality(table)
            pairs = ((key, old.get(key), new.get(key)) for key in ({} if old is new else {**new, **old}))
            edits[table] = {key: (a, b) for key, a, b in pairs if a is not b and not equal(a, b)}
        fitted = {name: getattr(after, name) for name in FITTED if getattr(after, name) is not getattr(before, name)}
        return cls(after.model, after.classes, edits, fitted)

    def __bool__(self) -> bool:
        return any(self.edits.values()) or bool(self.fitted)

    def reversed(self) -> "Changes":
        """What was fitted is not taken back, but fitted again."""
        edits = {table: {key: (b, a) for key, (a, b) in edits.items()} for table, edits in self.edits.items()}
        return replace(self, edits=edits, fitted={})

    def examples(self) -> list[Example]:
        """Those that it puts in."""
        return [e for role in IMAGES for _, held in self.edits[role].values() for e in held or ()]

    def with_examples(self, change: Callable[[Example], Example]) -> "Changes":
        """Changes those that it puts in."""
        images = {
            role: {key: (old, new and tuple(map(change, new))) for key, (old, new) in self.edits[role].items()}
            for role in IMAGES
        }
        return replace(self, edits=self.edits | images)

    def overtaken(self, knowledge: Knowledge) -> list[str]:
        """The images whose label someone else has changed since."""
        now = knowledge.examples.by_id
        return [image for image, (old, _) in self.edits["examples"].items() if not same(now.get(image), old)]

    def applied(self, knowledge: Knowledge, cautious: bool = False) -> Knowledge:
        """Where `knowledge` has meanwhile changed the same thing, these changes count, unless they are `cautious`."""
        now, wanted = _tables(knowledge), {}
        for table, edits in self.edits.items():
            equal = _equality(table)
            wanted[table] = {k: new for k, (old, new) in edits.items() if not cautious or equal(now[table].get(k), old)}

        def updated(table: str) -> dict[str, Any]:
            return {key: value for key, value in {**now[table], **wanted[table]}.items() if value is not None}

        # A backup that was put back lacks the classes that came after it.
        lacking = {k: (None, entry) for k, entry in self.classes.entries.items() if k not in now["classes"]}
        classes = knowledge.classes.edited(self.edits["classes"] | lacking, cautious)
        return replace(
            knowledge,
            classes=classes,
            examples=knowledge.examples.updated(wanted["examples"]).named(classes),
            separate=knowledge.separate.updated(wanted["separate"]).named(classes),
            marks=updated("marks"),
            patches=updated("patches"),
            base=updated("base"),
            settings=knowledge.settings.model_copy(update=wanted["settings"]),
            **self.fitted,
        )
