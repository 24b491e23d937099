"""The random draw. Each image has a fixed place in a shuffled order, and a draw is the start of that order. So it
needs no record, it can be extended, and images that were picked by hand cannot pass for one."""

import hashlib

import numpy as np


def lot(image: str) -> int:
    """An image's place, from its id."""
    return int.from_bytes(hashlib.blake2b(image.encode(errors="backslashreplace"), digest_size=7).digest())


def in_order(lots: np.ndarray, taught: np.ndarray) -> np.ndarray:
    """The rows that can be drawn. A taught image is known already."""
    rows = np.flatnonzero(~taught)
    return rows[lots[rows].argsort(kind="stable")]


def drawn(lots: np.ndarray, taught: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """(N,): which of the `listed` images are an unbroken start of the order."""
    order, found = in_order(lots, taught), np.zeros(len(lots), bool)
    found[order] = np.logical_and.accumulate(listed[order])
    return found
