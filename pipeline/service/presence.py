"""Which card each reviewer has open. It is only a hint, so it is not stored."""

import threading
import time
from collections import defaultdict
from typing import NamedTuple

GONE_SECONDS = 20  # Since a window last asked for news.


class _Seat(NamedTuple):
    card: str
    name: str
    at: float


class Presence:
    def __init__(self) -> None:
        self._seats: dict[str, _Seat] = {}  # By window.
        self._lock = threading.Lock()

    def visit(self, window: str, name: str, card: str | None, cards: list[str]) -> dict[str, list[str]]:
        """By card, the names of the others who have it open.

        A window that has no `card` yet is given the first free one of `cards`, so that two who come at once differ.
        """
        now = time.monotonic()
        with self._lock:
            others = {key: seat for key, seat in self._seats.items() if key != window and now < seat.at + GONE_SECONDS}
            elsewhere = defaultdict[str, list[str]](list)
            for seat in others.values():
                elsewhere[seat.card].append(seat.name or "another window")
            if card is None:
                card = next((key for key in cards if key not in elsewhere), "")
            self._seats = others | ({window: _Seat(card, name, now)} if window and card else {})
        return dict(elsewhere)
