"""Running a plan on a dask.distributed cluster. Files travel as data, so workers need no shared disk."""

import os
import pkgutil
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from boxrl.batching.local import TICK_SECONDS
from boxrl.batching.plan import Job, Plan
from boxrl.batching.solver import Solver
from boxrl.batching.tasks import Answer, File, Models, Task
from boxrl.errors import BoxRLError
from boxrl.extras import import_extra
from boxrl.version import __version__

CONNECT_SECONDS = 10.0
_COUNT_SECONDS = 1.0  # between looks at the cluster's size
_TASKS_PER_THREAD = 3  # enough to hide the network's delay


@contextmanager
def connect(address: str) -> Iterator[Any]:
    distributed = import_extra("distributed", "dask", "a Dask scheduler")
    if not isinstance(address, str) or not address.strip():  # with none, Dask would start a cluster
        raise BoxRLError(f"the scheduler is an address such as tcp://HOST:8786, not {address!r}")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise BoxRLError(f"{address}: cannot reach a Dask scheduler: {error}") from None
    try:
        _require_boxrl(client, address)
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=2)


def _require_boxrl(client: Any, address: str) -> None:
    """Without it, Dask would fail while unpickling a task, and say little."""
    question = pkgutil.resolve_name, "boxrl:__version__"
    try:
        versions = {"the scheduler": client.run_on_scheduler(*question)}
    except ImportError as error:
        versions = {"the scheduler": error}
    for place, version in (versions | client.run(*question, on_error="return")).items():
        if version != __version__ and isinstance(version, str | ImportError):
            raise BoxRLError(f"{address}: the whole cluster needs boxrl {__version__}; on {place}: {version}")


def run_on_cluster(client: Any, plan: Plan, most: int | None, tick: Callable[[str], None]) -> None:
    """`most` limits the instances that are in the cluster's hands at once."""
    import distributed

    address, sender = client.scheduler.address, _Sender(client)
    running: dict[Any, Job] = {}
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threads, counted, is_exhausted = 0, -_COUNT_SECONDS, False
    try:
        while running or not is_exhausted:
            if client.status != "running":
                raise ConnectionError("the connection closed")
            if time.monotonic() - counted >= _COUNT_SECONDS:
                threads, counted = sum(client.nthreads().values()), time.monotonic()
            while not is_exhausted and len(running) < (most or _TASKS_PER_THREAD * max(threads, 1)):
                if job := plan.next_job(0):
                    running[future := sender.submit(job)] = job
                    future.add_done_callback(ended.put)
                is_exhausted = job is None
            with suppress(queue.Empty):
                future = ended.get(timeout=TICK_SECONDS if running else 0)
                try:
                    answer = Answer(*future.result())
                except distributed.KilledWorker:
                    answer = Answer("error", reason="each Dask worker that was given this instance was lost")
                except ImportError as error:
                    raise BoxRLError(
                        f"{address}: the whole cluster needs boxrl {__version__}: {error}"
                    ) from None
                plan.finish(running.pop(future), answer)
            tick("" if threads else "waiting for a Dask worker")
    except (OSError, distributed.CancelledError) as error:
        raise BoxRLError(
            f"{address}: lost the Dask scheduler ({error}); the same command resumes the batch"
        ) from None
    finally:
        with suppress(Exception):  # a courtesy to workers that may be gone
            client.cancel(list(running))
            client.run(_release, sender.batch, on_error="ignore", callback_timeout=2)


class _Sender:
    """Each model is a task of its own: the scheduler keeps it, so a lost worker does not take it away."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self.batch = os.urandom(8).hex()
        self._sent: dict[str, Any] = {}
        self._count = 0

    def submit(self, job: Job) -> Any:
        # A model that is dropped here lives on for as long as a task needs it.
        files = {file.digest: file.data for file in job.models.values()}
        self._sent = {digest: self._sent.get(digest) or self._send(data) for digest, data in files.items()}
        labels = [(name, file.path, file.digest) for name, file in job.models.items()]
        contents = [self._sent[file.digest] for file in job.models.values()]
        return self._submit("check", _solve, _Parcel(self.batch, labels, job.task), *contents)

    def _send(self, data: bytes) -> Any:
        return self._submit("model", bytes, data)

    def _submit(self, kind: str, function: Callable[..., object], *arguments: object) -> Any:
        import dask

        self._count += 1
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            key = f"boxrl_{kind}-{self.batch}{self._count:016x}"
            return self._client.submit(function, *arguments, key=key, priority=-self._count)


class _Parcel:
    """A task's arguments, in a class that Dask does not search for its own keys."""

    def __init__(self, batch: str, labels: list[tuple[str | None, str, str]], task: Task) -> None:
        self.version, self.batch, self.labels, self.task = __version__, batch, labels, tuple(task)


# On each Dask worker: its solvers, and the batch that each one is busy with, if any.
_solvers: dict[Solver, str | None] = {}
_lock = threading.Lock()


def _solve(parcel: Any, *contents: bytes) -> tuple[object, ...]:
    """The work is done in a child, so that a crash or an overrun spares the Dask worker."""
    if parcel.version != __version__:
        raise ImportError(f"a worker has {__version__}")
    pairs = zip(parcel.labels, contents, strict=True)
    models: Models = {name: File(path, digest, data) for (name, path, digest), data in pairs}
    with _lock:
        solver = next((solver for solver, batch in _solvers.items() if batch is None), None) or Solver()
        _solvers[solver] = parcel.batch
    try:
        return tuple(solver.solve(models, Task(*parcel.task)))
    finally:
        with _lock:
            if solver in _solvers:
                _solvers[solver] = None
            else:
                solver.close()


def _release(ended: str) -> None:
    """End the children that are idle, or busy with this batch."""
    with _lock:
        for solver, batch in list(_solvers.items()):
            if batch in (None, ended):
                del _solvers[solver]
                solver.cancel()
                if batch is None:
                    solver.close()
