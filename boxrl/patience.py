"""Waiting for work no longer than its deadline, even when it is stuck inside one native call."""

import threading
from collections.abc import Callable

from boxrl.blas import one_blas_thread
from boxrl.deadline import Deadline

PATIENCE_SECONDS = 0.2  # past the deadline; less than a worker process gets, so that it can still reply


def wait_for[T](work: Callable[[], T], deadline: Deadline, overdue: Callable[[], T]) -> T:
    """`work()`, done in a thread, or `overdue()` if it is late. Late work ends at its next look at the clock.

    The thread is no daemon, since Python can abort if it exits while a thread is inside onnxruntime.
    """
    values: list[T] = []
    errors: list[BaseException] = []
    ended = threading.Event()

    def attempt() -> None:
        try:
            values.append(work())
        except BaseException as error:
            errors.append(error)
        finally:
            ended.set()

    try:
        with one_blas_thread():
            threading.Thread(target=attempt, name="boxrl work", daemon=False).start()
            ended.wait(min(deadline.remaining + PATIENCE_SECONDS, threading.TIMEOUT_MAX / 2))
    except BaseException:  # Ctrl-C
        deadline.cancel()
        raise
    if errors:
        raise errors.pop()
    return values[0] if values else overdue()
