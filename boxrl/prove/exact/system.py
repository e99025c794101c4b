"""A network as constraints on numbered columns: exact sums, and curves of one column.

Column 0 is the number 1, the inputs follow, and each block defines further columns from earlier ones.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.ops.kinds import Curve, Lines
from boxrl.network.ops.piecewise import Relu
from boxrl.network.rational import Scaled
from boxrl.prove.rounding import DOUBLE, underflow, unit


class Ranges(NamedTuple):
    """Bounds on every column, in float64. They may be infinite."""

    lower: Array
    upper: Array

    def copy(self) -> Ranges:
        return Ranges(self.lower.copy(), self.upper.copy())

    def narrow(self, columns: Array, lower: Array, upper: Array) -> None:
        """A NaN says nothing."""
        self.lower[columns] = np.fmax(self.lower[columns], lower)
        self.upper[columns] = np.fmin(self.upper[columns], upper)

    @property
    def magnitudes(self) -> Array:
        return np.asarray(np.maximum(-self.lower, self.upper))

    @property
    def is_empty(self) -> bool:
        return bool((self.lower > self.upper).any())


# From the ranges, and whether a source may be infinite or NaN in the running model.
type Noise = Callable[[Ranges, bool], Array | float]


class Sums(NamedTuple):
    """`columns = sources @ exact`, to within the noise."""

    columns: Array
    sources: Array
    exact: Scaled
    nearest: Array  # `exact` in float64, with no underflow
    noise: Noise
    origin: str


class Units(NamedTuple):
    """`columns = curve(sources)`, to within the curve's error in `dtype` if there is one."""

    columns: Array
    sources: Array
    curve: Curve
    dtype: DType | None
    origin: str

    @property
    def is_rectifier(self) -> bool:
        return isinstance(self.curve, Relu)


class System(NamedTuple):
    width: int
    inputs: Array
    outputs: Array
    blocks: list[Sums | Units]
    covers_model: bool

    def evaluate(self, x: Array) -> Array:
        """Every column at one input, roughly."""
        values = np.ones(self.width)
        values[self.inputs] = x
        for block in self.blocks:
            sources = values[block.sources]
            values[block.columns] = (
                sources @ block.nearest if isinstance(block, Sums) else block.curve.forward(sources)
            )
        return values


def least(weights: Array, lower: Array, upper: Array) -> Array:
    """A rigorous lower bound on `values @ weights`, where each weight may have been rounded once."""
    ends = np.where(weights < 0, upper[:, None], 0.0)
    ends = np.where(weights > 0, lower[:, None], ends)
    terms = weights * ends
    error = 2 * (len(weights) + 4) * unit(DOUBLE) * np.abs(terms).sum(axis=0)
    total = terms.sum(axis=0) - error - underflow(DOUBLE) * ends.any(axis=0)
    safe: Array = np.where(np.isfinite(total), total, -np.inf)
    return safe


def _moved(values: Array, amounts: Array | float) -> Array:
    """`values + amounts`, rounded onwards."""
    return np.where(amounts == 0, values, np.nextafter(values + amounts, amounts * np.inf))


class Bounder:
    """Interval bounds and enclosing lines for one case, with the noise that its ranges allow."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.noise = np.zeros(system.width)  # infinite where a column's definition cannot be relied on

    def measure(self, ranges: Ranges) -> None:
        """`propagate`, finding the noise on the way. The ranges must hold for the whole case."""
        overflows = np.zeros(self.system.width, bool)
        for block in self.system.blocks:
            is_tainted = bool(overflows[block.sources].any())
            if isinstance(block, Sums):
                noise = block.noise(ranges, is_tainted)
                self.noise[block.columns] = np.where(np.isfinite(noise), noise, np.inf)
                is_safe = np.isfinite(noise)
            else:
                self.noise[block.columns] = np.inf if is_tainted and not block.is_rectifier else 0.0
                is_safe = np.isfinite(self._error(block, ranges))
            overflows[block.columns] = self.system.covers_model & (is_tainted | ~is_safe)
            self._narrow(block, ranges)

    def propagate(self, ranges: Ranges) -> None:
        for block in self.system.blocks:
            self._narrow(block, ranges)

    def _narrow(self, block: Sums | Units, ranges: Ranges) -> None:
        lower, upper = ranges.lower[block.sources], ranges.upper[block.sources]
        error = self.noise[block.columns]
        if isinstance(block, Sums):
            low, high = least(block.nearest, lower, upper), -least(-block.nearest, lower, upper)
        elif block.is_rectifier:
            ranges.narrow(block.columns, *block.curve.image(lower, upper))
            return
        else:
            low, high = block.curve.image(lower, upper)  # at an infinite end, the limit or NaN
            error = self._error(block, ranges)
        ranges.narrow(block.columns, _moved(low, -error), _moved(high, error))

    def _error(self, block: Units, ranges: Ranges) -> Array:
        noise = self.noise[block.columns]
        if block.dtype is None:
            return noise
        is_finite, *ends = _finite(ranges.lower[block.sources], ranges.upper[block.sources])
        return np.where(is_finite, noise + block.curve.error(ends[0], ends[1], block.dtype), np.inf)

    def lines(self, block: Units, ranges: Ranges) -> Lines:
        """Lines around each unit, its error included. An infinite offset stands for no line."""
        lower, upper = ranges.lower[block.sources], ranges.upper[block.sources]
        is_finite, *ends = _finite(lower, upper)
        lines = block.curve.relax(*ends)
        if block.is_rectifier:
            # The other lower line is the column's own bound.
            offset = np.where(is_finite, lines.upper_offset, np.where(lower >= 0, 0.0, np.inf))
            slope = np.where(is_finite, lines.upper_slope, 1.0)
            return Lines(np.ones(len(lower)), np.zeros(len(lower)), slope, offset)
        error = self._error(block, ranges)
        is_known = is_finite & np.isfinite(sum(lines) + error)
        padded = lines[0], _moved(lines[1], -error), lines[2], _moved(lines[3], error)
        return Lines(*np.where(is_known, padded, np.array([[0], [-np.inf], [0], [np.inf]])))


def _finite(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Which intervals a curve can be asked about, and stand-ins for the others."""
    is_finite = np.isfinite(lower) & np.isfinite(upper) & (lower <= upper)
    return is_finite, np.where(is_finite, lower, 1.0), np.where(is_finite, upper, 1.0)
