"""Class names as people and spreadsheets respell them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from difflib import get_close_matches

from pipeline.console import encodable, some
from pipeline.errors import PcocError

MAX_NAME = 1000  # Characters.
SLIPS = 2  # Letters.


def spelled(label: str, known: Collection[str]) -> str:
    """The label as a recogniser has it. macOS decomposes accents, and most other systems do not."""
    if label in known or label.isascii():
        return label
    composed = unicodedata.normalize("NFC", label)
    return next((name for name in known if unicodedata.normalize("NFC", name) == composed), composed)


def _plain(name: str) -> str:
    """What is left of a name after a change of case, of spaces, or of the way in which a number is written."""
    text = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
    return str(Decimal(text).normalize()) if re.fullmatch(r"\+?\d{1,20}(\.\d{1,8})?(e[+-]?\d{1,3})?", text) else text


def _by_plain(names: Iterable[str]) -> dict[str, list[str]]:
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[_plain(name)].append(name)
    return spellings


def near_twins(names: Iterable[str], what: str = "classes") -> list[str]:
    """They may be slips of typing, or real classes such as "a" and "A", so they are named and not merged."""
    twins = [" and ".join(map(repr, group)) for group in _by_plain(names).values() if len(group) > 1]
    return [f"These {what} have nearly the same name, and are kept apart: {some(twins)}."] if twins else []


def respellings(labels: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """The `known` class that each of the other labels stands for, where it differs only as `7` does from `007`."""
    spellings = _by_plain(known)
    found: dict[str, str] = {}
    for label in (label for label in dict.fromkeys(labels) if label not in known):
        same = spelled(label, known)
        near = [same] if same in known else spellings.get(_plain(label), [])
        if len(near) > 1:
            raise PcocError(f"{label!r} could be the class {' or '.join(map(repr, near))}. Spell it as one of them.")
        found |= {label: near[0]} if near else {}
    return found


def misspelt(label: str, known: Collection[str]) -> list[str]:
    """The known names of which a typed label may be a respelling, or a slip of a letter or two. Digits are no slip."""
    if label in known:
        return []
    spellings = _by_plain(known)
    plain = _plain(label)
    if plain in spellings:
        return spellings[plain]

    def alike(name: str) -> bool:
        return abs(len(name) - len(plain)) <= SLIPS and re.findall(r"\d+", name) == re.findall(r"\d+", plain)

    close = get_close_matches(plain, filter(alike, spellings), cutoff=max(0.75, 1 - SLIPS / max(len(plain), 1)))
    return [name for one in close for name in spellings[one]]


def class_name(text: str) -> str:
    """One spelling for a name: macOS decomposes the accents in file names."""
    return unicodedata.normalize("NFC", encodable(text))


def class_names(labels: Iterable[str], known: Collection[str], exact: bool = False) -> dict[str, str]:
    """The class that each label stands for. Unless it is `exact`, Wren stands for a known wren."""
    names = {label: spelled(label, known) for label in labels}
    for label in names:
        check_name(label)
    near = {} if exact else respellings(names.values(), known)
    return {label: near.get(name, name) for label, name in names.items()}


def notes_on_names(names: dict[str, str]) -> Iterator[str]:
    """Of the result of `class_names`."""
    if read := [f"{label!r} as {name!r}" for label, name in names.items() if spelled(label, [name]) != name]:
        yield f"Read {some(read)}. If they are other classes, pass --exact-names."
    yield from near_twins(set(names.values()))


def check_name(name: str) -> None:
    if len(name) > MAX_NAME:
        raise PcocError(f"The name {name[:30]!r}… is over the limit of {MAX_NAME:,} characters.")
    if re.search("[\ud800-\udfff]", name):
        raise PcocError(f"The name {name[:30]!a} has a broken character, from text that was not UTF-8. Type it again.")
