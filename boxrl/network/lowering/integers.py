"""Integers in float nodes: exact within a range, and left undefined outside it."""

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.kinds import Curve, Lines


def integer_range(dtype: DType, carrier: DType, terms: int) -> tuple[float, float]:
    """Limits just around the integers that `dtype` holds, and of which `carrier` can add `terms` exactly."""
    limits, exact = np.iinfo(dtype), 2 ** (np.finfo(carrier).nmant - 1) // max(terms, 1)
    return max(limits.min, -exact) - 0.5, min(limits.max, exact) + 0.5


class Within(Curve):
    """The identity between two limits. Nothing can be proved about an interval that reaches past them."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def forward(self, *arrays: Array) -> Array:
        return arrays[0]

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        doubt = self._doubt(lower, upper)
        return lower + doubt, upper + doubt

    def relax(self, lower: Array, upper: Array) -> Lines:
        doubt = self._doubt(lower, upper)
        return Lines(np.ones_like(lower), doubt, np.ones_like(upper), doubt)

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        return self._doubt(lower, upper)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return names[0]

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        return (upstream,)

    def _doubt(self, lower: Array, upper: Array) -> Array:
        return np.where((lower >= self.low) & (upper <= self.high), 0.0, np.nan)
