"""Finds the taught image that a user means."""

import os
from collections.abc import Callable

from pipeline.errors import PcocError
from pipeline.knowledge.examples import Example, Examples
from pipeline.locations import user_path
from pipeline.model.embedder import Embedded
from pipeline.sources.in_memory import Picture, name_of_picture


def _by_name(examples: Examples, name: str) -> set[str]:
    """The ids of those with this source, this start of an id, or this end of a source."""
    if name in examples.by_id:
        return {name}
    sources = (name, os.path.abspath(name))
    ids = {e.id for e in examples if e.source in sources}
    ids = ids or {e.id for e in examples if len(name) >= 8 and e.id.startswith(name)}
    return ids or {e.id for e in examples if (e.source or "").endswith(os.sep + name)}


def find_taught(examples: Examples, image: Picture | Example, embed: Callable[[Picture], Embedded]) -> list[Example]:
    """There are several if it was taught under several labels."""
    name: str | None
    if isinstance(image, Example):
        if image.key in examples.by_key:
            return [examples.by_key[image.key]]
        ids = {image.id} & examples.by_id.keys()
        name = image.name
    else:
        name = name_of_picture(image)
        at_hand = not name or os.path.isfile(user_path(name))
        ids = {examples.id_of(embed(image))} & examples.by_id.keys() if at_hand else set()
        if name and not ids:
            ids = _by_name(examples, name)
    if len(ids) != 1:
        problem = f"{len(ids)} taught images match" if ids else "No taught image matches"
        raise PcocError(f"{problem} {name or 'this image'}. `pcoc classes --images` lists their ids.")
    return list(examples.by_id[ids.pop()])
