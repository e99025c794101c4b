"""Reading a user's file, plain or gzipped, within stated limits."""

import os
from typing import IO

from boxrl.errors import BoxRLError

MAX_FILE_BYTES = 2**31  # also the most that one ONNX file can hold
MAX_GZIP_EXPANSION = 500  # real properties reach about 100, and the format itself stops near 1,000
ALWAYS_UNPACKED_BYTES = 2**26  # up to here any expansion is fine: a model of zeros packs very well
_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 2**24


def find_file(path: str | os.PathLike[str]) -> str:
    """`path`, or `path.gz` if only that exists: benchmarks list the plain file and ship the packed one."""
    name = os.fspath(path)
    return name + ".gz" if not os.path.lexists(name) and os.path.lexists(name + ".gz") else name


def read_file(path: str | os.PathLike[str]) -> bytes:
    """The file's content, unpacked if it is gzipped, and never empty."""
    name = find_file(path)
    too_large = f"{name}: the file is larger than the limit of {MAX_FILE_BYTES:,} bytes"
    try:
        with open(name, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if size > MAX_FILE_BYTES:
                raise BoxRLError(too_large)
            # A pipe states no size, and may never end.
            data = file.read() if size else _read_at_most(file, MAX_FILE_BYTES, too_large)
    except OSError as error:
        raise BoxRLError(f"{name}: cannot read the file: {(error.strerror or str(error)).lower()}") from None
    except ValueError as error:
        raise BoxRLError(f"{name!r} is not a file name: {error}") from None
    if data.startswith(_GZIP_MAGIC):
        data = _unpack(data, name)
    if not data:
        raise BoxRLError(f"{name}: the file is empty")
    return data


def _unpack(packed: bytes, name: str) -> bytes:
    import gzip
    import io
    import zlib

    limit = min(max(ALWAYS_UNPACKED_BYTES, MAX_GZIP_EXPANSION * len(packed)), MAX_FILE_BYTES)
    too_large = (
        f"{name}: the gzip data unpacks to more than {limit:,} bytes, the limit for a file of its size"
    )
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            return _read_at_most(file, limit, too_large)  # type: ignore[arg-type]
    except EOFError:
        raise BoxRLError(f"{name}: the gzip data is cut short") from None
    except (OSError, zlib.error) as error:
        raise BoxRLError(f"{name}: the gzip data is damaged: {error}") from None


def _read_at_most(file: IO[bytes], limit: int, too_large: str) -> bytes:
    blocks, size = [], 0
    while block := file.read(_BLOCK_BYTES):
        size += len(block)
        if size > limit:
            raise BoxRLError(too_large)
        blocks.append(block)
    return b"".join(blocks)
