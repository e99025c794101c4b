"""Keeping another library's warnings from the caller."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# The filters belong to the whole process: blocks that overlap would restore each other's.
_FILTERS = threading.RLock()


@contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    with _FILTERS, warnings.catch_warnings(action="ignore", category=category):
        yield
