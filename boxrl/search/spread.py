"""Choosing counterexamples that differ as much as possible."""

import numpy as np

from boxrl.arrays import Array

MOST_OFFERED = 32  # to the gate in one step
APART = 0.1  # between two of those, as the root mean square over the inputs' widths
MOST_WAITING = 128
WAITING_NUMBERS = 4_000_000


class Candidates:
    """Points that wait for the gate. None is offered twice."""

    def __init__(self, units: Array) -> None:
        self._units = units  # the width of each input's range, or 0 where it is pinned
        self._waiting: dict[int, tuple[float, Array]] = {}
        self._offered: set[int] = set()

    @property
    def waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def offered(self) -> int:
        return len(self._offered)

    def add(self, x: Array, score: float) -> None:
        point = x.astype(np.float64) + 0.0  # -0 and 0 are one input
        if (key := hash(point.tobytes())) not in self._offered:
            self._waiting[key] = score, point

    def add_hits(self, x: Array, scores: Array) -> None:
        """The best of the rows whose score is at most 0, and then others as they come, for variety."""
        room = min(MOST_WAITING, WAITING_NUMBERS // x.shape[1] + 1)
        for row in [scores.argmin(), *np.flatnonzero(scores <= 0)]:
            self.add(x[row], scores[row])
            if len(self._waiting) >= room:
                return

    def take(self) -> Array | None:
        """The best, then others far apart. Its close neighbours add nothing, accepted or not."""
        if not self._waiting:
            return None
        waiting, self._waiting = self._waiting, {}
        keys = sorted(waiting, key=lambda key: waiting[key][0])
        points = np.array([waiting[key][1] for key in keys])
        chosen = far_apart(points, MOST_OFFERED, self._units, APART)
        self._offered.update(keys[number] for number in chosen)
        return points[chosen]


def far_apart(points: Array, count: int, units: Array | None = None, least: float = 0.0) -> list[int]:
    """Up to `count` rows, more than `least` apart: the first, then always the farthest from those chosen.

    Inputs are measured in `units`, by default their ranges among the points.
    """
    if not len(points):
        return []
    halves = points / 2  # their differences cannot overflow
    extent = np.ptp(halves, axis=0) if units is None else units / 2
    scaled = (halves - halves[0])[:, extent > 0] / extent[extent > 0]
    chosen, room = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        offsets = scaled - scaled[chosen[-1]]
        room = np.minimum(room, np.einsum("ij,ij->i", offsets, offsets))
        if room.max() <= least**2 * scaled.shape[1]:
            break
        chosen.append(int(room.argmax()))
    return chosen
