"""The random draw. Each image has a fixed place in a shuffled order, and a draw is the start of that order. So it
needs no record, it can be extended, and images that were picked by hand cannot pass for one."""

import hashlib

import numpy as np

GAP = 5  # A draw goes on past an image that was left out, if more than so many answers follow it.


def lot(image: str) -> int:
    """An image's place, from its id. Copies of a file share it."""
    return int.from_bytes(hashlib.blake2b(image.encode(errors="backslashreplace"), digest_size=7).digest())


def in_order(lots: np.ndarray, taught: np.ndarray) -> np.ndarray:
    """The rows that can be drawn. A taught image is known already, and one row stands for all copies of a file."""
    rows = np.flatnonzero(~taught)
    return rows[np.unique(lots[rows], return_index=True)[1]]


def reached(listed: np.ndarray, answered: np.ndarray) -> int:
    """How far along the order a draw has been checked. An image before that with no answer could not be told."""
    steps = np.select([answered, listed], [1, 0], -GAP)
    return int(np.r_[0, steps.cumsum()].argmax())
