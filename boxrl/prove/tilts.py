"""Tuning the planes of products, between the tangent at the centre and the two that are exact at corners.

With u and v the factors' distances from their centres, in radii: t (u + v) - 1 <= u v <= t (u - v) + 1
for any t in [-1, 1]. The table has the planes of t = 0, and a tilt adds the rest.
"""

import numpy as np

from boxrl.arrays import Array
from boxrl.prove.enclosure import Enclosure, for_rows
from boxrl.prove.parts import SLOPE, Products

FIRST_RATE = 0.6
DECAY = 0.85
MOMENTUM = 0.5


class Tilts:
    """One t for each row and product of layer k. Arrays are (rows, factor, product)."""

    def __init__(self, enclosure: Enclosure, k: int, owners: Array) -> None:
        self._span = span = enclosure.circuit.layers[k].parts[-1][1]
        lower, upper, noise, slopes = (
            for_rows(values[:, span], owners).reshape(-1, 2, (span.stop - span.start) // 2)
            for values in (
                enclosure.lower[k],
                enclosure.upper[k],
                enclosure.noise[k],
                enclosure.tables[k][SLOPE],
            )
        )
        self._centres = centres = slopes[:, ::-1]
        radii, error = (
            np.maximum(upper - centres, centres - lower),
            4 * enclosure.circuit.arithmetic.dot_error,
        )
        self._gains = radii[:, ::-1]
        self._pads = self._gains * (noise + error * (np.abs(centres) + radii))
        self._settings, self._trend, self._size = np.zeros((3, len(owners), 1, radii.shape[2]), radii.dtype)
        self._rate = FIRST_RATE

    @staticmethod
    def fits(enclosure: Enclosure, k: int) -> bool:
        return type(enclosure.circuit.layers[k].parts[-1][0]) is Products

    def _factors(self, values: Array) -> Array:
        return values[:, self._span].reshape(len(values), 2, -1)

    def tilt(self, coefficients: Array, slopes: Array, offsets: Array) -> None:
        """Change the chosen lines, in place."""
        signs = np.sign(self._factors(coefficients)[:, :1])
        turns = self._settings * self._gains
        turns[:, 1:] *= signs
        shifts = turns * self._centres + signs * np.abs(self._settings) * self._pads
        slopes[:, self._span] += turns.reshape(len(turns), -1)
        offsets[:, self._span] -= shifts.reshape(len(turns), -1)

    def step(self, coefficients: Array, neurons: Array) -> None:
        """Lean towards the corner that the relaxed network's worst point is nearest to."""
        weights = self._factors(coefficients)[:, :1]
        swings = (self._factors(neurons) - self._centres) * self._gains
        gradient = weights * swings[:, :1] + np.abs(weights) * swings[:, 1:]
        self._trend = MOMENTUM * self._trend + gradient
        self._size = MOMENTUM * self._size + np.abs(gradient)
        moved = self._settings + self._rate * self._trend / (self._size + 1e-30)
        moved = np.fmax(moved, -1)
        self._settings = np.fmin(moved, 1)
        self._rate *= DECAY
