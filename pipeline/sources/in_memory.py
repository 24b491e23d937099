"""The forms in which a caller may hand over an image."""

import os
from collections.abc import Iterable

import numpy as np
from PIL import Image

from pipeline.errors import PcocError
from pipeline.images.decoding import Content, Cut, UnreadableImage
from pipeline.locations import user_path
from pipeline.sources.files import read_file

Picture = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
Pictures = Iterable[Picture] | Picture


def is_picture(value: object) -> bool:
    """An array of four dimensions is a batch, and so is one of three that does not end in 1, 3 or 4 channels."""
    if isinstance(value, np.ndarray):
        return value.ndim == 2 or (value.ndim == 3 and value.shape[-1] in (1, 3, 4))
    return isinstance(value, str | os.PathLike | bytes | Image.Image)


def picture_content(picture: Picture | Cut | UnreadableImage) -> Content | UnreadableImage:
    """What `decode` takes, or the reason that there is nothing."""
    if isinstance(picture, bytes | Image.Image | Cut | UnreadableImage):
        return picture
    if isinstance(picture, str | os.PathLike):
        return read_file(user_path(picture))
    if not isinstance(picture, np.ndarray):
        raise PcocError(
            f"An image must be a path, a PIL image, a uint8 array or a file's bytes, not {type(picture).__name__}."
        )
    if picture.dtype != np.uint8 or not is_picture(picture):
        raise PcocError(
            f"An array must be uint8, of shape (height, width) or (height, width, 3) in RGB order, "
            f"not {picture.dtype} of shape {picture.shape}."
        )
    return Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture)


def name_of_picture(picture: Picture) -> str | None:
    return os.fspath(picture) if isinstance(picture, str | os.PathLike) else None
