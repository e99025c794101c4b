"""What has been compiled for a model, kept for as long as the model lives."""

import threading
from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

from boxrl.network.model import Model

_made: WeakKeyDictionary[Model, dict[Hashable, Any]] = WeakKeyDictionary()
_lock = threading.RLock()


def compiled[T](model: Model, key: Hashable, make: Callable[[], T]) -> T:
    """`make()`, called once for each model and key. Its result must not refer to the model."""
    with _lock:
        made = _made.setdefault(model, {})
        if key not in made:
            made[key] = make()
        result: T = made[key]
        return result
