"""The one clock that all work obeys."""

import time

from boxrl.errors import OutOfTime


class Deadline:
    """A moment after which work stops. Any thread may bring it forward with `cancel`."""

    def __init__(self, seconds: float = float("inf")) -> None:
        self._end = time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        return max(self._end - time.monotonic(), 0.0)

    @property
    def expired(self) -> bool:
        return time.monotonic() >= self._end

    def check(self) -> None:
        if self.expired:
            raise OutOfTime

    def cancel(self) -> None:
        self._end = -float("inf")
