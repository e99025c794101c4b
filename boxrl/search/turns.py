"""Sharing work among methods, by their shares and by their measured progress."""

from collections.abc import Iterator

from boxrl.search.starts import Starts
from boxrl.search.trials import CALL_WORK, Trials

TURN_WORK = 4000.0  # estimated microseconds
MERIT_BOOST, MERIT_DECAY = 10.0, 0.8


class Method:
    """`batches` does one batch of work at each `next`."""

    def __init__(
        self,
        name: str,
        batches: Iterator[None],
        share: float,
        *,
        after: float = 0.0,
        follower: Starts | None = None,
        is_complete: bool = False,
    ) -> None:
        self.name, self.batches, self.share = name, batches, share
        self.after = after  # the search's work, before which its imports are not worth their time
        self.follower = follower  # its starts, if it is to follow a prover's leads
        self.is_complete = is_complete  # whether every point has been tried when it ends
        self.clock = 0.0
        self.merit = 0.0  # how much of the gap to a hit it has lately closed


class Turns:
    """The method with the earliest clock goes next. A clock advances by work, divided by share and merit."""

    def __init__(self, trials: Trials, methods: list[Method]) -> None:
        self._trials, self.methods = trials, methods
        self._now = 0.0
        for method in methods:
            method.clock = max(TURN_WORK, 8 * trials.point_work) / method.share

    def take(self) -> str:
        """Give one method a turn, and return its name."""
        trials = self._trials
        ready = (method for method in self.methods if method.after <= trials.work)
        method = min(ready, key=lambda method: max(method.clock, self._now))
        self._now = max(method.clock, self._now)
        before, gap = trials.work, trials.gap
        while trials.work < before + TURN_WORK and not trials.candidates.waiting:
            trials.deadline.check()
            mark = trials.work
            if next(method.batches, method):
                self.methods = [] if method.is_complete else [m for m in self.methods if m is not method]
                break
            if trials.work < mark + CALL_WORK:  # it has nothing to do for now
                break
        closed = min(1 - trials.gap / gap, 1.0) if 0 < gap < float("inf") else 0.0
        method.merit = MERIT_DECAY * method.merit + closed
        pace = method.share * (1 + MERIT_BOOST * method.merit)
        method.clock = self._now + max(trials.work - before, TURN_WORK) / pace
        return method.name
