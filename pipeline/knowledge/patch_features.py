"""What a recogniser keeps of each taught image once it has good parts. `inspection` makes and reads these."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class Context(NamedTuple):
    """The rest of the image, around its most unusual patches."""

    tiling: Tensor  # (4,): its width and height in pixels, and its tiles across and down.
    distances: Tensor  # (rows, columns): of all its patches, to the good ones of that time.
    places: Tensor  # (W,): of the most unusual patches among those.
    isolation: Tensor  # (W,): the distance of each to the nearest patch elsewhere in its own image.
    sample: Tensor  # (S, depths, D): patches taken by chance.
    layout: Tensor  # (h, w, D): what lies where, in cells of several patches.


@dataclass(frozen=True, eq=False)
class PatchFeatures:
    """Vectors are in half precision."""

    worst: Tensor  # (W, depths, D): its most unusual patches.
    spread: Tensor  # (): the standard deviation of all its patches' distances.
    typical: Tensor  # (T, depths, D): a good part's offer to the bank. Others have none.
    close: Tensor  # Of a close look at its worst place. A good part has none.
    context: Context | None  # None if it was stored before version 8.
