"""`taught.sqlite` as checksummed rows. A row has a kind, a key, a JSON record and bytes."""

import json
import os
import sqlite3
import threading
import weakref
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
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


class Damaged(PcocError):
    pass


def damaged(file: Path) -> Damaged:
    return Damaged(f"{file} is truncated or damaged, or is another program's. Copy it again, or restore a backup.")


def busy(folder: Path) -> PcocError:
    return PcocError(f"Another program has locked {folder}. Close it, and try again.")


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    """Turns SQLite's errors into ours."""
    try:
        yield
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


def _connect(file: Path, mode: str, patience: float) -> sqlite3.Connection:
    if not file.is_file():
        raise PcocError(f"{file} is missing. Copy the whole folder again.")
    return sqlite3.connect(f"{file.absolute().as_uri()}?mode={mode}", patience, uri=True, check_same_thread=False)


@contextmanager
def transaction(file: Path, writing: bool = False, patience: float = PATIENCE) -> Iterator[sqlite3.Connection]:
    with _explained(file), closing(_connect(file, "rw", patience)) as database, database:
        database.execute("pragma secure_delete = on")
        database.execute("begin immediate" if writing else "begin")  # A reader that turns writer would not wait.
        pages = database.execute("pragma page_count").fetchone()[0]
        page_size = database.execute("pragma page_size").fetchone()[0]
        if not pages or file.stat().st_size < pages * page_size:
            raise damaged(file)
        yield database


def _checksum(kind: str, key: Any, record: Any, data: Any) -> int:
    return zlib.crc32(data, zlib.crc32(ascii((kind, key, record)).encode())) if isinstance(data, bytes) else -1


class Table:
    def __init__(self, database: sqlite3.Connection, file: Path) -> None:
        self.database = database
        self.file = file
        self._added = Counter[str]()

    @classmethod
    @contextmanager
    def reading(cls, file: Path, patience: float = PATIENCE) -> Iterator["Table"]:
        with transaction(file, patience=patience) as database:
            yield cls(database, file)

    @classmethod
    @contextmanager
    def writing(cls, file: Path) -> Iterator["Table"]:
        """All that is written lands at the end, or nothing does."""
        with transaction(file, writing=True) as database:
            table = cls(database, file)
            yield table
            for kind, added in table._added.items():
                database.execute("replace into totals values (?, ?)", [kind, table._total(kind) + added])

    @classmethod
    def creating(cls, file: Path) -> AbstractContextManager["Table"]:
        with _explained(file), closing(sqlite3.connect(file)) as database:
            database.executescript(_TABLES)
        return cls.writing(file)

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
        if sum(row[2] for row in rows if isinstance(row[2], int)) != self._total(kind) + self._added[kind]:
            raise damaged(self.file)
        return {row[1]: self._checked(kind, *row[1:]) for row in rows}

    def one(self, kind: str) -> Row:
        """The only row of a kind that every recogniser has."""
        found = self.all(kind)
        if "" not in found:
            raise damaged(self.file)
        return found[""]

    def keys(self, kind: str) -> list[str]:
        return [key for (key,) in self.database.execute("select key from rows where kind = ?", [kind])]

    def clear(self, kind: str) -> None:
        self._added.pop(kind, None)
        for name in ("rows", "totals"):
            self.database.execute(f"delete from {name} where kind = ?", [kind])

    def delete(self, kind: str, key: str = "") -> None:
        where = "from rows where kind = ? and key = ?"
        if old := self.database.execute(f"select checksum {where}", [kind, key]).fetchone():
            self._added[kind] -= old[0]
            self.database.execute(f"delete {where}", [kind, key])

    def put(self, kind: str, key: str = "", record: Any = None, data: bytes = b"") -> None:
        text = json.dumps(record, separators=(",", ":"))
        checksum = _checksum(kind, key, text, data)
        insert = "insert into rows values (?, ?, ?, ?, ?) on conflict do nothing"
        row = [kind, key, checksum, text, data]
        if not self.database.execute(insert, row).rowcount:
            self.delete(kind, key)
            self.database.execute(insert, row)
        self._added[kind] += checksum


class HeldTable:
    """Keeps a table's file open for reading, so that its rows are still at hand if the folder is moved."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._lock = threading.Lock()
        with _explained(file):
            self._database = _connect(file, "ro", PATIENCE)
        self._table = Table(self._database, file)
        weakref.finalize(self, self._database.close)

    @contextmanager
    def reading(self) -> Iterator[Table]:
        with self._lock, _explained(self._file), self._database:
            self._database.execute("begin")
            yield self._table

    def get(self, kind: str, key: str) -> Row | None:
        """One row needs no transaction."""
        with self._lock, _explained(self._file):
            return self._table.get(kind, key)
