"""Linear equalities among inputs. No random point meets one, so every point is moved onto them."""

import math
from fractions import Fraction

import numpy as np

from boxrl.arrays import Array

PROJECTIONS = 4
LARGEST_DENOMINATOR = 1000
NEGLIGIBLE = 1e-9


class Ties:
    """`points @ matrix.T == targets[boxes]`, on the free inputs.

    Each independent equality determines one input, its pivot. The others are rounded just enough
    that the pivot's exact value is a float too, which simple coefficients allow.
    """

    def __init__(self, matrix: Array, targets: Array, resolution: float, is_integer: Array) -> None:
        self._columns = np.flatnonzero(matrix.any(axis=0))
        self._resolution, self._is_integer = resolution, is_integer[self._columns]
        reduced, self._pivots = _eliminate(
            np.hstack([matrix[:, self._columns], targets.T]), len(self._columns)
        )
        self._matrix, self._targets = reduced[:, : len(self._columns)], reduced[:, len(self._columns) :].T
        self._inverse = np.linalg.solve(self._matrix @ self._matrix.T, self._matrix)
        self._multiples = np.array([_denominator(column) for column in self._matrix.T])
        # Where each pivot just copies another input, nothing need be rounded.
        is_unit = np.isin(self._matrix, (-1, 0, 1)).all() and (np.abs(self._matrix).sum(axis=1) <= 2).all()
        self._copies_only = is_unit and not self._targets.any()

    def along(self, directions: Array) -> Array:
        """The part of each direction that keeps the equalities."""
        directions[:, self._columns] -= directions[:, self._columns] @ self._matrix.T @ self._inverse
        return directions

    def meet(self, boxes: Array, points: Array, lower: Array, upper: Array) -> Array:
        """Nearby points that meet the equalities, or come close where the box is in the way."""
        part, targets = points[:, self._columns].astype(np.float64), self._targets[boxes]
        lower, upper = lower[:, self._columns], upper[:, self._columns]
        for _ in range(PROJECTIONS):
            part = np.clip(part - (part @ self._matrix.T - targets) @ self._inverse, lower, upper)
        part[:, self._is_integer] = np.rint(part[:, self._is_integer])
        if not self._copies_only:
            largest = np.maximum(np.abs(part).max(axis=1), np.abs(targets).max(axis=1))
            grain = np.ldexp(self._resolution, np.frexp(largest)[1])[:, None] * self._multiples
            part = np.clip(np.rint(part / grain), np.ceil(lower / grain), np.floor(upper / grain)) * grain
        part = part.astype(points.dtype).astype(np.float64)
        part[:, self._pivots] = 0
        part[:, self._pivots] = targets - part @ self._matrix.T
        points[:, self._columns] = np.clip(part, lower, upper)
        return points


def _eliminate(system: Array, unknowns: int) -> tuple[Array, list[int]]:
    """Gauss-Jordan elimination. The smallest coefficient is the pivot, which keeps the others whole."""
    pivots, kept = [], []
    for number, row in enumerate(system):
        sizes = np.abs(row[:unknowns])
        if sizes.max(initial=0) > NEGLIGIBLE:
            pivot = int(np.where(sizes > 1e-4 * sizes.max(), sizes, np.inf).argmin())
            row /= row[pivot]
            others = np.flatnonzero(system[:, pivot])
            others = others[others != number]
            system[others] -= system[others, pivot, None] * row
            pivots.append(pivot)
            kept.append(number)
    return system[kept], pivots


def _denominator(coefficients: Array) -> int:
    broken = set(coefficients[coefficients % 1 != 0].tolist())
    common = math.lcm(*(Fraction(c).limit_denominator(LARGEST_DENOMINATOR).denominator for c in broken))
    return min(common, LARGEST_DENOMINATOR)
