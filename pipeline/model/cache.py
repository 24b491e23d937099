"""Backbone features of image files that were embedded before. Deleting the file loses nothing but time."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.locations import home

MAX_BYTES = 2**31
Cached = tuple[str, bytes]  # The hash of an image's framed pixels, and its features.


@dataclass(frozen=True)
class EmbeddingCache:
    """A key names the file's content and all that shapes its features, so an entry is never stale.

    Beyond `max_bytes` the oldest entries go. A cache that cannot be opened acts as an empty one, and one that is
    damaged is begun again.
    """

    file: Path
    max_bytes: int = MAX_BYTES

    @classmethod
    def usual(cls) -> "EmbeddingCache":
        return cls(home() / "cache" / "embeddings.sqlite")

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.file, timeout=30)) as database, database:
                database.execute("create table if not exists entries_1 (key blob unique, hash text, features blob)")
                yield database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                self.file.unlink()
            raise

    def get(self, key: bytes) -> Cached | None:
        with suppress(OSError, sqlite3.Error), self._opened() as database:
            return database.execute("select hash, features from entries_1 where key = ?", [key]).fetchone()
        return None

    def put(self, entries: dict[bytes, Cached]) -> None:
        with suppress(OSError, sqlite3.Error), self._opened() as database:
            database.executemany("replace into entries_1 values (?, ?, ?)", [(k, *e) for k, e in entries.items()])
            while self._used(database) > self.max_bytes and self._drop_oldest(database):
                pass

    @staticmethod
    def _used(database: sqlite3.Connection) -> int:
        pages, free, size = (
            database.execute(f"pragma {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size

    @staticmethod
    def _drop_oldest(database: sqlite3.Connection) -> int:
        return database.execute("delete from entries_1 where rowid < (select min(rowid) + 64 from entries_1)").rowcount
