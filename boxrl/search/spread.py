"""Choosing counterexamples that differ as much as possible."""

import numpy as np

from boxrl.arrays import Array


def far_apart(points: Array, count: int) -> list[int]:
    """Up to `count` distinct rows: the first, then always the one farthest from those chosen.

    Each input is measured against its own range among the points, so units do not matter.
    """
    if not len(points):
        return []
    halves = points / 2  # their differences cannot overflow
    extent = np.ptp(halves, axis=0)
    unit = (halves - halves[0])[:, extent > 0] / extent[extent > 0]
    chosen, room = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        offsets = unit - unit[chosen[-1]]
        room = np.minimum(room, np.einsum("ij,ij->i", offsets, offsets))
        if room.max() == 0:
            break
        chosen.append(int(room.argmax()))
    return chosen
