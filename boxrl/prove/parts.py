"""The runs of neurons in a layer that share an activation, and their lines with noise included."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.ops.kinds import Curve
from boxrl.network.ops.steps import Stair
from boxrl.prove.rounding import DOUBLE, Arithmetic, unit

# A table is (4, boxes, neurons): the upper line, and what turns it into the lower one.
SLOPE, SLOPE_CHANGE, OFFSET, OFFSET_CHANGE = range(4)
# Below this, many floats lie between any two steps of a staircase.
LARGEST_STEP = 2.0**16


class Part(ABC):
    """Bounds and noise are (boxes, neurons) in the working type."""

    # The slopes between which every line through zero is a lower line, if there are such.
    free_slopes: tuple[float, float] | None = None

    def __init__(self, size: int, dtype: DType, arithmetic: Arithmetic) -> None:
        self.size = size
        self.dtype = dtype
        self.arithmetic = arithmetic

    @abstractmethod
    def bent(self, lower: Array, upper: Array) -> Array:
        """Where tighter bounds would give tighter lines."""

    @abstractmethod
    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Bounds on the results, up to one rounding in the working type."""

    @abstractmethod
    def relax(self, lower: Array, upper: Array, noise: Array, table: Array) -> None:
        """Fill `table` with lines in terms of each neuron before its noise."""

    def resized(self, size: int) -> Self:
        part = copy.copy(self)
        part.size = size
        return part

    def cut(self, lower: Array, upper: Array) -> Array:
        """Where to split a neuron's interval."""
        middle: Array = 0.5 * lower + 0.5 * upper
        return middle

    def halves(self, lower: Array, upper: Array) -> Array:
        """The lower half's upper end, and the upper half's lower end."""
        return np.stack([self.cut(lower, upper)] * 2)

    def _is_wide(self, lower: Array, upper: Array) -> Array:
        """A smooth function leaves its tangent by the square of the width, which rounding may outweigh."""
        finest = max(unit(self.arithmetic.work), self.arithmetic.model_unit(self.dtype))
        return np.asarray(upper - lower >= finest**0.5 * np.maximum(-lower, upper) + finest**3)

    def _entries(
        self,
        lines: tuple[Array, Array, Array, Array],
        noise: Array,
        error: Array | float,
        is_tunable: Array | bool = True,
    ) -> Array:
        lower_slope, lower_offset, upper_slope, upper_offset = lines
        steepest = np.maximum(np.abs(lower_slope), np.abs(upper_slope))
        if self.free_slopes:
            steepest = np.where(is_tunable, max(map(abs, self.free_slopes)), steepest)
        pad = steepest * noise + error
        pad += 2 * self.arithmetic.dot_error * (np.abs(lower_offset) + np.abs(upper_offset) + pad)
        top = upper_offset + pad
        return np.stack([upper_slope, lower_slope - upper_slope, top, lower_offset - pad - top])


class Straight(Part):
    """No activation."""

    def bent(self, lower: Array, upper: Array) -> Array:
        return np.zeros(lower.shape, bool)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return lower, upper

    def relax(self, lower: Array, upper: Array, noise: Array, table: Array) -> None:
        table[SLOPE], table[SLOPE_CHANGE], table[OFFSET], table[OFFSET_CHANGE] = 1, 0, noise, -2 * noise


class Curved(Part):
    def __init__(self, curve: Curve, size: int, dtype: DType, arithmetic: Arithmetic) -> None:
        super().__init__(size, dtype, arithmetic)
        self.curve = curve
        self.corners = None if curve.pieces is None else np.array(curve.pieces[0])
        if curve.pieces and curve.pieces[0] == (0.0,) and curve.forward(np.zeros(1))[0] == 0:
            left, right = curve.pieces[1]
            self.free_slopes = (left, right) if left < right else None

    def bent(self, lower: Array, upper: Array) -> Array:
        if self.corners is None:
            return self._is_wide(lower, upper)
        return np.asarray(
            ((lower[..., None] < self.corners) & (upper[..., None] > self.corners)).any(axis=-1)
        )

    def _error(self, lower: Array, upper: Array) -> Array | float:
        covered = self.arithmetic.covers_model and self.dtype.kind == "f"
        return self.curve.error(lower, upper, self.dtype) if covered else 0.0

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        lower, upper = lower.astype(DOUBLE), upper.astype(DOUBLE)
        (low, high), error = self.curve.image(lower, upper), self._error(lower, upper)
        return (low - error).astype(self.arithmetic.work), (high + error).astype(self.arithmetic.work)

    def relax(self, lower: Array, upper: Array, noise: Array, table: Array) -> None:
        lower, upper = lower.astype(DOUBLE), upper.astype(DOUBLE)
        lines, error = self.curve.relax(lower, upper), self._error(lower, upper)
        table[...] = self._entries(lines, noise, error, (lower < 0) & (upper > 0))

    def cut(self, lower: Array, upper: Array) -> Array:
        middle = super().cut(lower, upper)
        if self.corners is None or not len(self.corners):
            return middle
        corner = self.corners[np.abs(middle[..., None] - self.corners).argmin(axis=-1)].astype(lower.dtype)
        return np.where((lower < corner) & (corner < upper), corner, middle)


