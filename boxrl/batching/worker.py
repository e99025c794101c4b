"""The process that solves one task after another, and keeps the last models open."""

import gc
import os
import sys
from typing import Any

from boxrl.batching.tasks import Answer, Task, failed
from boxrl.binding.models import ModelSource
from boxrl.checking import check
from boxrl.errors import BoxRLError
from boxrl.interop.vnncomp import result_file, result_word
from boxrl.network.model import Model
from boxrl.network.saved import Saved
from boxrl.options import Options
from boxrl.processes import die_with_parent, receive, send
from boxrl.request import Request
from boxrl.sources import PropertyText

WORTH_STORING_SECONDS = 0.1  # a quicker answer is not worth opening the cache for


def serve() -> None:
    """Answer messages from stdin on stdout, until stdin ends. The one argument is the lifeline, if any."""
    for lifeline in sys.argv[1:]:
        die_with_parent(int(lifeline))
    outbox = os.dup(1)
    os.dup2(2, 1)  # whatever a library prints must not reach the pipe
    gc.freeze()
    gc.set_threshold(20_000)
    send(outbox, "ready")
    shelf = _Shelf()
    while message := receive(0):
        send(outbox, tuple(_solve(shelf, message[0], Task(*message[1]))))


class _Shelf:
    def __init__(self) -> None:
        self._models: dict[tuple[str, str], ModelSource] = {}

    def open(self, files: dict[Any, tuple[str, str, bytes]]) -> Any:
        """The models as `check` takes them. The data is empty for those of the last task."""
        wanted = {(path, digest): data for path, digest, data in files.values()}
        self._models = {key: model for key, model in self._models.items() if key in wanted}
        for key in wanted.keys() - self._models.keys():
            self._models[key] = _open(Saved(key[0], wanted[key]))
        models = {name: self._models[file[:2]] for name, file in files.items()}
        return models.get(None, models)


def _open(saved: Saved) -> ModelSource:
    try:
        return Model(saved)
    except BoxRLError:  # the property may give the shapes that it needs; if not, `check` says what is wrong
        return saved


def _solve(shelf: _Shelf, files: dict[Any, tuple[str, str, bytes]], task: Task) -> Answer:
    options: dict[str, Any] = task.options
    request = Request(Options(**options), cache=task.cache)
    prop = PropertyText(task.prop_data, task.prop_path, task.parameters, task.allow_python)
    try:
        result = check(shelf.open(files), prop, request, explain=False, worth_storing=WORTH_STORING_SECONDS)
        witness = result_file(result).partition(b"\n")[2]
    except Exception as error:
        return failed(error, request.seconds)
    word = result_word(result)
    return Answer(word, request.seconds, result.method, result.reason, result.cached, witness, prop.is_dnnp)
