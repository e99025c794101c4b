"""Step functions."""

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.kinds import Curve, Lines


class Stair(Curve):
    """Constant between its steps, and never falling. Gradients pass straight through it."""

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.forward(lower), self.forward(upper)

    def relax(self, lower: Array, upper: Array) -> Lines:
        low, high = self.image(lower, upper)
        return Lines(np.zeros_like(low), low, np.zeros_like(high), high)

    def step_near(self, z: Array) -> Array:
        """The nearest place where it may step."""
        return np.asarray(np.rint(z))

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        return 0.0

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op(type(self).__name__, names[0])

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        return (upstream,)


class Jump(Stair):
    """Steps only at zero."""

    def step_near(self, z: Array) -> Array:
        return np.zeros_like(z)

    def relax(self, lower: Array, upper: Array) -> Lines:
        """Each line is flat, or runs from the top or foot of the step to the far end if that saves area."""
        low, high = self.image(lower, upper)
        rise = (high - low) * (1 - 2.0**-50)  # A little less slope stays clear of the far end.
        with np.errstate(all="ignore"):
            up, down = rise / upper, rise / -lower
        tame = 2.0**-500
        climbs = (upper > -lower) & (lower <= 0) & (upper > tame) & (up > tame)
        falls = (upper < -lower) & (upper >= 0) & (lower < -tame) & (down > tame)
        return Lines(np.where(climbs, up, 0.0), low, np.where(falls, down, 0.0), high)


class Sign(Jump):
    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.sign(arrays[0]))

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        # onnxruntime's Sign branches on each element, and is slower than these five passes.
        above, below = (emitter.op(kind, names[0], emitter.constant(0)) for kind in ("Greater", "Less"))
        return emitter.op("Sub", emitter.indicator(above), emitter.indicator(below))


class Positive(Jump):
    """1 where `z > 0`, and 0 elsewhere."""

    def forward(self, *arrays: Array) -> Array:
        z = arrays[0]
        return np.where(z > 0, 1, 0).astype(object) if z.dtype.hasobject else (z > 0).astype(z.dtype)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.indicator(emitter.op("Greater", names[0], emitter.constant(0)))


class Rounding(Stair):
    """Gives an integer near its input."""

    def _drift(self, lower: Array, upper: Array) -> tuple[Array | float, Array | float]:
        """Bounds on `f(z) - z`."""
        return -0.5, 0.5

    def relax(self, lower: Array, upper: Array) -> Lines:
        """Flat lines over a step or two, and the diagonal over more."""
        low, high = self.image(lower, upper)
        below, above = self._drift(lower, upper)
        middle = 0.5 * lower + 0.5 * upper
        follows_below = (middle + below > low) & (low < high)
        follows_above = (middle + above < high) & (low < high)
        return Lines(
            follows_below.astype(np.float64),
            np.where(follows_below, below, low),
            follows_above.astype(np.float64),
            np.where(follows_above, above, high),
        )


class Floor(Rounding):
    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.floor(arrays[0]))

    def _drift(self, lower: Array, upper: Array) -> tuple[Array | float, Array | float]:
        return -1.0, 0.0


class Ceil(Rounding):
    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.ceil(arrays[0]))

    def _drift(self, lower: Array, upper: Array) -> tuple[Array | float, Array | float]:
        return 0.0, 1.0


class Round(Rounding):
    """Halves go to the even neighbour."""

    def step_near(self, z: Array) -> Array:
        return np.asarray(np.floor(z) + 0.5)

    def forward(self, *arrays: Array) -> Array:
        z = arrays[0]
        return np.asarray(np.frompyfunc(round, 1, 1)(z) if z.dtype.hasobject else np.rint(z))


class Trunc(Rounding):
    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.trunc(arrays[0]))

    def _drift(self, lower: Array, upper: Array) -> tuple[Array | float, Array | float]:
        return np.where(upper > 0, -1.0, 0.0), np.where(lower < 0, 1.0, 0.0)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        whole = emitter.op("Floor", emitter.op("Abs", names[0]))
        return emitter.op("Mul", whole, emitter.op("Sign", names[0]))
