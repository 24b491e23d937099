"""A recogniser's classes. Everything else refers to a class by its id, which survives a renaming and a merge."""

import re
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from pipeline.console import some
from pipeline.errors import PcocError

MAX_NAME = 1000  # Characters.


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise PcocError("Labels and groups must be strings.")
    if len(name) > MAX_NAME:
        raise PcocError(f"The name {name[:30]!r}… is over the limit of {MAX_NAME:,} characters.")
    if re.search("[\ud800-\udfff]", name):
        raise PcocError(f"The name {name[:30]!a} has a broken character, from text that was not UTF-8. Type it again.")


def check_known(labels: Iterable[str], known: Sequence[str]) -> None:
    for label in (label for label in labels if label not in known):
        raise PcocError(f"There is no class {label!r}. The classes are: {some(known, 20) or 'none'}.")


@dataclass(frozen=True)
class Entry:
    name: str
    into: str | None = None  # The class that it was merged into. Its images keep their id, so a merge can be undone.
    parent: str | None = None  # An id. A parent is an entry too, whether or not it has images.
    junk: bool = False
    good: bool = False  # Its images are parts with no defect.


Edit = tuple[Entry | None, Entry | None]  # Before and after.


@dataclass(frozen=True)
class Catalogue:
    """An entry outlives its images, since rejections and steps to undo may still refer to it."""

    entries: dict[str, Entry] = field(default_factory=dict)

    @classmethod
    def of(cls, record: Mapping[str, Mapping[str, Any]]) -> "Catalogue":
        return cls({class_id: Entry(**entry) for class_id, entry in record.items()})

    def record(self) -> dict[str, dict[str, Any]]:
        return {class_id: asdict(entry) for class_id, entry in self.entries.items()}

    def root(self, class_id: str) -> str:
        """The class that this one is now part of."""
        while into := self.entries[class_id].into:
            class_id = into
        return class_id

    @cached_property
    def names(self) -> dict[str, str]:
        """By id, merged ones included."""
        return {class_id: self.entries[self.root(class_id)].name for class_id in self.entries}

    @cached_property
    def ids(self) -> dict[str, str]:
        """By name, the oldest first."""
        return {entry.name: class_id for class_id, entry in self.entries.items() if not entry.into}

    def __getitem__(self, name: str) -> Entry:
        return self.entries[self.ids[name]]

    @cached_property
    def lineages(self) -> dict[str, list[str]]:
        """The parents of each class that has one, from the nearest up. A merge may have closed a circle."""
        found: dict[str, list[str]] = {}
        for name in self.ids:
            line = [name]
            while (parent := self[line[-1]].parent) and self.names[parent] not in line:
                line.append(self.names[parent])
            found |= {name: line[1:]} if line[1:] else {}
        return found

    @cached_property
    def junk(self) -> set[str]:
        """The children of a junk class are junk."""
        return {name for name in self.ids if any(self[one].junk for one in (name, *self.lineages.get(name, ())))}

    def with_parents(self, parents: Mapping[str, str | None]) -> "Catalogue":
        names = [name for pair in parents.items() for name in pair if name is not None]
        for name in names:
            check_name(name)
        wider = self.with_names(names)
        changed = {
            wider.ids[k]: replace(wider[k], parent=parent and wider.ids[parent]) for k, parent in parents.items()
        }
        later = Catalogue(wider.entries | changed)
        for name in parents:
            if later.names.get(later[[name, *later.lineages.get(name, ())][-1]].parent or "") == name:
                raise PcocError(f"{name!r} would be a parent of itself.")
        return later

    def with_names(self, names: Iterable[str]) -> "Catalogue":
        fresh = {uuid.uuid4().hex[:16]: Entry(name) for name in dict.fromkeys(names) if name not in self.ids}
        return Catalogue(self.entries | fresh) if fresh else self

    def marked(self, names: Iterable[str], **values: object) -> "Catalogue":
        changed = {self.ids[name]: replace(self[name], **values) for name in names}  # type: ignore[arg-type]
        return Catalogue(self.entries | changed)

    def merged(self, survivor: str, others: Collection[str], new: str) -> "Catalogue":
        """The class `survivor` keeps its id, takes in the `others`, and is named `new`."""
        joined = {*others, *({new} & self.ids.keys())} - {survivor}
        return self.marked(joined, into=self.ids[survivor]).marked([survivor], name=new)

    def renamed(self, label: str, new: str, known: Sequence[str]) -> "Catalogue":
        """`known` are the classes that are in use."""
        if new != label and new in known:
            raise PcocError(f"There is a class {new!r} already. To join the two, merge them.")
        check_known([label], known)
        return self.merged(label, [], new)

    def edited(self, edits: Mapping[str, Edit], cautious: bool = False) -> "Catalogue":
        """After edits that may have been made to an older catalogue. If `cautious`, later values are left alone."""
        now = Catalogue(
            {**self.entries, **{k: Entry(new.name) for k, (_, new) in edits.items() if new}, **self.entries}
        )
        both = {k: (old or Entry(new.name), new) for k, (old, new) in edits.items() if new}

        def change(class_id: str, **values: object) -> None:
            now.entries[class_id] = replace(now.entries[class_id], **values)  # type: ignore[arg-type]

        for class_id, (old, new) in sorted(both.items(), key=lambda item: bool(item[1][1].into)):
            if new.into == old.into:
                continue
            if new.into is None:
                change(class_id, into=None)
            elif now.root(class_id) != now.root(new.into):
                change(now.root(class_id), into=now.root(new.into))
        for class_id, (old, new) in both.items():
            target = class_id if new.into else now.root(class_id)  # Another writer may have merged it meanwhile.
            for name in ("name", "parent", "junk", "good"):
                was, wanted = getattr(old, name), getattr(new, name)
                if was != wanted and not (cautious and getattr(now.entries[target], name) != was):
                    change(target, **{name: wanted})
        first: dict[str, str] = {}
        for class_id, entry in now.entries.items():  # Two writers who give one name mean one class.
            if not entry.into and first.setdefault(entry.name, class_id) != class_id:
                change(class_id, into=first[entry.name])
        return now
