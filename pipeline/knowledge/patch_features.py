"""What a recogniser keeps of each taught image once it has good parts. `inspection` makes and reads these."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class PatchFeatures:
    """In half precision."""

    worst: Tensor  # (W, depths, D): its most unusual patches.
    spread: Tensor  # (): the standard deviation of all its patches' distances.
    typical: Tensor  # (T, depths, D): a good part's offer to the bank. Others have none.
    close: Tensor  # Of a close look at its worst place. A good part has none.
