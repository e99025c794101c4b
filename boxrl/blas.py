"""One BLAS thread while boxrl works: more of them compete with our own, and slow proofs down."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

_lock = threading.Lock()
_callers = 0
_limit = ExitStack()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first caller sets it and the last one restores it."""
    global _callers
    with _lock:
        if not _callers and os.environ.get("OPENBLAS_NUM_THREADS") != "1":
            _limit.enter_context(_libraries(len(sys.modules)).limit(limits=1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()


@lru_cache(maxsize=1)
def _libraries(module_count: int) -> Any:
    """Finding them takes as long as an easy check, and only an import brings a new one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
