"""An instance's files, read once: what a worker gets is what the fingerprint covers."""

import os
import traceback
from hashlib import sha256
from typing import NamedTuple

from boxrl.batching.table import Instance, Table
from boxrl.errors import BoxRLError
from boxrl.files import find_file, read_file
from boxrl.interop.pairs import models_in
from boxrl.network.saved import read_saved


class File(NamedTuple):
    path: str
    digest: str
    data: bytes


# By network name; a lone model's is None.
type Models = dict[str | None, File]


class Task(NamedTuple):
    """All that a worker needs besides the models, as plain data."""

    prop_path: str
    prop_data: bytes
    options: dict[str, object]
    cache: bool
    parameters: dict[str, str]
    allow_python: bool


class Answer(NamedTuple):
    """What a worker makes of a task, as plain data."""

    result: str  # the competition's word
    seconds: float = 0.0
    method: str = ""
    reason: str = ""
    cached: bool = False
    witness: bytes = b""
    reads_more: bool = False  # whether the property may load files that no fingerprint covers


def failed(error: Exception, seconds: float = -1.0) -> Answer:
    if isinstance(error, BoxRLError):
        return Answer("error", seconds, reason=str(error))
    if isinstance(error, MemoryError):
        return Answer("error", seconds, reason="ran out of memory")
    trace = "".join(traceback.format_exception(error))
    return Answer("error", seconds, reason=f"internal error; please report it with these lines:\n{trace}")


def read_models(table: Table, instance: Instance) -> Models:
    given = models_in(instance.model)
    paths: dict[str | None, str] = {None: given} if isinstance(given, str) else dict(given.items())
    saved = {cell: read_saved(_plain_file(table.locate(cell))) for cell in dict.fromkeys(paths.values())}
    files = {cell: File(name, sha256(data).hexdigest(), data) for cell, (name, data) in saved.items()}
    return {name: files[cell] for name, cell in paths.items()}


def read_prop(table: Table, instance: Instance) -> File:
    data = read_file(path := _plain_file(table.locate(instance.prop)))
    return File(path, sha256(data).hexdigest(), data)


def digests(models: Models) -> list[str]:
    return [file.digest for file in models.values()]


def _plain_file(path: str) -> str:
    """Reading a pipe could hold up the whole batch, and could not be repeated on resuming."""
    path = find_file(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise BoxRLError(f"{path}: cannot read the file: it is a folder, a pipe or a device")
    return path
