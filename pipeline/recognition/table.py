"""`taught.sqlite` as checksummed rows. A row has a kind, a key, a JSON record and bytes."""

import json
import os
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pipeline.errors import PcocError

TAUGHT = "taught.sqlite"
PATIENCE = 60.0  # Seconds for which another program's lock is waited out.
# Each kind's total is the sum of its rows' checksums, so that a lost row shows too.
_TABLES = """
create table rows (kind text, key text, checksum integer, record text, data blob, unique (kind, key));
create table totals (kind text primary key, total integer);
"""
Row = tuple[Any, bytes]


def damaged(file: Path) -> PcocError:
    return PcocError(f"{file} is truncated or damaged, or is another program's. Copy it again, or restore a backup.")


def busy(folder: Path) -> PcocError:
    return PcocError(f"Another program has locked {folder}. Close it, and try again.")


@contextmanager
def opened(file: Path, patience: float = PATIENCE) -> Iterator[sqlite3.Connection]:
    """One transaction."""
    if not file.is_file():
        raise PcocError(f"{file} is missing. Copy the whole folder again.")
    try:
        with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=rw", patience, uri=True)) as database, database:
            database.execute("begin")
            pages, size = (database.execute(f"pragma {name}").fetchone()[0] for name in ("page_count", "page_size"))
            if not pages or file.stat().st_size < pages * size:
                raise damaged(file)
            yield database
    except UnicodeDecodeError:
        raise damaged(file) from None
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise busy(file.parent) from None
        if code not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            raise damaged(file) from None
        if code != sqlite3.SQLITE_FULL and os.path.exists(f"{file}-journal"):
            raise PcocError(
                f"A save to {file.parent} was interrupted, and cannot be taken back there ({error}). "
                "Open it once with the right to write, or copy the whole folder."
            ) from None
        raise OSError(f"{file}: {'No space left on device' if code == sqlite3.SQLITE_FULL else error}") from None


def _checksum(kind: str, key: Any, record: Any, data: Any) -> int:
    return zlib.crc32(data, zlib.crc32(ascii((kind, key, record)).encode())) if isinstance(data, bytes) else -1


class Table:
    def __init__(self, database: sqlite3.Connection, file: Path) -> None:
        self.database, self.file, self._added = database, file, Counter[str]()

    @classmethod
    @contextmanager
    def open(cls, file: Path, patience: float = PATIENCE, new: bool = False) -> Iterator["Table"]:
        """All that is written lands at the end, or nothing does."""
        if new:
            with closing(sqlite3.connect(file)) as database:
                database.executescript(_TABLES)
        with opened(file, patience) as database:
            yield (table := cls(database, file))
            for kind, added in table._added.items():
                database.execute("replace into totals values (?, ?)", [kind, table._total(kind) + added])

    def _total(self, kind: str) -> int:
        return (self.database.execute("select total from totals where kind = ?", [kind]).fetchone() or [0])[0]

    def _checked(self, kind: str, key: str, checksum: int, record: str, data: bytes) -> Row:
        if checksum != _checksum(kind, key, record, data):
            raise damaged(self.file)
        return json.loads(record), data

    def get(self, kind: str, key: str = "") -> Row | None:
        query = "select checksum, record, data from rows where kind = ? and key = ?"
        found = self.database.execute(query, [kind, key]).fetchone()
        return found and self._checked(kind, key, *found)

    def all(self, kind: str) -> dict[str, Row]:
        """By key, in the order in which they were last written."""
        query = "select rowid, key, checksum, record, data from rows where kind = ?"
        rows = sorted(self.database.execute(query, [kind]), key=lambda row: row[0])
        if sum(row[2] for row in rows if isinstance(row[2], int)) != self._total(kind):
            raise damaged(self.file)
        return {row[1]: self._checked(kind, *row[1:]) for row in rows}

    def one(self, kind: str) -> Row:
        """The only row of a kind that every recogniser has."""
        if "" not in (found := self.all(kind)):
            raise damaged(self.file)
        return found[""]

    def delete(self, kind: str, key: str = "") -> None:
        where = "from rows where kind = ? and key = ?"
        if old := self.database.execute(f"select checksum {where}", [kind, key]).fetchone():
            self._added[kind] -= old[0]
            self.database.execute(f"delete {where}", [kind, key])

    def put(self, kind: str, key: str = "", record: Any = None, data: bytes = b"") -> None:
        self.delete(kind, key)
        text = json.dumps(record, separators=(",", ":"))
        self._added[kind] += (checksum := _checksum(kind, key, text, data))
        self.database.execute("insert into rows values (?, ?, ?, ?, ?)", [kind, key, checksum, text, data])
