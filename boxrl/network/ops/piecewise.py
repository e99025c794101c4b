"""Continuous, piecewise-linear curves. They round nothing, apart from a leak's product."""

import math

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Scale, Shift
from boxrl.network.ops.constant import Constant, powers_of_two
from boxrl.network.ops.kinds import Curve, Lines
from boxrl.network.ops.products import Mul
from boxrl.network.ops.steps import Positive, Sign

# Relative and absolute padding that covers a few float64 operations, with their underflow.
PAD = 2.0**-50
TINY = 2.0**-1070


class Hinge(Curve):
    """`alpha * z` below zero, and `z` above."""

    def __init__(self, alpha: float) -> None:
        self.alpha = float(alpha)
        self._alpha = Constant(self.alpha)
        self._exact = bool(powers_of_two(self._alpha.value))
        self.pieces = ((0.0,), (self.alpha, 1.0))

    def forward(self, *arrays: Array) -> Array:
        z = arrays[0]
        return np.where(z < 0, z * self._alpha.like(z), z)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        at_lower, at_upper = self.forward(lower), self.forward(upper)
        low = np.minimum(np.minimum(at_lower, at_upper), self.forward(np.clip(0.0, lower, upper)))
        high = np.maximum(at_lower, at_upper)
        if self.alpha == -1:
            return low, high
        leaks = lower < 0
        return low - leaks * (PAD * np.abs(low) + TINY), high + leaks * (PAD * np.abs(high) + TINY)

    def relax(self, lower: Array, upper: Array) -> Lines:
        unstable = (lower < 0) & (upper > 0)
        # Of the lines through the corner, the one along the longer side leaves the least area.
        side = np.where(upper > -lower, 1.0, self.alpha)
        with np.errstate(all="ignore"):
            share = np.where(unstable, 0.5 * upper / (0.5 * upper - 0.5 * lower), 0.0)
            chord = np.where(unstable, self.alpha + (1 - self.alpha) * share, side)
            # Whatever slope was rounded to, the line clears both ends.
            gap = np.maximum(np.abs((self.alpha - chord) * lower), np.abs((1 - chord) * upper))
            gap = np.where(unstable, gap * (1 + PAD) + TINY, 0.0)
        zero = np.zeros_like(side)
        return Lines(side, zero, chord, gap) if self.alpha <= 1 else Lines(chord, -gap, side, zero)

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        if self.alpha in (0, -1):
            return 0.0
        kind = np.finfo(dtype)
        leak = abs(self.alpha) * np.maximum(-lower, 0)
        # The slope may be rounded to the model's type, and then so is the product.
        relative = 0.0 if self._exact else 1.01 * float(kind.eps)
        underflow = float(kind.smallest_normal) * (
            1 - lower * (abs(self.alpha) < float(kind.smallest_normal))
        )
        error: Array = np.where(leak < float(kind.max), relative * leak + (lower < 0) * underflow, np.inf)
        return error


class Relu(Hinge):
    def __init__(self) -> None:
        super().__init__(0.0)

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.maximum(arrays[0], 0))

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.forward(lower), self.forward(upper)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op("Relu", names[0])

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        # Reading the result, not the input, leaves the forward pass free to fuse this with its layer.
        return (Mul()(upstream, Positive()(node)),)


class LeakyRelu(Hinge):
    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op("LeakyRelu", names[0], alpha=self.alpha)

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        active = Positive()(node if self.alpha >= 0 else node.inputs[0])
        return (Mul()(upstream, Shift(self.alpha)(Scale(1 - self.alpha)(active))),)


class Abs(Hinge):
    def __init__(self) -> None:
        super().__init__(-1.0)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op("Abs", names[0])

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        return (Mul()(upstream, Sign()(node.inputs[0])),)


class Clip(Curve):
    """Either limit may be infinite. As in ONNX, `high` wins where they cross."""

    def __init__(self, low: float, high: float) -> None:
        self.high = float(high)
        self.low = min(float(low), self.high)
        self._limits = [
            (pick, Constant(limit))
            for pick, limit in ((np.maximum, self.low), (np.minimum, self.high))
            if limit != (-math.inf if pick is np.maximum else math.inf)
        ]
        corners = tuple(filter(math.isfinite, (self.low, self.high)))
        slopes = (0.0,) * math.isfinite(self.low) + (1.0,) + (0.0,) * math.isfinite(self.high)
        self.pieces = (corners, slopes) if self.low < self.high else ((), (0.0,))

    def forward(self, *arrays: Array) -> Array:
        z = arrays[0]
        with np.errstate(over="ignore"):
            for pick, limit in self._limits:
                z = pick(z, limit.like(z))
        return z

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.forward(lower), self.forward(upper)

    def relax(self, lower: Array, upper: Array) -> Lines:
        slope, offset = _clip_ceiling(-upper, -lower, -self.high, -self.low)
        return Lines(slope, -offset, *_clip_ceiling(lower, upper, self.low, self.high))

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        """Zero, unless a limit is not a number of the model's type."""
        with np.errstate(over="ignore"):
            low, high = (float(np.dtype(dtype).type(limit)) for limit in (self.low, self.high))
        if (low, high) == (self.low, self.high):
            return 0.0
        moved = [np.abs(np.clip(end, low, high) - self.forward(end)) for end in (lower, upper)]
        return np.asarray(np.maximum(*moved) * (1 + PAD))

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op("Clip", names[0], emitter.constant(self.low), emitter.constant(self.high))

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        if math.isfinite(self.low):
            upstream = Mul()(upstream, Positive()(Shift(-self.low)(node)))
        if math.isfinite(self.high):
            upstream = Mul()(upstream, Positive()(Shift(self.high)(Scale(-1.0)(node))))
        return (upstream,)


def _clip_ceiling(lower: Array, upper: Array, low: float, high: float) -> tuple[Array, Array]:
    """The upper line of least area: flat, or from the left end to where the rise stops."""
    top = np.clip(high, lower, upper)
    start, end = np.clip(lower, low, high), np.clip(upper, low, high)
    flat = (start == end) | (0.5 * lower + 0.5 * upper > high)
    with np.errstate(all="ignore"):
        slope = np.where(flat, 0.0, np.where(lower >= low, 1.0, (end - start) / (top - lower)))
        offset = np.maximum(start - slope * lower, end - slope * top)
        offset += PAD * (np.abs(start) + np.abs(end) + slope * (np.abs(lower) + np.abs(top))) + TINY
    return slope, np.where(flat, end, np.where(lower >= low, 0.0, offset))
