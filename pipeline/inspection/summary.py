"""How many parts passed, and how many were rejected for each type of defect."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pipeline.knowledge.state import Knowledge
from pipeline.sources.dates import DAY
from pipeline.sources.items import Facts


@dataclass(frozen=True)
class Line:
    name: str
    parts: int
    share: float  # Of all parts.
    is_type: bool = False


@dataclass(frozen=True)
class Summary:
    title: str  # A day, or "all".
    parts: int
    lines: list[Line]  # Passed, rejected, each taught type, and the new ones.


def _day(facts: Facts) -> str:
    return (facts.time or facts.date or "")[:DAY]


def _summary(knowledge: Knowledge, title: str, labels: Counter[str | None]) -> Summary:
    total = labels.total()
    types = [label for label in sorted(knowledge.labels, key=str.casefold) if not knowledge.classes[label].good]
    by_type = [*((label, labels[label]) for label in types), ("of a new type", labels[None])]
    rejected = sum(count for _, count in by_type)
    lines = [Line(name, count, count / total) for name, count in (("passed", total - rejected), ("rejected", rejected))]
    lines += [Line(name, count, count / total, is_type=True) for name, count in by_type]
    return Summary(title, total, lines)


def summaries(knowledge: Knowledge, parts: Iterable[tuple[Facts, str | None]]) -> list[Summary]:
    """Of parts with their labels. If they are of several days, each day has its own before that of all."""
    days = defaultdict[str, Counter[str | None]](Counter)
    for facts, label in parts:
        days[_day(facts)][label] += 1
    if len(days) < 2:
        return [_summary(knowledge, day or "all", labels) for day, labels in days.items()]
    by_day = [_summary(knowledge, day or "no date", days[day]) for day in sorted(days)]
    return [*by_day, _summary(knowledge, "all", sum(days.values(), Counter()))]
