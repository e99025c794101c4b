"""diskcache, set up to hold plain bytes only."""

from typing import Any

import diskcache
from diskcache.core import MODE_RAW


class _BytesDisk(diskcache.Disk):  # type: ignore[misc]
    """Keeps every value in the database. diskcache would unpickle rows, and open the files they name."""

    def store(self, value: bytes, read: bool, key: object = None) -> tuple[int, int, None, bytes]:
        return 0, MODE_RAW, None, value

    def fetch(self, mode: int, filename: str | None, value: object, read: bool) -> object:
        return value if mode == MODE_RAW else None

    def get(self, key: object, raw: bool) -> object:
        return key

    def remove(self, file_path: str) -> None:
        """No row of ours has a file, so a row that names one is not to be obeyed."""


def open_cache(folder: str, size_limit: int) -> Any:
    # Rows carry checksums, so a crash can lose answers but not change them: syncing would buy nothing.
    return diskcache.Cache(folder, timeout=1, disk=_BytesDisk, size_limit=size_limit, sqlite_synchronous=0)
