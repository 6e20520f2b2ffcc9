"""Where sessions are kept: an SQLite file that one machine's workers share, or Redis for several machines."""

import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import Any, ClassVar

from pydantic_core import from_json, to_json

from nextitem.core.errors import NextItemError
from nextitem.server.events import Event, without

_TIMEOUT_SECONDS = 1.0
_PAGE = 1000


class StoreError(NextItemError):
    """The store cannot be reached just now."""


class Store(ABC):
    is_remote: ClassVar[bool]

    def read(self, session_id: str) -> list[Event]:
        with self._explained():
            return _events(self._get(session_id))

    def write(self, session_id: str, events: list[Event]) -> None:
        """Only within `locked`."""
        self._put(session_id, to_json(events))

    @contextmanager
    def locked(self, session_id: str) -> Iterator[None]:
        with self._explained(), self._lock(session_id):
            yield

    def sweep(self, most: int) -> None:
        """Drops the sessions that have expired, and all but the `most` latest."""
        with self._explained():
            self._sweep(most)

    def forget(self, marks: Container[int]) -> int:
        """Removes these users, and counts the sessions that held them."""
        with self._explained():
            theirs = [name for name, blob in self._scan() if without(events := _events(blob), marks) is not events]
            for session_id in theirs:
                with self._lock(session_id):
                    self.write(session_id, without(self.read(session_id), marks))
            self._erase_traces()
        return len(theirs)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._failure as error:
            raise StoreError(f"Cannot use the session store: {error}") from None

    _failure: type[Exception]

    @abstractmethod
    def close(self) -> None: ...
    @abstractmethod
    def _get(self, session_id: str) -> bytes | None: ...
    @abstractmethod
    def _put(self, session_id: str, blob: bytes) -> None: ...
    @abstractmethod
    def _lock(self, session_id: str) -> AbstractContextManager[Any]: ...
    @abstractmethod
    def _scan(self) -> Iterator[tuple[str, bytes | None]]: ...
    @abstractmethod
    def _sweep(self, most: int) -> None: ...
    @abstractmethod
    def _erase_traces(self) -> None: ...


def _events(blob: bytes | None) -> list[Event]:
    return list(map(Event._make, from_json(blob))) if blob else []


class _Embedded(Store):
    is_remote, _failure = False, sqlite3.Error

    def __init__(self, path: str, expiry: float) -> None:
        self._expiry = expiry
        try:
            if not os.path.exists(path):  # SQLite would let everyone read it
                os.close(os.open(path, os.O_CREAT, 0o660))
            self._db = sqlite3.connect(path, timeout=5 * _TIMEOUT_SECONDS, isolation_level=None)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
                "CREATE TABLE IF NOT EXISTS kept_sessions (id TEXT PRIMARY KEY, expires REAL, events BLOB);"
                "CREATE INDEX IF NOT EXISTS kept_by_expiry ON kept_sessions (expires)"
            )
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot keep sessions in {path}: {error}. Give another --session-store.") from None

    def close(self) -> None:
        self._db.close()

    def _get(self, session_id: str) -> bytes | None:
        query = "SELECT events FROM kept_sessions WHERE id = ? AND expires > ?"
        return next((blob for (blob,) in self._db.execute(query, (session_id, time.time())).fetchall()), None)

    def _put(self, session_id: str, blob: bytes) -> None:
        self._db.execute("REPLACE INTO kept_sessions VALUES (?, ?, ?)", (session_id, time.time() + self._expiry, blob))

    def _lock(self, session_id: str) -> AbstractContextManager[Any]:
        self._db.execute("BEGIN IMMEDIATE")
        return self._db

    def _scan(self) -> Iterator[tuple[str, bytes | None]]:
        return self._db.execute("SELECT id, events FROM kept_sessions")

    def _sweep(self, most: int) -> None:
        query = "SELECT expires FROM kept_sessions ORDER BY expires DESC LIMIT 1 OFFSET ?"
        cut = max([time.time(), *(expires for (expires,) in self._db.execute(query, (most,)).fetchall())])
        # A page at a time, because the workers wait while it is deleted.
        page = f"SELECT rowid FROM kept_sessions WHERE expires <= ? LIMIT {_PAGE}"
        while self._db.execute(f"DELETE FROM kept_sessions WHERE rowid IN ({page})", (cut,)).rowcount == _PAGE:
            time.sleep(0.02)

    def _erase_traces(self) -> None:
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


class _Redis(Store):
    is_remote = True
    _SESSION, _LOCK, _BY_EXPIRY = "nextitem:session:", "nextitem:lock:", "nextitem:sessions"

    def __init__(self, address: str, expiry: float) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._expiry, self._failure = expiry, redis.RedisError
        retry = Retry(NoBackoff(), 1, (redis.ConnectionError,))  # a pooled connection dies when Redis restarts
        try:
            self._redis: Any = redis.Redis.from_url(
                address, socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=_TIMEOUT_SECONDS, retry=retry
            )
        except ValueError:  # whose text may hold the password
            raise NextItemError("Cannot read the session store's address. Write it as redis://host:6379/0.") from None

    def close(self) -> None:
        self._redis.close()

    def _get(self, session_id: str) -> bytes | None:
        return self._redis.get(self._SESSION + session_id)

    def _put(self, session_id: str, blob: bytes) -> None:
        steps = self._redis.pipeline().set(self._SESSION + session_id, blob, px=round(self._expiry * 1000))
        steps.zadd(self._BY_EXPIRY, {session_id: time.time() + self._expiry}).execute()

    def _lock(self, session_id: str) -> AbstractContextManager[Any]:
        return self._redis.lock(self._LOCK + session_id, timeout=3, sleep=0.002, blocking_timeout=4)

    def _scan(self) -> Iterator[tuple[str, bytes | None]]:
        keys = self._redis.scan_iter(self._SESSION + "*", count=_PAGE)
        while page := list(islice(keys, _PAGE)):
            yield from zip((key.decode()[len(self._SESSION) :] for key in page), self._redis.mget(page), strict=True)

    def _sweep(self, most: int) -> None:
        self._redis.zremrangebyscore(self._BY_EXPIRY, "-inf", time.time())
        while (extra := self._redis.zcard(self._BY_EXPIRY) - most) > 0:
            if oldest := self._redis.zpopmin(self._BY_EXPIRY, min(extra, _PAGE)):
                self._redis.delete(*(self._SESSION + name.decode() for name, _ in oldest))

    def _erase_traces(self) -> None:
        """Redis's own snapshots are its operator's to rewrite."""


def is_remote(address: str) -> bool:
    return "://" in address


def open_store(address: str, expiry: float) -> Store:
    """A connection must not cross a fork, so each process opens its own."""
    return _Redis(address, expiry) if is_remote(address) else _Embedded(address, expiry)
