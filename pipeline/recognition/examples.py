"""Taught images, as an immutable collection. Every change gives a new one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.data.images import Box
from pipeline.model.embedder import Embedded
from pipeline.recognition.catalogue import Catalogue
from pipeline.recognition.copies import Spooled

Key = tuple[str, str]  # A label, and an image's id.
_FACTS = ("group", "source", "content", "box", "sample", "date", "has_copy")


@dataclass(frozen=True)
class Example:
    """One taught image."""

    label: str
    id: str
    """Its `content` when it was first taught, or for a picture with no file its `pixels`. It never changes."""
    features: np.ndarray = field(repr=False, compare=False)
    """The backbone's, so that all that follows it can be fitted again."""
    group: str | None = None
    source: str | None = None
    """The file that it was taught from."""
    thumbnail: bytes | None = field(default=None, repr=False, compare=False)
    """Held only until it is saved. Use `Recognizer.thumbnail`."""
    box: Box | None = None
    """The part of that file: left, top, right and bottom, in pixels of the upright picture."""
    sample: str | None = None
    date: str | None = None
    confirmed_by: str | None = None
    confirmed_at: str | None = field(default=None, compare=False)
    """When it got this label, in ISO 8601."""
    class_id: str = field(default="", compare=False)
    content: str | None = field(default=None, repr=False)
    """A hash of the file and the box."""
    pixels: str | None = field(default=None, repr=False, compare=False)
    """A hash of what the present encoder sees of it."""
    has_copy: bool = field(default=False, repr=False, compare=False)
    copy: Spooled | None = field(default=None, repr=False, compare=False)

    @property
    def key(self) -> Key:
        return self.label, self.id

    @property
    def embedded(self) -> Embedded:
        return Embedded(self.pixels or self.id, self.features, self.content)

    def record(self) -> dict[str, Any]:
        """What is stored of it, whichever the encoder and the class's name."""
        return {
            name: value for name in ("class_id", *_FACTS, "confirmed_by", "confirmed_at") if (value := vars(self)[name])
        }


Held = tuple[Example, ...]  # One image, under each of its labels. Nearly always there is one.


def same(first: Held | None, second: Held | None) -> bool:
    return first is second or [e.record() for e in first or ()] == [e.record() for e in second or ()]


def _again(new: Example, earlier: Held) -> Example:
    """An image that is taught again keeps what the new lesson does not tell. Its group belongs to its class."""
    old = next((e for e in earlier if e.label == new.label), None)
    kept = {name: vars(new)[name] or vars(earlier[0])[name] for name in (*_FACTS[1:], "thumbnail", "copy")}
    if old is None:
        return replace(new, **kept)
    confirmation: dict[str, Any] = {
        "confirmed_by": old.confirmed_by or new.confirmed_by,
        "confirmed_at": old.confirmed_at,
    }
    return replace(new, **kept, **confirmation, group=new.group or old.group, class_id=old.class_id)


@dataclass(frozen=True)
class Examples:
    by_id: dict[str, Held] = field(default_factory=dict)

    @classmethod
    def of(cls, examples: Iterable[Example]) -> "Examples":
        found = defaultdict[str, dict[str, Example]](dict)
        for example in examples:
            found[example.id][example.label] = example
        return cls({image: tuple(held.values()) for image, held in found.items()})

    @cached_property
    def by_key(self) -> dict[Key, Example]:
        return {example.key: example for held in self.by_id.values() for example in held}

    def __len__(self) -> int:
        return len(self.by_key)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.by_key.values())

    @cached_property
    def labels(self) -> set[str]:
        return {label for label, _ in self.by_key}

    @cached_property
    def by_pixels(self) -> dict[str, Example]:
        """Of pictures that look the same, one with no file comes first."""
        return {e.pixels or e.id: e for e in sorted(self, key=lambda example: example.content is None)}

    @cached_property
    def _by_content(self) -> dict[str, str]:
        return {example.content: example.id for example in self if example.content}

    def id_of(self, image: Embedded) -> str:
        """Two files are one image if their content is. Where either side has no file, their pixels decide."""
        if image.content and (found := self._by_content.get(image.content)):
            return found
        alike = self.by_pixels.get(image.hash)
        return alike.id if alike and not (alike.content and image.content) else image.id

    def features(self, width: int) -> Tensor:
        return torch.from_numpy(np.stack([e.features for e in self])) if len(self) else torch.empty(0, width)

    def shuffled(self) -> list[Example]:
        """In an order that is as good as random, and does not depend on when or in which form they were taught."""
        return sorted(self, key=lambda example: example.pixels or example.id)

    def updated(self, images: Mapping[str, Held | None]) -> "Examples":
        """Those that differ go to the end."""
        changed = {image: held for image, held in images.items() if not same(self.by_id.get(image), held)}
        kept = {image: held for image, held in self.by_id.items() if image not in changed}
        return Examples(kept | {image: held for image, held in changed.items() if held}) if changed else self

    def add(self, examples: Iterable[Example]) -> "Examples":
        """An image that is here under another label moves."""
        given = Examples.of(e if e.id in self.by_id else replace(e, id=self.id_of(e.embedded)) for e in examples)
        return self.updated(
            {
                image: tuple(_again(e, self.by_id[image]) for e in held) if image in self.by_id else held
                for image, held in given.by_id.items()
            }
        )

    def remove(self, keys: Collection[Key]) -> "Examples":
        return self.updated({i: tuple(e for e in self.by_id.get(i, ()) if e.key not in keys) for _, i in keys})

    def named(self, catalogue: Catalogue) -> "Examples":
        """With the present names of their classes."""
        names = catalogue.names
        stale = {
            image: tuple(replace(e, label=names[e.class_id]) for e in held)
            for image, held in self.by_id.items()
            if any(e.label != names[e.class_id] for e in held)
        }
        return Examples(self.by_id | stale) if stale else self
