"""What reviewers have said of an image. Each statement belongs to its reviewer, whose undo takes back no other."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Said = Literal["confirmed", "rejected", "checked", "accepted", "skipped", "taken back"]


class Statement(NamedTuple):
    said: Said
    class_id: str | None = None
    by: str | None = None
    at: str | None = None  # In ISO 8601.
    window: str | None = None  # Of the review page. It tells reviewers apart, since two may type one name.


def in_order(statements: Iterable[Statement]) -> tuple[Statement, ...]:
    """The oldest first. One from outside the page was there before any reviewer saw the image."""
    return tuple(sorted(dict.fromkeys(statements), key=lambda one: (one.window is not None, one.at or "", one.said)))


def restated(statements: Iterable[Statement], new: Statement) -> tuple[Statement, ...]:
    """It takes the place of what its reviewer said before. They may reject several classes."""

    def replaced(old: Statement) -> bool:
        same_subject = old.said == new.said and (new.said != "rejected" or old.class_id == new.class_id)
        return same_subject and old.window == new.window

    return in_order([*(old for old in statements if not replaced(old)), new])


@dataclass(frozen=True, slots=True)
class Mark:
    """The statements on an image that teach nothing. Confirmations are kept with its `Example`."""

    statements: tuple[Statement, ...] = ()

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Mark":
        """Before version 9, a mark had one field for each kind of statement."""
        statements = [Statement(*stored) for stored in record.get("statements", ())]
        statements += [Statement("rejected", class_id) for class_id in record.get("rejected", ())]
        if record.get("skipped"):
            statements.append(Statement("skipped"))
        if record.get("checked"):
            statements.append(Statement("checked", record["checked"], record["checked_by"], record.get("checked_at")))
        return cls(in_order(statements))

    def record(self) -> dict[str, Any]:
        return {"statements": self.statements}

    def all(self, said: Said) -> list[Statement]:
        return [one for one in self.statements if one.said == said]

    def last(self, said: Said) -> Statement | None:
        return next((one for one in reversed(self.statements) if one.said == said), None)

    def without(self, *said: Said) -> "Mark":
        return Mark(tuple(one for one in self.statements if one.said not in said))


NO_MARK = Mark()
