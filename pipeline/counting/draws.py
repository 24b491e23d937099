"""The random draw. Each image or burst has a fixed place in a shuffled order, and a draw is the start of that order.
So it needs no record, it can be extended, and images that were picked by hand cannot pass for one."""

import hashlib

import numpy as np

GAP = 5  # A draw goes on past an image that was left out, if more than so many answers follow it.
_LOTS = 2**56
_STIR = 0x9E3779B97F4A7D


def lot(image: str) -> int:
    """An image's place, from its id. Copies of a file share it."""
    return int.from_bytes(hashlib.blake2b(image.encode(errors="backslashreplace"), digest_size=7).digest())


def burst_lots(lots: np.ndarray, bursts: np.ndarray) -> np.ndarray:
    """The frames of a burst share a place. An image whose burst is -1 keeps its own."""
    members = np.flatnonzero(bursts >= 0)
    least = np.full(bursts.max(initial=-1) + 1, _LOTS - 1)
    np.minimum.at(least, bursts[members], lots[members])
    places = lots.copy()
    places[members] = (least * _STIR % _LOTS)[bursts[members]]  # Or long bursts would come first.
    return places


def reached(listed: np.ndarray, answered: np.ndarray) -> int:
    """How far along the order a draw has been checked. An image before that with no answer could not be told."""
    steps = np.select([answered, listed], [1, 0], -GAP)
    return int(np.r_[0, steps.cumsum()].argmax())
