"""Taught images, as an immutable collection. Every change gives a new one."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pipeline.errors import PcocError

MAX_NAME = 1000  # Characters.
Key = tuple[str, str]  # A label, and an image's id.


@dataclass(frozen=True)
class Example:
    """One taught image."""

    label: str
    id: str
    """A hash of the pixels that the encoder sees."""
    features: np.ndarray = field(repr=False, compare=False)
    """The backbone's, so that all that follows it can be fitted again."""
    group: str | None = None
    source: str | None = None
    """The file that it was taught from."""
    thumbnail: bytes | None = field(default=None, repr=False, compare=False)
    """Held only until it is saved. Use `Recognizer.thumbnail`."""

    @property
    def key(self) -> Key:
        return self.label, self.id


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise PcocError("Labels and groups must be strings.")
    if len(name) > MAX_NAME:
        raise PcocError(f"The name {name[:30]!r}… is over the limit of {MAX_NAME:,} characters.")


def spelled(label: str, known: Collection[str]) -> str:
    """The label as a recogniser has it: macOS decomposes accents."""
    return label if label in known else unicodedata.normalize("NFC", label)


@dataclass(frozen=True)
class Examples:
    by_key: dict[Key, Example] = field(default_factory=dict)

    @classmethod
    def of(cls, examples: Iterable[Example]) -> "Examples":
        return cls({example.key: example for example in examples})

    def __len__(self) -> int:
        return len(self.by_key)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.by_key.values())

    @cached_property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for label, _ in self.by_key))

    @cached_property
    def features_by_id(self) -> dict[str, np.ndarray]:
        return {example.id: example.features for example in self}

    def features(self, width: int) -> Tensor:
        return torch.from_numpy(np.stack([e.features for e in self])) if len(self) else torch.empty(0, width)

    def shuffled(self) -> list[Example]:
        """In an order that is as good as random, and does not depend on when they were taught."""
        return sorted(self, key=lambda example: example.id)

    def add(self, examples: Iterable[Example]) -> "Examples":
        """An image that is here under another label moves. One with the same label takes its new group and source."""
        given = {example.key: example for example in examples}
        ids = {image for _, image in given}
        kept = {key: example for key, example in self.by_key.items() if key[1] not in ids or key in given}
        for key in given.keys() & kept.keys():
            old, new = kept[key], given[key]
            given[key] = replace(new, group=new.group or old.group, source=new.source or old.source)
        return Examples(kept | given)

    def remove(self, keys: Collection[Key]) -> "Examples":
        return Examples({key: example for key, example in self.by_key.items() if key not in keys})

    def without_class(self, label: str) -> "Examples":
        return Examples.of(example for example in self if example.label != label)

    def rename(self, labels: Collection[str], new: str) -> "Examples":
        """Groups of different classes stay different."""

        def renamed(example: Example) -> Example:
            merging = example.group and (len(labels) > 1 or new in self.labels)
            return replace(example, label=new, group=f"{example.label}/{example.group}" if merging else example.group)

        return Examples.of(renamed(e) if e.label in labels and e.label != new else e for e in self)

    def changes_since(self, earlier: "Examples") -> tuple[list[Key], list[Example]]:
        """What was removed, and what was added or altered."""
        removed = [key for key in earlier.by_key if key not in self.by_key]
        return removed, [e for key, e in self.by_key.items() if (old := earlier.by_key.get(key)) is not e and old != e]

    def with_changes(self, earlier: "Examples", later: "Examples") -> "Examples":
        """These examples, after what another writer did to get from `earlier` to `later`."""
        removed, added = later.changes_since(earlier)
        return self.remove(set(removed)).add(added)
