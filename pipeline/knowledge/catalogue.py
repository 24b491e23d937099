"""A recogniser's classes. Everything else refers to a class by its id, which survives a renaming and a merge."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from typing import Any

from pipeline.console import some
from pipeline.errors import PcocError
from pipeline.sources.names import check_name

MAX_DEPTH = 100  # Levels of a taxonomy. The tree of life has about 40.


def check_known(labels: Iterable[str], known: Sequence[str]) -> None:
    for label in labels:
        if label not in known:
            raise PcocError(f"There is no class {label!r}. The classes are: {some(known, 20) or 'none'}.")


@dataclass(frozen=True)
class ClassEntry:
    name: str
    into: str | None = None  # The class that it was merged into. Its images keep their id, so a merge can be undone.
    parent: str | None = None  # An id. A parent is an entry too, whether or not it has images.
    junk: bool = False
    good: bool = False  # Its images are parts with no defect.
    words: str | None = None  # Its name and any description, as they were given to a text tower.
    named_at: str | None = None  # Since when it has had words, in ISO 8601.

    def differences(self, other: "ClassEntry") -> list[str]:
        """The names of the fields in which the two differ."""
        return [own.name for own in fields(self) if getattr(self, own.name) != getattr(other, own.name)]


Edit = tuple[ClassEntry | None, ClassEntry | None]  # Before and after.


@dataclass(frozen=True)
class Catalogue:
    """An entry outlives its images, since rejections and steps to undo may still refer to it."""

    entries: dict[str, ClassEntry] = field(default_factory=dict)

    @classmethod
    def of(cls, record: Mapping[str, Mapping[str, Any]]) -> "Catalogue":
        return cls({class_id: ClassEntry(**entry) for class_id, entry in record.items()})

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

    def __getitem__(self, name: str) -> ClassEntry:
        return self.entries[self.ids[name]]

    def _line(self, name: str) -> Iterator[str]:
        """The class and then its parents, from the nearest up. A merge may have closed a circle."""
        met = set()
        while name not in met:
            yield name
            met.add(name)
            name = self.names.get(self[name].parent or "", name)

    @cached_property
    def lineages(self) -> dict[str, list[str]]:
        """The parents of each class that has one."""
        lines = (list(self._line(name)) for name in self.ids)
        return {name: parents for name, *parents in lines if parents}

    @cached_property
    def junk(self) -> set[str]:
        """The children of a junk class are junk."""
        return {name for name in self.ids if any(self[one].junk for one in (name, *self.lineages.get(name, ())))}

    @cached_property
    def words(self) -> dict[str, list[str]]:
        """By name, the words of each class that has some. A merged class has those of all that it was made from."""
        found = defaultdict(list)
        for class_id, entry in self.entries.items():
            if entry.words:
                found[self.names[class_id]].append(entry.words)
        return dict(found)

    def with_words(self, words: Mapping[str, str | None], when: str | None = None) -> "Catalogue":
        """They take the place of those that these classes had."""
        wider = self.with_names(words)
        entries = dict(wider.entries)
        for class_id, entry in wider.entries.items():
            if wider.names[class_id] in words:
                own = None if entry.into else words[entry.name]
                entries[class_id] = replace(entry, words=own, named_at=own and (entry.named_at or when))
        return Catalogue(entries)

    def with_parents(self, parents: Mapping[str, str | None]) -> "Catalogue":
        names = [name for pair in parents.items() for name in pair if name is not None]
        for name in names:
            check_name(name)
        wider = self.with_names(names)
        entries = dict(wider.entries)
        for name, parent in parents.items():
            entries[wider.ids[name]] = replace(wider[name], parent=parent and wider.ids[parent])
        later = Catalogue(entries)
        for name in later.ids:
            line = list(islice(later._line(name), MAX_DEPTH + 1))
            if len(line) > MAX_DEPTH:
                raise PcocError(f"{name!r} is more than the limit of {MAX_DEPTH} levels deep in the taxonomy.")
            if name in parents and later.names.get(later[line[-1]].parent or "") == name:
                raise PcocError(f"{name!r} would be a parent of itself.")
        return later

    def with_names(self, names: Iterable[str]) -> "Catalogue":
        fresh = {uuid.uuid4().hex[:16]: ClassEntry(name) for name in dict.fromkeys(names) if name not in self.ids}
        return Catalogue(self.entries | fresh) if fresh else self

    def marked(self, names: Iterable[str], **values: Any) -> "Catalogue":
        changed = {self.ids[name]: replace(self[name], **values) for name in names}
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

    def edited(self, edits: Mapping[str, Edit]) -> "Catalogue":
        """After edits that may have been made to an older catalogue."""
        both = {class_id: (old or ClassEntry(new.name), new) for class_id, (old, new) in edits.items() if new}
        added = {class_id: ClassEntry(new.name) for class_id, (_, new) in both.items() if class_id not in self.entries}
        now = Catalogue(self.entries | added)

        def change(class_id: str, **values: Any) -> None:
            now.entries[class_id] = replace(now.entries[class_id], **values)

        for class_id, (old, new) in both.items():
            if old.into and not new.into:
                change(class_id, into=None)
        for class_id, (old, new) in both.items():
            if new.into and new.into != old.into and now.root(class_id) != now.root(new.into):
                change(now.root(class_id), into=now.root(new.into))
        for class_id, (old, new) in both.items():
            target = class_id if new.into else now.root(class_id)  # Another writer may have merged it meanwhile.
            change(target, **{name: getattr(new, name) for name in new.differences(old) if name != "into"})
        first: dict[str, str] = {}
        for class_id, entry in now.entries.items():  # Two writers who give one name mean one class.
            if not entry.into and first.setdefault(entry.name, class_id) != class_id:
                change(class_id, into=first[entry.name])
        return now

    def restoring(self, values: Mapping[str, Mapping[str, Any]], known: Collection[str]) -> dict[str, Edit]:
        """The edits that give entries these earlier values. `known` are the classes that are in use."""
        wanted = {class_id: replace(self.entries[class_id], **own) for class_id, own in values.items()}
        for class_id, entry in list(wanted.items()):
            other = self.ids.get(entry.name, class_id)
            rival = wanted.get(other, self.entries[other])
            if other == class_id or entry.into or rival.into or rival.name != entry.name:
                continue
            if entry.name in known:
                raise PcocError(f"There is another class {entry.name!r} now. Rename it first. Nothing was changed.")
            wanted[other] = replace(rival, into=class_id)
        return {class_id: (self.entries[class_id], entry) for class_id, entry in wanted.items()}
