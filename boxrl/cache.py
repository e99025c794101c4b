"""A size-limited store of JSON on disk. Any trouble with it is a miss, and no pickle is ever read."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from boxrl.deadline import Deadline
from boxrl.errors import BoxRLError

SIZE_LIMIT = 2**28
MAX_ENTRY_BYTES = 2**23
MAX_WAIT_SECONDS = 2.0  # for a store that is locked, or on a disk that hangs
_DATABASE = "cache.db"  # diskcache's name for it


class Usage(NamedTuple):
    entries: int
    size: int


def directory() -> str:
    if chosen := os.environ.get("BOXRL_CACHE_DIR"):
        return os.path.expandvars(os.path.expanduser(chosen))  # as diskcache will
    from platformdirs import user_cache_dir

    return os.path.join(user_cache_dir("boxrl", appauthor=False), "results")


class Store:
    def __init__(self, deadline: Deadline | None = None) -> None:
        self._deadline = deadline or Deadline()
        # A folder of our own, so that `clear` can never remove another program's cache.db.
        self.folder = os.path.join(directory(), "boxrl-1")

    def exists(self) -> bool:
        return os.path.exists(os.path.join(self.folder, _DATABASE))

    def fetch(self, keys: Sequence[str]) -> list[Any]:
        """Each key's value, or None."""
        rows = self._attempt(lambda cache: [cache.get(key) for key in keys]) if self.exists() else None
        return [_unseal(key, row) for key, row in zip(keys, rows or [None] * len(keys), strict=True)]

    def save(self, entries: Mapping[str, Any]) -> None:
        if not entries:
            return
        rows = {key: _seal(key, value) for key, value in entries.items()}
        self._attempt(
            lambda cache: [cache.set(key, row) for key, row in rows.items() if len(row) <= MAX_ENTRY_BYTES]
        )

    def usage(self) -> Usage | None:
        """None if the store cannot be read."""
        if not self.exists():
            return Usage(0, 0)
        return self._attempt(lambda cache: Usage(len(cache), cache.volume()))

    def clear(self) -> None:
        for suffix in ("", "-wal", "-shm", "-journal"):
            try:
                os.unlink(os.path.join(self.folder, _DATABASE + suffix))
            except FileNotFoundError:
                continue
            except OSError as error:
                raise BoxRLError(f"{self.folder}: cannot clear the cache: {error.strerror}") from None

    def _attempt[Value](self, action: Callable[[Any], Value]) -> Value | None:
        """Act on the open store in a thread: diskcache waits a minute for a lock, whatever it is told."""
        import sqlite3

        from boxrl.cache_disk import open_cache

        outcome: list[Value] = []

        def act() -> None:
            with suppress(Exception):
                try:
                    with open_cache(self.folder, SIZE_LIMIT) as cache:
                        outcome.append(action(cache))
                except sqlite3.DatabaseError as error:
                    if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                        self.clear()

        thread = threading.Thread(target=act, name="boxrl cache", daemon=True)
        thread.start()
        thread.join(min(max(self._deadline.remaining / 8, 0.05), MAX_WAIT_SECONDS))
        return outcome[0] if outcome else None


def digest(*parts: object) -> str:
    from hashlib import sha256

    contents = [sha256(part).digest() if isinstance(part, bytes) else part for part in parts]
    return sha256(repr(contents).encode()).hexdigest()


def _seal(key: str, value: Any) -> bytes:
    """JSON with a checksum that ties it to its key, so that no damaged or misplaced row is believed."""
    import json

    text = json.dumps(value, separators=(",", ":"))
    return f'["{digest(key, text.encode())}",{text}]'.encode()


def _unseal(key: str, row: object) -> Any:
    import json

    if not isinstance(row, bytes):
        return None
    checksum, _, text = row.removesuffix(b"]").partition(b",")
    with suppress(ValueError, RecursionError):
        if checksum == f'["{digest(key, text)}"'.encode():
            return json.loads(text)
    return None
