"""The tokens that a transformer's frozen blocks made of some images, in a few views of each.

They stay on disk and are read a view at a time, so the system's cache holds as many as fit in memory.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeline.errors import PcocError
from pipeline.locations import Location, home

VIEWS_A_PIECE = 256


@dataclass(frozen=True)
class TokenFiles:
    """Rows number the images. An image's views follow one another, and its first is not augmented."""

    folder: Location
    top: int  # The blocks that the tokens have yet to pass.
    shape: tuple[int, int]  # (T, C) of a view, in half precision.
    views: np.ndarray  # (N,): how many each image has.

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.views) - self.views

    @property
    def view_bytes(self) -> int:
        return 2 * math.prod(self.shape)

    def piece(self, number: int) -> Location:
        return self.folder / f"{number:06}.f16"

    def numbers(self, piece: int) -> np.ndarray:
        """Of the views in a piece."""
        return np.arange(piece * VIEWS_A_PIECE, min((piece + 1) * VIEWS_A_PIECE, self.views.sum()))

    def missing(self) -> list[int]:
        """The pieces that are not there, or not whole."""
        pieces = range(math.ceil(self.views.sum() / VIEWS_A_PIECE))
        return [piece for piece in pieces if self.piece(piece).size() != len(self.numbers(piece)) * self.view_bytes]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """(N,) to (N, T, C), of the images as they are."""
        return self._read(self.starts[rows])

    def any_view(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._read(self.starts[rows] + rng.integers(self.views[rows]))

    def _read(self, numbers: np.ndarray) -> np.ndarray:
        tokens = np.empty((len(numbers), *self.shape), np.float16)
        for view, number in zip(tokens, numbers.tolist(), strict=True):
            piece, place = divmod(number, VIEWS_A_PIECE)
            try:
                with self._on_this_node(piece).open("rb", buffering=0) as file:
                    file.seek(place * self.view_bytes)
                    whole = file.readinto(view.data) == self.view_bytes
            except FileNotFoundError:
                whole = False
            if not whole:
                raise PcocError(f"{self.piece(piece)} is missing or cut short. The same command makes it again.")
        return tokens

    def _on_this_node(self, piece: int) -> Path:
        """A piece in a bucket is fetched once."""
        file = self.piece(piece)
        if file.local:
            return Path(file.path)
        copy = home().joinpath("cache", *Path(file.path).parts[-2:])
        if not copy.exists():
            Location.of(copy).write(file.read())
        return copy
