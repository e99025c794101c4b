"""What a parent and its working child share: messages over a pipe, and one end."""

import marshal
import os

TYPE_CHECKING = False  # the supervising process imports this module, and never `typing`
if TYPE_CHECKING:
    from typing import Any

GRACE_SECONDS = 0.35  # past the timeout, for the work to say how far it came; then it is killed
OVERDUE = "time ran out inside one slow step"
CRASHED = "the work crashed, in native code or for lack of memory"
# We run our own threads, and starting OpenBLAS's takes longer than many answers. By default onnxruntime
# reports usage to Microsoft, and spends part of its start-up on that.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
_HEADER_BYTES = 8


def send(pipe: int, message: Any) -> None:
    """Write plain data: numbers, strings, bytes, and tuples, lists and dicts of them."""
    data = marshal.dumps(message)
    with open(pipe, "wb", closefd=False) as file:
        file.write(len(data).to_bytes(_HEADER_BYTES))
        file.write(data)


def receive(pipe: int) -> Any:
    """The next message, or None if the sender ended first."""
    header = _read(pipe, _HEADER_BYTES)
    data = header and _read(pipe, int.from_bytes(header))
    return marshal.loads(data) if data else None


def die_with_parent(lifeline: int) -> None:
    """The pipe closes however the parent ends. That raises SIGIO here, which on Linux is fatal."""
    import fcntl

    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _read(pipe: int, size: int) -> bytearray | None:
    data = bytearray()
    while len(data) < size:
        if not (block := os.read(pipe, min(size - len(data), 2**16))):
            return None
        data += block
    return data
