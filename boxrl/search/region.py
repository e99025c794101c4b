"""Input boxes as a search sees them: only the inputs that vary, and only values that their types have."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.ports import Port

if TYPE_CHECKING:
    from boxrl.search.ties import Ties

# A side longer than this is searched by orders of magnitude, as if it had no end.
ENDLESS = 1e9


def type_range(dtype: DType) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0.0, 1.0
    if dtype.kind == "f":
        largest = min(float(np.finfo(dtype).max), 1e300)  # so that a width is finite too
        return -largest, largest
    limits = np.iinfo(dtype)
    return max(limits.min, -(2.0**53)), min(limits.max, 2.0**53)


class Region:
    """B boxes. A point is a box's number and a row of the free inputs, those that vary in some box."""

    def __init__(self, ports: Sequence[Port], lower: Array, upper: Array) -> None:
        types, sizes = [np.dtype(port.dtype) for port in ports], [port.size for port in ports]
        narrow = all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in types)
        self.dtype: DType = np.dtype(np.float32 if narrow else np.float64)
        self.resolution = max((float(np.finfo(t).eps) for t in types if t.kind == "f"), default=2.0**-23)
        least, most = np.repeat([type_range(dtype) for dtype in types], sizes, axis=0).T
        endless = upper / 2 > lower / 2 + ENDLESS / 2
        lower, upper = np.maximum(lower, least), np.minimum(upper, most)
        self.usable: Array = np.asarray((lower <= upper).all(axis=1))
        lower, upper = (np.where(self.usable[:, None], side, 0.0) for side in (lower, upper))
        self.inputs: int = lower.shape[1]
        self.free = np.flatnonzero((lower < upper).any(axis=0))
        self.size = len(self.free)
        self._pinned = lower.astype(self.dtype)
        self.lower, self.upper = self._pinned[:, self.free], upper[:, self.free].astype(self.dtype)
        width = (upper - lower)[:, self.free]
        self._endless = endless[:, self.free]
        self._has_endless = bool(self._endless.any())
        self.width: Array = np.minimum(width, ENDLESS).astype(self.dtype)
        owner = np.repeat(np.arange(len(types)), sizes)[self.free]
        self.types = [(np.flatnonzero(owner == number), dtype) for number, dtype in enumerate(types)]
        self._coarser = [(at, dtype) for at, dtype in self.types if dtype != self.dtype and len(at)]
        self.is_integer: Array = np.array([dtype.kind != "f" for dtype in types])[owner]
        self.ties: Ties | None = None

    def tie(self, matrix: Array, targets: Array) -> None:
        """From now on, snap points to where `whole input @ matrix.T == targets[box]`."""
        from boxrl.search.ties import Ties

        pinned = matrix.copy()
        pinned[:, self.free] = 0
        if matrix[:, self.free].any():
            self.ties = Ties(
                matrix[:, self.free], targets - self._pinned @ pinned.T, self.resolution, self.is_integer
            )

    def limits(self, boxes: Array) -> tuple[Array, Array]:
        return _rows(self.lower, boxes), _rows(self.upper, boxes)

    def span(self, boxes: Array, points: Array) -> Array:
        """The length, for each coordinate, against which a move from these points is measured."""
        width = _rows(self.width, boxes)
        if self._has_endless:
            return np.where(_rows(self._endless, boxes), np.maximum(np.abs(points), 1), width)
        return width

    def place(self, boxes: Array, unit: Array) -> Array:
        """Map points of the unit cube into the boxes. 0 and 1 give the limits exactly."""
        lower, upper = self.limits(boxes)
        unit = unit.astype(self.dtype, copy=False)
        points = lower * (1 - unit) + upper * unit
        if self._has_endless:
            signed = np.where(lower >= 0, unit, np.where(upper <= 0, unit - 1, 2 * unit - 1))
            # Each point has one order of magnitude, mostly small, from the low digits of its coordinates.
            digits = (unit @ np.sqrt(np.arange(unit.shape[1]) + 1e6 / 3) % 1)[:, None]
            nearest = np.clip(0, lower, upper)
            scale = np.exp(np.minimum(1.5 * digits / (1 - digits) - 3, 600)) * np.maximum(np.abs(nearest), 1)
            points = np.where(_rows(self._endless, boxes), nearest + np.sinh(3 * signed) * scale, points)
        return self.snap(boxes, points)

    def clip(self, boxes: Array, points: Array) -> Array:
        """Move points into their boxes. A NaN goes to the lower limit."""
        lower, upper = self.limits(boxes)
        inside: Array = np.fmax(points.astype(self.dtype, copy=False), lower)
        return np.minimum(inside, upper, out=inside)

    def snap(self, boxes: Array, points: Array) -> Array:
        """Nearby points of the region."""
        if self.ties:
            points = self.ties.meet(boxes, self.clip(boxes, points), *self.limits(boxes))
        return self.round(boxes, points)

    def round(self, boxes: Array, points: Array) -> Array:
        """The nearest points of the boxes that the inputs' types can hold."""
        points = self.clip(boxes, points)
        for columns, dtype in self._coarser:
            part = points[:, columns]
            points[:, columns] = part.astype(dtype) if dtype.kind == "f" else np.rint(part)
        return points

    def expand(self, boxes: Array, points: Array) -> Array:
        """Whole inputs, the pinned ones included."""
        if self.size == self.inputs:
            return points
        whole: Array = self._pinned[boxes]
        whole[:, self.free] = points
        return whole

    def restrict(self, whole: Array) -> Array:
        """The free columns of whole inputs, or of gradients with respect to them."""
        return whole if self.size == self.inputs else whole[:, self.free]

    def locate(self, whole: Array) -> tuple[Array, Array]:
        """The nearest box of each whole input, and the nearest point in it."""
        boxes = np.zeros(len(whole), int)
        if len(self.usable) > 1:
            top = self._pinned.copy()
            top[:, self.free] = self.upper
            for number, point in enumerate(whole):
                distance = np.abs(np.clip(point, self._pinned, top) - point).sum(axis=1)
                boxes[number] = np.argmin(np.where(self.usable, distance, np.inf))
        return boxes, self.snap(boxes, self.restrict(whole))


def _rows(table: Array, boxes: Array) -> Array:
    """A row for each box, or one that broadcasts."""
    return table if len(table) == 1 else table[boxes]
