"""What the terminal shows. Users' text is never read as markup or as control codes."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found.group())[1:-1], text)


def encodable(text: str) -> str:
    """For a file or a table in UTF-8. The bytes of a file's name that are not UTF-8 become escapes."""
    return text.encode(errors="backslashreplace").decode()


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def some(items: Sequence[str], limit: int = 5) -> str:
    """The first few of a list, for a message."""
    return ", ".join(items[:limit]) + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    # Never narrower than the table: a cut-off path or figure is worse than a long line.
    Console(width=10_000).print(grid)


def progress(items: Iterable[T], total: int, verb: str, size: Callable[[T], int] = lambda item: 1) -> Iterator[T]:
    """Yields the items, with a count and an ETA on standard error once they have taken a few seconds.

    The clock starts with the first item. So it leaves out loading, and is right for items that come in batches.
    """
    live = sys.stderr.isatty()
    due = time.monotonic() + (2 if live else 15)
    first: tuple[float, int] | None = None
    shown = False
    done = 0
    for item in items:
        yield item
        done += size(item)
        now = time.monotonic()
        first = first or (now, done)
        if now >= max(due, first[0] + 1) and first[1] < done < total:
            left = timedelta(seconds=round((now - first[0]) / (done - first[1]) * (total - done)))
            print(
                f"{verb} {done:,} of {total:,}, ETA {left}",
                end="\x1b[K\r" if live else "\n",
                file=sys.stderr,
                flush=True,
            )
            due = now + (0.5 if live else 15)
            shown = True
    if live and shown:
        print(end="\x1b[K", file=sys.stderr, flush=True)
