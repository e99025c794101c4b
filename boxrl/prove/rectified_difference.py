"""Planes around relu(z + d) - relu(z), which are as close together as d is small, however wide z is."""

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.parts import OFFSET, OFFSET_CHANGE, SLOPE, SLOPE_CHANGE, Products
from boxrl.prove.rounding import DOUBLE, underflow, unit


class RectifiedDifference(Products):
    """The neurons z, then the differences d. As with a product, two neurons make one result."""

    def bent(self, lower: Array, upper: Array) -> Array:
        is_bent = _is_bent(*_halves(lower), *_halves(upper))
        return np.hstack([is_bent, is_bent])

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """The result rises with d, and for each d it is monotone in z."""
        (z_low, d_low), (z_high, d_high) = _halves(lower), _halves(upper)
        low = np.minimum(_value(z_low, d_low), _value(z_high, d_low))
        return low, np.maximum(_value(z_low, d_high), _value(z_high, d_high))

    def cut(self, lower: Array, upper: Array) -> Array:
        return np.where((lower < 0) & (upper > 0), 0, super().cut(lower, upper))

    def relax(self, lower: Array, upper: Array, noise: Array, table: Array) -> None:
        (z_low, d_low), (z_high, d_high) = _halves(lower), _halves(upper)
        on_z, on_d = _halves(table[SLOPE])
        on_d[...] = z_high + d_high > 0
        np.subtract(on_d, z_high > 0, out=on_z)
        table[SLOPE_CHANGE] = 0
        steepness = np.abs(table[SLOPE])
        np.multiply(steepness, noise, out=table[OFFSET])
        np.multiply(table[OFFSET], -2, out=table[OFFSET_CHANGE])
        boxes, pairs = np.nonzero(_is_bent(z_low, d_low, z_high, d_high))
        if len(boxes):
            places = boxes, np.stack([pairs, pairs + self.size // 2])
            low, high = lower[places].astype(DOUBLE), upper[places].astype(DOUBLE)
            lines = (*_floor(low, high), *_ceiling(low, high))
            table[:, *places] = self._entries(lines, noise[places], _evaluation_error(low, high))


def _halves(values: Array) -> tuple[Array, Array]:
    middle = values.shape[1] // 2
    return values[:, :middle], values[:, middle:]


def _is_bent(z_low: Array, d_low: Array, z_high: Array, d_high: Array) -> Array:
    """Rounding never changes the sign of a sum."""
    return np.asarray(~(((z_low >= 0) | (z_high <= 0)) & ((z_low + d_low >= 0) | (z_high + d_high <= 0))))


def _value(z: Array, d: Array) -> Array:
    """The result, with at most one rounding."""
    return np.where(z > 0, np.maximum(d, -z), np.maximum(z + d, 0))


def _evaluation_error(low: Array, high: Array) -> Array:
    """Of a plane's distance from the result, for slopes of at most 2."""
    return np.asarray(16 * unit(DOUBLE) * np.maximum(-low, high).sum(axis=0) + underflow(DOUBLE))


def _ceiling(low: Array, high: Array) -> tuple[Array, Array]:
    """Slopes and halves of the offset, for z and d. The result is convex on either side of z = 0."""
    slopes = _ceiling_slopes(low[0], high[0], low[1], high[1])
    z = np.stack([low[0], np.clip(0, low[0], high[0]), high[0]])[:, None]
    d = np.stack([low[1], high[1]])
    return slopes, (_value(z, d) - slopes[0] * z - slopes[1] * d).max(axis=(0, 1)) / 2


def _ceiling_slopes(z_low: Array, z_high: Array, d_low: Array, d_high: Array) -> Array:
    """Those of the concave hull at the box's centre. Any slopes are sound, since the offset follows them."""
    corner = np.clip(0, z_low, z_high)
    is_left = z_low + z_high < 0
    z, d = np.where(is_left, z_low, z_high), np.where(is_left, d_low, d_high)
    rises = _value(z, d) - _value(corner, d), _value(corner, d_high) - _value(corner, d_low)
    runs = np.stack([z - corner, d_high - d_low])
    slopes: Array = np.divide(rises, runs, out=np.zeros_like(runs), where=runs != 0)
    return slopes.clip(-1, 1)


def _floor(low: Array, high: Array) -> tuple[Array, Array]:
    """The same from below. The result is concave on either side of z + d = 0."""
    (z_low, d_low), (z_high, d_high) = low, high
    # With the two neurons swapped, a ceiling is a floor. Or else each ReLU is relaxed alone.
    on_sum, on_change = _ceiling_slopes(z_low + d_low, z_high + d_high, -d_high, -d_low)
    is_active = (low + high).sum(axis=0) > 0
    chord = np.divide(z_high, z_high - z_low, out=np.sign(z_high), where=z_high > z_low).clip(0, 1)
    on_z, on_d = np.stack([-on_sum, is_active - chord]), np.stack([on_change - on_sum, is_active])
    sides, ends = np.stack([z_low, z_high]), np.stack([d_low, d_high])
    z = np.concatenate([sides, sides, sides, np.clip(-ends, z_low, z_high)])[:, None]
    d = np.concatenate([ends, ends[::-1], np.clip(-sides, d_low, d_high), ends])[:, None]
    offsets = (_value(z, d) - on_z * z - on_d * d).min(axis=0)
    at_centre = offsets + (on_z * (z_low + z_high) + on_d * (d_low + d_high)) / 2
    best = np.where(at_centre[0] >= at_centre[1], *np.stack([on_z, on_d, offsets], axis=1))
    return best[:2], best[2] / 2
