"""Taught images, as an immutable collection. Every change gives a new one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.images.decoding import Box
from pipeline.knowledge.catalogue import Catalogue
from pipeline.knowledge.marks import Statement
from pipeline.model.embedder import Embedded
from pipeline.sources.items import A_GUESS

Key = tuple[str, str]  # A label, and an image's id.
NO_FEATURES = np.empty(0, np.float32)
_OF_THE_IMAGE = ("source", "content", "box", "sample", "date", "time", "frame", "burst")
_STORED = ("class_id", "group", *_OF_THE_IMAGE, "confirmed_by", "confirmed_at", "statements")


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
    time: str | None = None
    """When it was taken, in ISO 8601."""
    frame: int | None = None
    """Of its file, if that is a clip."""
    burst: str | None = field(default=None, repr=False)
    """A name that the frames of one burst share."""
    statements: tuple[Statement, ...] = field(default=(), repr=False, compare=False)
    """What each reviewer on the page confirmed it as, the oldest first. Its label is that of the last."""

    @property
    def key(self) -> Key:
        return self.label, self.id

    @property
    def name(self) -> str:
        return self.source or self.id

    @property
    def guessed(self) -> bool:
        """Whether its label is another model's, which no person has confirmed."""
        return self.confirmed_by == A_GUESS

    @property
    def embedded(self) -> Embedded:
        return Embedded(self.pixels or self.id, self.features, self.content)

    @property
    def confirmations(self) -> tuple[Statement, ...]:
        """If it was taught outside the page, that lesson is its only one."""
        return self.statements or (Statement("confirmed", self.class_id, self.confirmed_by, self.confirmed_at),)

    def confirmed(self, confirmations: tuple[Statement, ...], names: Mapping[str, str]) -> "Example":
        """With the label of the last, and the name of the first person who gave that. `names` are by class id."""
        class_id = confirmations[-1].class_id or ""
        label = names[class_id]
        agreeing = [one for one in confirmations if names[one.class_id or ""] == label]
        witness = min(agreeing, key=lambda one: (one.by == A_GUESS, not one.by))
        return replace(
            self,
            label=label,
            class_id=class_id,
            group=self.group if label == self.label else None,
            confirmed_by=witness.by,
            confirmed_at=witness.at,
            statements=confirmations if any(one.window is not None for one in confirmations) else (),
        )

    def record(self) -> dict[str, Any]:
        """What is stored of it, whichever the encoder and the class's name."""
        return {name: value for name in _STORED if (value := getattr(self, name)) not in (None, "", ())}


Held = tuple[Example, ...]  # One image, under each of its labels. Nearly always there is one.


def records(held: Held | None) -> list[dict[str, Any]] | None:
    return [example.record() for example in held] if held else None


def same(first: Held | None, second: Held | None) -> bool:
    if not (first and second):
        return not (first or second)
    return first is second or (len(first[0].features) == len(second[0].features) and records(first) == records(second))


def with_features(held: Held, features: np.ndarray = NO_FEATURES, pixels: str | None = None) -> Held:
    return tuple(replace(example, features=features, pixels=pixels) for example in held)


def _taught_again(new: Example, earlier: Held) -> Example:
    """It keeps what the new lesson does not tell. Its group belongs to its class."""
    new = replace(new, **{name: getattr(earlier[0], name) for name in _OF_THE_IMAGE if getattr(new, name) is None})
    old = next((example for example in earlier if example.label == new.label), None)
    if old is None:
        return new
    keeps_its_witness = not old.guessed and (old.confirmed_by or new.guessed)
    return replace(
        new,
        class_id=old.class_id,
        group=new.group or old.group,
        confirmed_by=old.confirmed_by if keeps_its_witness else new.confirmed_by,
        confirmed_at=old.confirmed_at,
        statements=old.statements,
    )


@dataclass(frozen=True)
class Examples:
    by_id: dict[str, Held] = field(default_factory=dict)
    missing: dict[str, Held] = field(default_factory=dict)
    """Images that could not be found for this model. They have no features and are not used, but keep their labels."""

    @classmethod
    def holding(cls, images: Mapping[str, Held]) -> "Examples":
        embedded = {image: held for image, held in images.items() if len(held[0].features)}
        return cls(embedded, {image: held for image, held in images.items() if image not in embedded})

    @classmethod
    def of(cls, examples: Iterable[Example]) -> "Examples":
        found = defaultdict[str, dict[str, Example]](dict)
        for example in examples:
            found[example.id][example.label] = example
        return cls.holding({image: tuple(held.values()) for image, held in found.items()})

    @cached_property
    def with_missing(self) -> dict[str, Held]:
        return self.by_id | self.missing if self.missing else self.by_id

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
        return {held[0].content: image for image, held in self.with_missing.items() if held[0].content}

    def id_of(self, image: Embedded) -> str:
        """Two files are one image if their content is. Where either side has no file, their pixels decide."""
        if image.content in self._by_content:
            return self._by_content[image.content]
        alike = self.by_pixels.get(image.hash)
        return alike.id if alike and not (alike.content and image.content) else image.id

    def features(self, width: int) -> Tensor:
        return torch.from_numpy(np.stack([e.features for e in self])) if len(self) else torch.empty(0, width)

    def shuffled(self) -> list[Example]:
        """In an order that is as good as random, and does not depend on when or in which form they were taught."""
        return sorted(self, key=lambda example: example.pixels or example.id)

    def updated(self, images: Mapping[str, Held | None]) -> "Examples":
        """Those that differ go to the end."""
        changed = {image: held for image, held in images.items() if not same(self.with_missing.get(image), held)}
        if not changed:
            return self
        by_id = dict(self.by_id)
        missing = dict(self.missing)
        for image, held in changed.items():
            by_id.pop(image, None)
            missing.pop(image, None)
            if held:
                (by_id if len(held[0].features) else missing)[image] = held
        return Examples(by_id, missing)

    def add(self, examples: Iterable[Example]) -> "Examples":
        """An image that is here under another label moves."""
        here = self.with_missing
        given = Examples.of(e if e.id in here else replace(e, id=self.id_of(e.embedded)) for e in examples).with_missing
        again = {image: tuple(_taught_again(e, here[image]) for e in given[image]) for image in given if image in here}
        return self.updated(given | again)

    def remove(self, keys: Collection[Key]) -> "Examples":
        here = self.with_missing
        return self.updated({image: tuple(e for e in here.get(image, ()) if e.key not in keys) for _, image in keys})

    def without_class(self, label: str) -> "Examples":
        return self.remove(
            {(label, image) for image, held in self.with_missing.items() for e in held if e.label == label}
        )

    def without_features(self) -> "Examples":
        return Examples({}, {image: with_features(held) for image, held in self.with_missing.items()})

    def named(self, catalogue: Catalogue) -> "Examples":
        """With the present names of their classes."""
        names = catalogue.names
        stale = {
            image: tuple(replace(e, label=names[e.class_id]) for e in held)
            for image, held in self.with_missing.items()
            if any(e.label != names[e.class_id] for e in held)
        }
        return Examples.holding(self.with_missing | stale) if stale else self
