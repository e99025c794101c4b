"""A finite box cut down to what linear rows on its inputs allow.

Among thousands of such rows no random point is feasible, but the centre of the narrowed box often is.
"""

from collections.abc import Sequence

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.spec.rows import Direction, Row

_MOST_SWEEPS = 256  # each carries a bound one row further
_LEAST_GAIN = 1e-3  # of an input's width, for another sweep


def narrow(sides: Array, rows: Sequence[Row], directions: Sequence[Direction], deadline: Deadline) -> Array:
    """The sides, moved in as far as each row alone implies, and rounded outwards."""
    linear = [row for row in rows if all(len(m) == 1 for m in directions[row.direction].monomials)]
    used = [directions[row.direction] for row in linear]
    lengths = np.array([len(direction.monomials) for direction in used], int)
    owners = np.repeat(np.arange(len(used)), lengths)
    positions = np.array([m[0].position for direction in used for m in direction.monomials], int)
    slopes = np.array([value for direction in used for value in direction.coefficients])
    slack = np.array([value for direction in used for value in direction.slack])
    count = len(sides) // 2
    pushed, opposite = positions + count * (slopes < 0), positions + count * (slopes >= 0)
    sides, slopes = sides.copy(), np.abs(slopes)
    with np.errstate(all="ignore"):
        own, other = np.abs(sides[pushed]), np.abs(sides[opposite])
        sizes = np.maximum(own, other)
        limits = np.array([row.limit for row in linear])
        allowance = np.array([row.slack for row in linear]) + np.bincount(owners, slack * sizes)
        # Far more than all the rounding below. An overflow makes it infinite, and the row idle.
        magnitudes = np.abs(limits) + allowance + np.bincount(owners, slopes * sizes)
        limits = limits + allowance + (lengths + 8) * 2.0**-49 * magnitudes + 1e-300
        for _ in range(_MOST_SWEEPS):
            deadline.check()
            rooms = limits + np.bincount(owners, slopes * sides[opposite])
            implied = np.nextafter(rooms[owners] / slopes - sides[opposite], np.inf)
            implied[~np.isfinite(implied)] = np.inf
            gains = sides[pushed] - implied > _LEAST_GAIN * (sides[pushed] + sides[opposite])
            np.minimum.at(sides, pushed, implied)
            if not gains.any() or (sides[:count] < -sides[count:]).any():
                break
    return sides
