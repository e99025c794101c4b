"""Trying every point of a small finite set: all values of the inputs' types, or all whole numbers."""

import math
from collections.abc import Iterator

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.search.designs import GOLDEN
from boxrl.search.region import Region
from boxrl.search.trials import Trials

BATCH_WORK = 4000.0
MOST_DIMENSIONS = 32
MOST_POINTS = 2**31


class Lattice:
    """Each box's points are numbered, and the numbers of all boxes are joined."""

    def __init__(self, region: Region, whole_numbers: bool) -> None:
        self._region = region
        self._floats = [] if whole_numbers else [(at, t) for at, t in region.types if t.kind == "f"]
        self.size = math.inf
        if region.size > MOST_DIMENSIONS:
            return
        first, last = np.ceil(region.lower, dtype=float), np.floor(region.upper, dtype=float)
        sides = np.maximum(last - first + 1, 0)
        self._first = np.clip(first, -(2.0**53), 2.0**53).astype(np.int64)
        for columns, dtype in self._floats:
            low, high = (_ordinals(side[:, columns], dtype) for side in (region.lower, region.upper))
            self._first[:, columns] = low
            sides[:, columns] = np.where(high / 2 - low / 2 > MOST_POINTS, np.inf, high - low + 1)
        sizes = np.where(region.usable & sides.all(axis=1), sides.prod(axis=1), 0)
        if sizes.sum() <= MOST_POINTS:
            self._sides = np.clip(sides, 1, MOST_POINTS).astype(np.int64)
            self._ends = np.cumsum(sizes).astype(np.int64)
            self.size = int(self._ends[-1])

    def points(self, numbers: Array) -> tuple[Array, Array]:
        boxes = np.searchsorted(self._ends, numbers, side="right")
        rest, ordinals = self._ends[boxes] - 1 - numbers, self._first[boxes]
        for column in range(self._region.size):
            rest, digit = np.divmod(rest, self._sides[boxes, column])
            ordinals[:, column] += digit
        points = ordinals.astype(self._region.dtype)
        for columns, dtype in self._floats:
            part = ordinals[:, columns]
            points[:, columns] = np.abs(part).astype(f"i{dtype.itemsize}").view(dtype) * np.sign(part)
        return boxes, points


def _ordinals(values: Array, dtype: DType) -> Array:
    """Consecutive floats of a type as consecutive integers."""
    magnitudes = np.abs(values).astype(dtype, order="C").view(f"i{dtype.itemsize}").astype(np.int64)
    return np.where(values < 0, -magnitudes, magnitudes)


def enumerate_lattice(trials: Trials, lattice: Lattice) -> Iterator[None]:
    """Visit each point, in a well-spread order. Go round again only if hits may be left over."""
    size, offered = int(lattice.size), -1
    stride = next(step for step in range(int(GOLDEN * size) + 1, 2 * size + 2) if math.gcd(step, size) == 1)
    while offered < trials.candidates.offered:
        offered, batch = trials.candidates.offered, trials.affordable(BATCH_WORK)
        for start in range(0, size, batch):
            trials.evaluate(*lattice.points(np.arange(start, min(start + batch, size)) * stride % size))
            yield
