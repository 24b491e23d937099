"""The pickled and .npz caches in which MiniImageNet and TieredImageNet circulate."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from pipeline.errors import PcocError
from pipeline.images.decoding import encode
from pipeline.sources.items import NamedFile, Part, Source, split_of
from pipeline.sources.names import class_name
from pipeline.sources.safe_pickle import describe_start, load_pickle

_TIERED = re.compile(r"(.*)_(images_png\.pkl|images\.npz|labels\.pkl)", re.IGNORECASE)


def _text(value: Any) -> str:
    return class_name(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))


def _fields(file: Path, *names: str) -> list[Any]:
    content = load_pickle(file)
    found = {_text(key): value for key, value in content.items()} if isinstance(content, dict) else {}
    if not set(names) <= set(found):
        raise PcocError(f"{file} must hold a dictionary with {' and '.join(names)}.")
    return [found[name] for name in names]


def _check_pixels(file: Path, shape: tuple[int, ...], dtype: Any) -> None:
    if dtype != np.uint8 or len(shape) != 4 or shape[-1] != 3:
        raise PcocError(f"{file} must hold uint8 images of shape N x H x W x 3, not {dtype} of shape {shape}.")


def _read_mini(file: Path) -> Iterator[NamedFile]:
    for row, pixels in enumerate(_fields(file, "image_data")[0]):
        yield f"{file.name} row {row}", encode(Image.fromarray(pixels))


def _mini(root: Path, file: Path) -> Part:
    images, classes = _fields(file, "image_data", "class_dict")
    _check_pixels(file, np.shape(images), getattr(images, "dtype", type(images).__name__))
    if not isinstance(classes, dict):
        raise PcocError(f"{file}: class_dict must map each class name to its row numbers.")
    labels: list[str | None] = [None] * len(images)
    for name, rows in classes.items():
        label = _text(name)
        for row in rows:
            if not 0 <= row < len(labels):
                raise PcocError(f"{file}: class {label!r} names row {row}, but there are {len(labels)} images.")
            labels[row] = label
    return Part(labels, split_of(file, root), partial(_read_mini, file))


def _check_count(file: Path, images: int, labels: int) -> None:
    if images != labels:
        raise PcocError(f"{file} holds {images:,} images, but its labels file has {labels:,} labels.")


def _read_pngs(file: Path, count: int) -> Iterator[NamedFile]:
    buffers = load_pickle(file)
    if not isinstance(buffers, list | tuple | np.ndarray):
        raise PcocError(f"{file} must hold a list of PNG buffers.")
    _check_count(file, len(buffers), count)
    for row, buffer in enumerate(buffers):
        yield (
            f"{file.name} row {row}",
            buffer if isinstance(buffer, bytes) else np.asarray(buffer, np.uint8).tobytes(),
        )


@contextmanager
def _npz_images(file: Path) -> Iterator[tuple[IO[bytes], tuple[int, ...]]]:
    try:
        with zipfile.ZipFile(file) as archive, archive.open("images.npy") as stream:
            first = np.lib.format.read_magic(stream) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
            shape, fortran_order, dtype = read_header(stream)
            _check_pixels(file, shape, dtype)
            if fortran_order:
                raise PcocError(f"{file} is in Fortran order. Save np.ascontiguousarray(images) instead.")
            yield stream, shape
    except PcocError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
        raise PcocError(f"{file} is not a readable .npz with `images`: {describe_start(file) or error}") from None


def _read_npz(file: Path, count: int) -> Iterator[NamedFile]:
    with _npz_images(file) as (stream, shape):
        _check_count(file, shape[0], count)
        for row in range(count):
            pixels = np.frombuffer(stream.read(int(np.prod(shape[1:]))), np.uint8).reshape(shape[1:])
            yield f"{file.name} row {row}", encode(Image.fromarray(pixels))


def _tiered(root: Path, prefix: Path, files: dict[str, Path]) -> Part:
    if "labels.pkl" not in files:
        raise PcocError(f"{prefix}_labels.pkl is missing; the images beside it need it.")
    numbers, names = _fields(files["labels.pkl"], "label_specific", "label_specific_str")
    numbers = np.asarray(numbers).tolist()
    names = [_text(name) for name in names]
    if numbers and max(numbers) >= len(names):
        raise PcocError(f"{files['labels.pkl']} has the label {max(numbers)}, but only {len(names)} names.")
    # ImageNet has two classes named "crane".
    names = [f"{name} ({k})" if names.count(name) > 1 else name for k, name in enumerate(names)]
    labels = [names[k] if k >= 0 else None for k in numbers]
    for kind, read in (("images.npz", _read_npz), ("images_png.pkl", _read_pngs)):
        if kind in files:
            return Part(labels, split_of(files[kind], root), partial(read, files[kind], len(labels)))
    raise PcocError(f"{files['labels.pkl']} needs {prefix}_images.npz or {prefix}_images_png.pkl beside it.")


def _parts(root: Path, files: list[Path]) -> list[Part]:
    parts = []
    tiered: dict[Path, dict[str, Path]] = {}
    for file in files:
        if match := _TIERED.fullmatch(file.name):
            tiered.setdefault(file.with_name(match[1]), {})[match[2].lower()] = file
        elif file.suffix.lower() == ".npz":
            raise PcocError(f"{file} must be named SPLIT_images.npz, with SPLIT_labels.pkl beside it.")
        else:
            parts.append(_mini(root, file))
    return parts + [_tiered(root, prefix, members) for prefix, members in tiered.items()]


def array_source(root: Path, files: list[Path]) -> Source:
    if len(files) == 1 and (match := _TIERED.fullmatch(files[0].name)):
        files = [f for f in sorted(files[0].parent.iterdir()) if (m := _TIERED.fullmatch(f.name)) and m[1] == match[1]]
    return Source(str(files[0] if len(files) == 1 else root), files, partial(_parts, root, files))
