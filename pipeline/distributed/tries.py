"""An actor that counts. It has a module of its own, so that its process need not import torch."""

from collections import Counter


class Tries:
    """Counts how often each item was begun. Ray Data would restart an actor that an item kills for ever."""

    def __init__(self) -> None:
        self.counts = Counter[int]()

    def begin(self, number: int) -> int:
        self.counts[number] += 1
        return self.counts[number]
