"""Bounds for any smooth curve, from where it turns and where it bends."""

import math
from abc import abstractmethod
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.kinds import Curve, Lines
from boxrl.network.ops.products import Mul

# Relative padding for our own float64 values and slopes: 512 roundings, where NumPy's functions err by a few.
PAD = 2.0**-44
TINY = 2.0**-1020
# Steps towards the best slope across a bend. They converge quadratically, and any slope is sound.
REFINEMENTS = 3
# Intervals are relaxed in blocks of this many, whose temporaries stay in the cache.
BLOCK = 4096


class Arc(NamedTuple):
    """A stretch on which the curve, or its negative, is concave; with a table from slopes to places."""

    start: float
    end: float
    slopes: Array
    places: Array

    def touch(self, slope: Array, lower: Array, upper: Array) -> Array:
        """About where the arc has this slope, or else the nearest point of the interval."""
        place = np.interp(slope, self.slopes, self.places)
        place = np.maximum(place, lower)
        inside: Array = np.minimum(place, upper)
        return inside


class Smooth(Curve):
    """A subclass gives `forward` and `slope`, both accurate relative to their size, and these traits."""

    # Where it changes between falling and rising, and between convex and concave.
    turns: tuple[float, ...] = ()
    bends: tuple[float, ...] = ()
    starts_convex = True
    # Bounds on all its values.
    span = (-math.inf, math.inf)
    # Our own float64 error, where the value is so small that its relative error exceeds PAD.
    underflow = TINY
    # onnxruntime's error, in unit roundoffs: so many of the result, and so many of 1.
    relative_error = 8.0
    absolute_error = 0.0

    @abstractmethod
    def slope(self, z: Array) -> Array:
        """The derivative, in float64."""

    @abstractmethod
    def derivative(self, x: Node, y: Node) -> Node:
        """The derivative as a node, from the input's and the result's."""

    def defined(self, lower: Array, upper: Array) -> Array | bool:
        """Whether it is defined on the whole of each interval."""
        return True

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op(type(self).__name__, names[0])

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        return (Mul()(upstream, self.derivative(node.inputs[0], node)),)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            places = (lower, upper, *(np.clip(turn, lower, upper) for turn in self.turns))
            values = self.forward(np.stack(places))
            low, high = values.min(axis=0), values.max(axis=0)
            low = np.maximum(low - PAD * np.abs(low) - self.underflow, self.span[0])
            high = np.minimum(high + PAD * np.abs(high) + self.underflow, self.span[1])
        defined = self.defined(lower, upper)
        return np.where(defined, low, np.nan), np.where(defined, high, np.nan)

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        kind = np.finfo(dtype)
        size = np.maximum(*map(np.abs, self.image(lower, upper)))
        unit = float(kind.eps) / 2
        error = unit * self.relative_error * size + unit * self.absolute_error + float(kind.smallest_normal)
        # Close to overflow, a kernel may saturate or give infinity.
        guarded: Array = np.where(size < float(kind.max) / 4, error, np.inf)
        return guarded

    def relax(self, lower: Array, upper: Array) -> Lines:
        lines = np.empty((4, lower.size))
        lows, highs = lower.ravel(), upper.ravel()
        with np.errstate(all="ignore"):
            for start in range(0, lower.size, BLOCK):
                block = slice(start, start + BLOCK)
                low, high = lows[block], highs[block]
                middle = 0.5 * low + 0.5 * high
                middle = np.maximum(middle, low)
                middle = np.minimum(middle, high)
                places = np.array([low, middle, high])
                values, tangent = self.forward(places), self.slope(places[1])
                lines[:2, block] = self._ceiling(-1, places, -values, -tangent)
                lines[2:, block] = self._ceiling(1, places, values, tangent)
        lines[:2] *= -1
        return Lines(*np.where(self.defined(lows, highs), lines, np.nan).reshape(4, *lower.shape))

    def _ceiling(self, sign: int, places: Array, values: Array, tangent: Array) -> tuple[Array, Array]:
        """A line above `sign * f`, as low as can be at the middle of each interval.

        `places` holds the lower ends, middles and upper ends, `values` those of `sign * f` there, and
        `tangent` its slope at the middle.
        """
        low, _, high = places
        passed = np.searchsorted(self.bends, low, side="right")
        concave = (passed % 2 == 0) != (self.starts_convex == (sign > 0))
        slope = _finite(np.where(concave, tangent, (values[2] - values[0]) / (high - low)))
        rise = values - slope * places
        offset = np.where(concave & (slope == tangent), rise[1], np.maximum(rise[0], rise[2]))
        # A tangent too steep for float64 gives way to a flat line, which is sound only on a point.
        offset[concave & (slope != tangent) & (low < high)] = np.inf
        reach = np.maximum(-low, high)
        size = np.where(concave, np.abs(values[1]), np.abs(values[0]) + np.abs(values[2]))
        offset += PAD * (size + np.abs(slope) * reach) + self.underflow * (1 + reach)
        bent = np.flatnonzero((np.searchsorted(self.bends, high) > passed) & self.defined(low, high))
        if len(bent):
            parts = (part.take(bent, axis=-1) for part in (places, values, tangent))
            slope[bent], offset[bent] = self._across_bends(sign, *parts)
        return slope, offset

    def _across_bends(self, sign: int, places: Array, values: Array, tangent: Array) -> tuple[Array, Array]:
        """The better of the tangent at the middle, and the line that rests on a point to each side of it."""
        low, middle, high = places
        slope = _finite((values[2] - values[0]) / (high - low))
        for _ in range(REFINEMENTS):
            (left, right), (at_left, at_right) = self._highest(sign, slope, places, values)
            slope = np.where(right > left, _finite((at_right - at_left) / (right - left)), slope)
        slopes = np.stack([slope, _finite(tangent)])
        offsets = self._offset(sign, slopes, low, high, values)
        heights = offsets + slopes * middle
        second = heights[1] < heights[0]
        return np.where(second, slopes[1], slopes[0]), np.where(second, offsets[1], offsets[0])

    def _highest(self, sign: int, slope: Array, places: Array, values: Array) -> tuple[Array, Array]:
        """About where a falling line of this slope first meets each half of the curve; and the values."""
        touches = [arc.touch(slope, places[:2], places[1:]) for arc in self._arcs[sign]]
        place, value = places[:2], values[:2]
        for other, at_other in ((places[1:], values[1:]), *((z, sign * self.forward(z)) for z in touches)):
            higher = at_other - value > slope * (other - place)
            place, value = np.where(higher, other, place), np.where(higher, at_other, value)
        return place, value

    def _offset(self, sign: int, slope: Array, low: Array, high: Array, values: Array) -> Array:
        """A bound on `sign * f(z) - slope * z`, whatever the slope and however rough the tables.

        It peaks at an end of the interval or on a concave arc, and an arc lies under any of its tangents.
        """
        reach = np.maximum(-low, high)
        offset = np.maximum(values[0] - slope * low, values[2] - slope * high)
        offset += PAD * (np.abs(values[0]) + np.abs(values[2]))
        for arc in self._arcs[sign]:
            start, end = np.maximum(low, arc.start), np.minimum(high, arc.end)
            place = arc.touch(slope, start, end)
            value, own = sign * self.forward(place), sign * self.slope(place)
            excess = np.maximum((own - slope) * (start - place), (own - slope) * (end - place))
            peak = value - slope * place + excess + PAD * (np.abs(value) + np.abs(own) * reach)
            offset = np.where(start < end, np.maximum(offset, peak), offset)
        return np.asarray(offset + PAD * np.abs(slope) * reach + self.underflow * (1 + reach))

    @cached_property
    def _arcs(self) -> dict[int, list[Arc]]:
        """The concave arcs of `sign * f`, by sign."""
        arcs: dict[int, list[Arc]] = {1: [], -1: []}
        near, far = np.geomspace(1e-6, 0.02, 128), np.geomspace(20, 1e9, 256)
        distances = np.concatenate([near, np.linspace(0.03, 19.99, 2000), far])
        sign = -1 if self.starts_convex else 1
        for start, end in pairwise((-math.inf, *self.bends, math.inf)):
            places = np.concatenate([start + distances, end - distances])
            places = places[(start < places) & (places < end)]
            slopes, first = np.unique(sign * self.slope(places), return_index=True)
            finite = np.isfinite(slopes)
            arcs[sign].append(Arc(start, end, slopes[finite], places[first][finite]))
            sign = -sign
        return arcs


def _finite(slope: Array) -> Array:
    return np.where(np.isfinite(slope), slope, 0.0)