class Stepped(Curved):
    """A staircase, which is exact between its steps and slack across one, whatever the width."""

    def bent(self, lower: Array, upper: Array) -> Array:
        low, high = self.curve.image(lower, upper)
        return np.asarray(low < high)

    def halves(self, lower: Array, upper: Array) -> Array:
        """Split at a step. The half that leaves it out ends one float short, where its value is the same.

        The reals in between still belong to that half: whatever reads an end as a limit on the neuron
        allows for more than a float's spacing.
        """
        assert isinstance(self.curve, Stair)
        middle = self.cut(lower, upper)
        step = self.curve.step_near(middle)
        before, after = np.nextafter(step, -np.inf), np.nextafter(step, np.inf)
        left, own, right = (self.curve.forward(z) for z in (before, step, after))
        is_inside = (lower <= step) & (step <= upper) & (np.abs(step) < LARGEST_STEP)
        ends = np.where(is_inside & (step < upper) & (own < right), [step, after], middle)
        chosen: Array = np.where(is_inside & (lower < step) & (left < own), [before, step], ends)
        return chosen


class Rectified(Curved):
    """ReLU. Most neurons are stable, and those need no call to the operator."""

    def bent(self, lower: Array, upper: Array) -> Array:
        return np.asarray((lower < 0) & (upper > 0))

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.curve.image(lower, upper)

    def relax(self, lower: Array, upper: Array, noise: Array, table: Array) -> None:
        np.greater(upper, 0, out=table[SLOPE], casting="unsafe")
        table[SLOPE_CHANGE] = 0
        np.multiply(table[SLOPE], noise, out=table[OFFSET])
        np.multiply(table[OFFSET], -2, out=table[OFFSET_CHANGE])
        unstable = np.flatnonzero(self.bent(lower, upper))
        if len(unstable):
            lines = self.curve.relax(lower.take(unstable).astype(DOUBLE), upper.take(unstable).astype(DOUBLE))
            table[:, *np.divmod(unstable, self.size)] = self._entries(lines, noise.take(unstable), 0.0)


class Products(Part):
    """The first factors, then the second ones. A product's two neurons always get the same coefficient."""

    def bent(self, lower: Array, upper: Array) -> Array:
        first, second = np.hsplit(self._is_wide(lower, upper), 2)
        return np.hstack([first & second] * 2)

    def _error(self, magnitude: Array) -> Array:
        rate = self.arithmetic.model_unit(self.dtype) + 2 * unit(DOUBLE)
        error: Array = rate * magnitude + self.arithmetic.model_underflow(self.dtype)
        return error

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        (a_low, b_low), (a_high, b_high) = (np.hsplit(end.astype(DOUBLE), 2) for end in (lower, upper))
        corners = np.stack([a_low * b_low, a_low * b_high, a_high * b_low, a_high * b_high])
        low, high = corners.min(axis=0), corners.max(axis=0)
        work = self.arithmetic.work
        return (low - self._error(np.abs(low))).astype(work), (high + self._error(np.abs(high))).astype(work)

    def relax(self, lower: Array, upper: Array, noise: Array, table: Array) -> None:
        """The tangent plane at the centre, moved by the most that the product can leave it."""
        centre = 0.5 * lower.astype(DOUBLE) + 0.5 * upper
        (a, b), (a_radius, b_radius) = (
            np.hsplit(centre, 2),
            np.hsplit(np.maximum(upper - centre, centre - lower), 2),
        )
        gap = a_radius * b_radius + self._error((np.abs(a) + a_radius) * (np.abs(b) + b_radius))
        slopes = np.hstack([b, a])
        low, high = (np.hstack([(side * gap - a * b) / 2] * 2) for side in (-1, 1))
        table[...] = self._entries((slopes, low, slopes, high), noise, 0.0)


def curved_part(curve: Curve, size: int, dtype: DType, arithmetic: Arithmetic) -> Curved:
    if isinstance(curve, Stair):
        return Stepped(curve, size, dtype, arithmetic)
    part = Curved(curve, size, dtype, arithmetic)
    return (
        Rectified(curve, size, dtype, arithmetic)
        if part.free_slopes == (0.0, 1.0) and _is_exact(part)
        else part
    )


def _is_exact(part: Curved) -> bool:
    return not np.any(part._error(np.array([-1.0]), np.array([1.0])))
