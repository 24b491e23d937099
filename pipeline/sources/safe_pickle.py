"""Reads pickles of plain containers and NumPy arrays. Nothing that a pickle names is ever imported."""

import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core import multiarray, numeric

from pipeline.errors import PcocError
from pipeline.images import decoding as images


class _ArrayType:
    """Stands for `ndarray`, which could be called to lay objects over raw bytes."""


def _empty_array(_kind: Any, _shape: Any, _dtype: Any) -> np.ndarray:
    return np.empty(0, np.uint8)  # The pickle's next instruction fills it.


def _latin1(text: str, _encoding: str) -> bytes:
    return text.encode("latin1")  # How protocol 2 spells bytes.


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _ArrayType,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "_reconstruct"): _empty_array,
    ("numpy.core.multiarray", "scalar"): multiarray.scalar,
    ("numpy.core.numeric", "_frombuffer"): numeric._frombuffer,  # type: ignore[attr-defined]
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): defaultdict,
    ("_codecs", "encode"): _latin1,
    **{("builtins", kind.__name__): kind for kind in (list, dict, set, frozenset, bytes, bytearray, range)},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins"), name)
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, which could run code. Only plain containers and NumPy arrays are read"
            )
        return _ALLOWED[key]


def describe_start(file: Path) -> str | None:
    with file.open("rb") as stream:
        return images.describe_start(stream.read(200))


def load_pickle(file: Path) -> Any:
    try:
        with file.open("rb") as stream:
            return _Unpickler(stream, encoding="bytes").load()
    except Exception as error:  # A damaged pickle can raise anything.
        raise PcocError(f"{file} is not a readable pickle: {describe_start(file) or f'{error}.'}") from None
