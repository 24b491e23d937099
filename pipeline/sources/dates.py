"""Dates and times as people, cameras and spreadsheets write them. They become ISO 8601, with a zone only if given."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property, lru_cache

from pipeline.errors import PcocError

DAY = len("2024-03-31")
CLOCK = len("2024-03-31T12:00:00")
_YEARS = range(1801, 2200)
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4})(?:([-/._:])(\d\d?)\2(\d\d?)|(\d\d)(\d\d))(?!\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})")
_WITH_A_MONTH = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_TIME_OF_DAY = re.compile(
    r"[T ,_]+(?:(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?|(?P<digits>\d{5,6}))"
    r" ?(?P<half>[ap]\.?m\.?)? ?(?:(?P<utc>Z|UTC|GMT)|(?P<offset>[+-]\d\d(?::?\d\d)?)|[A-Z]{3,5})?$",
    re.IGNORECASE,
)


def date_in(text: str) -> str | None:
    """The first date with its year first."""
    for found in _YEAR_FIRST.finditer(text):
        with suppress(ValueError):
            day = date(*(int(part) for part in found.groups() if part and part.isdigit()))
            return day.isoformat() if day.year in _YEARS else None
    return None


@lru_cache(2**14)
def _readings(text: str) -> dict[str, str]:
    """The days that it could be, by whether the `day` or the `month` comes first."""
    if found := date_in(text[:DAY]):
        return {"day": found, "month": found}
    for form in _WITH_A_MONTH:
        with suppress(ValueError):
            found = datetime.strptime(" ".join(re.findall(r"\w+", text)), form).date().isoformat()
            return {"day": found, "month": found}
    readings = {}
    if numbers := _YEAR_LAST.fullmatch(text):
        first, mark, second, year = numbers.groups()
        readings["day"] = date_in(f"{year}-{second}-{first}")
        readings["month"] = None if mark == "." else date_in(f"{year}-{first}-{second}")
    return {order: day for order, day in readings.items() if day}


def _parted(text: str) -> tuple[str, re.Match[str] | None]:
    clock = _TIME_OF_DAY.search(text[:60])
    return text[: clock.start()] if clock else text, clock


def _at(day: str, clock: re.Match[str]) -> str:
    digits = clock["digits"] or f"{clock['hour']}{clock['minute']}{clock['second'] or '00'}"
    hour = int(digits[:-4])
    if clock["half"]:
        hour = hour % 12 + 12 * clock["half"].lower().startswith("p")
    zone = "Z" if clock["utc"] else clock["offset"] or ""
    return datetime.fromisoformat(f"{day}T{hour:02}{digits[-4:]}{zone}").isoformat()


@dataclass(frozen=True)
class Dates:
    """Reads the cells of one column. Whether 01/02/2024 has its day first is settled by the `others`."""

    others: Callable[[], Iterable[str]] = tuple

    @cached_property
    def _orders(self) -> set[str]:
        readings = filter(None, (_readings(_parted(cell)[0]) for cell in self.others()))
        return {"day", "month"}.intersection(*{frozenset(own) for own in readings})

    def read(self, cell: str, where: str) -> str | None:
        """A day, or a day and a time."""
        if not cell:
            return None
        with suppress(ValueError):
            if len(cell) >= CLOCK and (moment := datetime.fromisoformat(cell)).year in _YEARS:
                return moment.isoformat(timespec="seconds")
        text, clock = _parted(cell)
        readings = _readings(text)
        days = set(readings.values())
        if len(days) > 1:
            days = {readings[order] for order in self._orders}
        if len(days) != 1:
            raise PcocError(f"{where}: write the date {cell!r} with its year first, as in 2024-03-31.")
        try:
            return _at(days.pop(), clock) if clock else days.pop()
        except ValueError:
            raise PcocError(f"{where}: {cell!r} has no such time of day.") from None


def time_in(text: object) -> str | None:
    """Of what a camera wrote. One whose clock was never set writes zeros or blanks."""
    with suppress(PcocError):
        found = Dates().read(text.strip("\0 "), "") if isinstance(text, str) else None
        return found if found and len(found) > DAY else None
    return None
