"""A warm worker process, as its parent sees it. A crash or an overrun costs one task; then it restarts."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from boxrl.batching.tasks import Answer, Models, Task
from boxrl.processes import CRASHED, ENVIRONMENT, GRACE_SECONDS, OVERDUE, receive, send

START_SECONDS = 120.0
_IMPORT = "from boxrl.batching.worker import serve"
PROGRAM = f"{_IMPORT}; serve()"
# Fewer page faults: glibc keeps what is freed for the next batch of points.
_ALLOCATOR = {
    "MALLOC_TOP_PAD_": str(2**24),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


class Solver:
    """One thread at a time may call `solve`, and then `close`. Any thread may call `cancel`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._pipes: list[int] = []  # to it, from it, and its lifeline
        self._held: set[tuple[str, str]] = set()
        self._lock = threading.Lock()
        self._is_cancelled = False

    def solve(self, models: Models, task: Task) -> Answer:
        if not self._is_ready():
            return Answer(
                "error", reason=f'a worker did not start; {sys.executable} -c "{_IMPORT}" may say why'
            )
        files = {
            name: (*file[:2], b"" if file[:2] in self._held else file.data) for name, file in models.items()
        }
        timeout: Any = task.options["timeout"]
        started = time.monotonic()
        reply = self._exchange((files, tuple(task)), timeout + GRACE_SECONDS)
        seconds = time.monotonic() - started
        is_late = seconds >= timeout + GRACE_SECONDS
        if reply is None or is_late:  # the watchdog may have struck just after the reply
            self.close()
            return Answer("timeout" if is_late else "error", seconds, reason=OVERDUE if is_late else CRASHED)
        answer = Answer(*reply)
        self._held = set() if answer.result == "error" else {file[:2] for file in models.values()}
        return answer

    def cancel(self) -> None:
        """End the task in hand, and refuse later ones."""
        with self._lock:
            self._is_cancelled = True
            if self._process:
                self._process.kill()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        while self._pipes:
            os.close(self._pipes.pop())
        self._process, self._held = None, set()

    def _is_ready(self) -> bool:
        if self._process and self._process.poll() is None:
            return True
        self.close()
        with self._lock:
            if self._is_cancelled:
                return False
            self._start()
        if self._exchange(None, START_SECONDS):
            return True
        self.close()
        return False

    def _start(self) -> None:
        (its_inbox, outbox), (inbox, its_outbox), (lifeline, anchor) = os.pipe(), os.pipe(), os.pipe()
        self._pipes = [outbox, inbox, anchor]
        passed = [lifeline] if os.name == "posix" else []
        # The same modules as ours, however this program found them.
        path = {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", PROGRAM, *map(str, passed)],
                stdin=its_inbox,
                stdout=its_outbox,
                stderr=subprocess.DEVNULL,
                pass_fds=passed,
                env=_ALLOCATOR | os.environ | ENVIRONMENT | path,
                start_new_session=True,  # Ctrl-C is for the parent, which would else record it as a crash
            )
        finally:
            for pipe in (its_inbox, its_outbox, lifeline):
                os.close(pipe)

    def _exchange(self, message: object, seconds: float) -> Any:
        """The reply to a message, or None if the process dies or is late, and so is killed."""
        assert self._process
        watchdog = threading.Timer(min(seconds, threading.TIMEOUT_MAX / 2), self._process.kill)
        watchdog.start()
        try:
            if message:
                with suppress(BrokenPipeError):
                    send(self._pipes[0], message)
            return receive(self._pipes[1])
        finally:
            watchdog.cancel()
            watchdog.join()
