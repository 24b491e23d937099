"""Finds the files that a list names, although the list may come from another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from pipeline.errors import PcocError
from pipeline.sources.files import is_media
from pipeline.sources.names import class_name

_ABSOLUTE = re.compile(r"([A-Za-z]:)?/")


def unescaped(name: str) -> str:
    """We write a byte of a file's name that is not UTF-8 as \\udcXX."""
    if "\\" not in name:
        return name
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), name)


def _forward(name: str) -> str:
    return unescaped(name).replace("\\", "/")


class Finder:
    """Looks in each of the `folders`: for the name itself, and then in another letter case or without its ending."""

    def __init__(self, file: Path, folders: Sequence[Path], names: Sequence[str], moved: bool) -> None:
        """`names` are the list's. Absolute ones lose their first folders if they were `moved`, or lead nowhere."""
        self.file = file
        self.folders = folders
        self._listed: dict[Path, dict[str, list[Path]]] = {}
        some = [name for name in map(_forward, names[:: max(1, len(names) // 50)]) if _ABSOLUTE.match(name)]
        tails = ((n, "/".join(parts[n:])) for parts in (name.split("/") for name in some) for n in range(1, len(parts)))
        lost = moved or not any(map(os.path.isfile, some))
        # One cut for the whole list, since files in different folders often share a name.
        fits = (n for n, tail in tails if lost and tail[:1] != "/" and any(os.path.isfile(f / tail) for f in folders))
        self.dropped = min(fits, default=0)

    def _near(self, place: Path) -> list[Path]:
        if place.parent not in self._listed:
            index = self._listed[place.parent] = defaultdict(list)
            for path in filter(is_media, sorted(place.parent.iterdir()) if os.path.isdir(place.parent) else ()):
                for name in (path.name, path.stem):
                    index[class_name(name).casefold()].append(path)
        return self._listed[place.parent].get(class_name(place.name).casefold(), [])

    def __call__(self, name: str, label: str = "") -> Path:
        """A file that is nowhere gets the first place in which it could be."""
        spellings = [_forward(name), unescaped(name)]
        if self.dropped and _ABSOLUTE.match(spellings[0]):
            spellings = ["/".join(spellings[0].split("/")[self.dropped :])]
        places = []
        for one, folder, middle in product(dict.fromkeys(spellings), self.folders, dict.fromkeys(("", label))):
            places.append(folder / middle / one if middle else folder / one)
            if os.path.isfile(places[-1]):
                return places[-1]
        near = next(filter(None, map(self._near, places)), places[:1])
        if len(near) > 1:
            raise PcocError(
                f"{self.file}: {name!r} could be {' or '.join(map(str, near[:3]))}. Give the whole file name."
            )
        return near[0]


def check_found(file: Path, paths: Sequence[Path]) -> None:
    if paths and not any(map(os.path.isfile, paths)):
        raise PcocError(f"None of the images in {file} is there, such as {paths[0]}. Name their folder with --images.")
