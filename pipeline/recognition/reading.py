"""Turns users' paths and pictures into the encoder's input."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from pipeline.console import warn
from pipeline.data.framing import frame
from pipeline.data.images import UnreadableImage, decode
from pipeline.data.sources.parts import class_name, is_image, walk
from pipeline.errors import PcocError
from pipeline.schema import Framing

BATCH = 64
T = TypeVar("T")


@dataclass(frozen=True)
class Framed:
    pixels: np.ndarray

    @property
    def hash(self) -> str:
        """Of what the encoder sees, so a file, its copy and its PIL image are one and the same."""
        return hashlib.sha256(self.pixels.tobytes()).hexdigest()[:32]


Picture = str | os.PathLike[str] | Image.Image | bytes | Framed


def read(picture: Picture, framing: Framing) -> Framed:
    if isinstance(picture, Framed):
        return picture
    if not isinstance(picture, str | os.PathLike | Image.Image | bytes):
        raise PcocError(f"An image must be a path, a PIL image or a file's bytes, not {type(picture).__name__}.")
    source = picture if isinstance(picture, Image.Image | bytes) else Path(picture).expanduser()
    try:
        return Framed(frame(decode(source), framing))
    except UnreadableImage as error:
        raise PcocError(f"Cannot read {source if isinstance(source, Path) else 'an image'}: {error}.") from None


def batched(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, BATCH)):
        yield batch


def readable(paths: list[Path], framing: Framing) -> Iterator[tuple[Path, Framed]]:
    """For commands: an unreadable file is reported and does not stop the rest."""
    failed = 0
    for path in paths:
        try:
            yield path, read(path, framing)
        except PcocError as error:
            warn(str(error))
            failed += 1
    if failed == len(paths):
        raise PcocError("None of the images can be read.")
    if failed:
        warn(f"Left out {failed:,} of {len(paths):,} files.")


def images_under(folder: Path) -> list[Path]:
    files = list(walk(folder))
    images = [path for path in files if is_image(path)]
    if not images:
        raise PcocError(f"{folder} holds no images.")
    if len(images) < len(files):
        other = next(path for path in files if not is_image(path))
        warn(f"Ignored {len(files) - len(images):,} files that are not named as images, such as {other}.")
    return images


def labelled_folder(folder: Path) -> dict[Path, tuple[str, str | None]]:
    """Each image's class, which is its top sub-folder, and its group, which is the folder below that."""
    if not folder.is_dir():
        raise PcocError(f"There is no folder {folder}.")
    places = {path: [class_name(part) for part in path.relative_to(folder).parts[:-1]] for path in images_under(folder)}
    found = {path: (parts[0], parts[1] if len(parts) > 1 else None) for path, parts in places.items() if parts}
    if not found:
        raise PcocError(f"{folder} has no class folders. Put each class's images in a sub-folder named after it.")
    if len(found) < len(places):
        warn(f"Ignored {len(places) - len(found):,} images that lie in {folder} itself and so have no class.")
    return found
