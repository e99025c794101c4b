"""Work in a child process, so that the time limit and Ctrl-C hold whatever the work is stuck in.

A thread could not promise that: native code may keep the interpreter's lock, or crash. The parent loads
nothing heavy, and it alone writes files and text, so no answer is ever half written.
"""

import _thread
import gc
import os
import select
import time

from boxrl.cli.reply import BUG, Reply, failure
from boxrl.processes import die_with_parent, receive, send

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from boxrl.cli.progress import Display

    Work = Callable[[Callable[[str], None] | None], Reply]

_TICK_SECONDS = 0.1
_KILL = 9


def supervise(
    work: Work, limit: float, result_path: str | None = None, display: Display | None = None
) -> Reply | None:
    """The work's reply, or None if there is none by `limit` on the monotonic clock."""
    if not hasattr(os, "fork"):  # Windows: only the work's own deadline applies
        return _attempt(work, None, result_path)
    messages, outbox = os.pipe()
    lifeline, anchor = os.pipe()
    if (child := os.fork()) == 0:
        os.close(anchor)
        _serve(work, result_path, outbox, lifeline, report=display is not None)
    os.close(outbox)
    reply = None
    try:
        while (remaining := limit - time.monotonic()) > 0:
            if select.select([messages], [], [], min(remaining, _TICK_SECONDS))[0]:
                message = receive(messages)
                if not isinstance(message, str):
                    reply = Reply(*message) if message else failure(ChildProcessError(), result_path)
                    break
                if display:
                    display.update(message)
            if display:
                display.draw()
    finally:
        if display:
            display.erase()
        os.kill(child, _KILL)
        if time.monotonic() < limit:  # else leave it to the system: freeing a huge process takes a while
            os.waitpid(child, 0)
    return reply


def _serve(work: Work, result_path: str | None, outbox: int, lifeline: int, report: bool) -> NoReturn:
    lock = _thread.allocate_lock()

    def tell(message: object) -> None:
        with lock:
            send(outbox, message)

    try:
        die_with_parent(lifeline)
        reply = _attempt(work, tell if report else None, result_path)
        tell((reply.code, reply.out, reply.err, reply.files))
    finally:
        os._exit(BUG)


def _attempt(work: Work, progress: Callable[[str], None] | None, result_path: str | None) -> Reply:
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    try:
        return work(progress)
    except Exception as error:
        return failure(error, result_path)
