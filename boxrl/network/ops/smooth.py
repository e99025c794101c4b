"""Smooth curves. `envelope` turns their traits into bounds."""

import math
from collections.abc import Callable

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Add, Scale, Shift, complement, zeros_like
from boxrl.network.ops.envelope import PAD, Smooth
from boxrl.network.ops.kinds import Lines
from boxrl.network.ops.products import Mul
from boxrl.network.ops.steps import Positive


def _each(function: Callable[[float], float], z: Array) -> Array:
    """A function that NumPy lacks, and for which SciPy is too slow to import."""
    return np.fromiter(map(function, z.ravel().tolist()), z.dtype, z.size).reshape(z.shape)


def _logistic(z: Array) -> Array:
    small = np.exp(-np.abs(z))
    return np.asarray(np.where(z < 0, small, 1) / (1 + small))


def _logistic_slope(z: Array) -> Array:
    small = np.exp(-np.abs(z))
    return np.asarray(small / (1 + small) ** 2)


class Sigmoid(Smooth):
    bends = (0.0,)
    span = (0.0, 1.0)
    relative_error, absolute_error = 0.0, 6.0

    def forward(self, *arrays: Array) -> Array:
        return _logistic(arrays[0])

    def slope(self, z: Array) -> Array:
        return _logistic_slope(z)

    def derivative(self, x: Node, y: Node) -> Node:
        return Mul()(y, complement(y))


class Tanh(Smooth):
    bends = (0.0,)
    span = (-1.0, 1.0)
    relative_error, absolute_error = 0.0, 16.0

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.tanh(arrays[0]))

    def slope(self, z: Array) -> Array:
        return 4 * _logistic_slope(2 * z)

    def derivative(self, x: Node, y: Node) -> Node:
        return complement(Square()(y))


class Erf(Smooth):
    bends = (0.0,)
    span = (-1.0, 1.0)
    relative_error, absolute_error = 0.0, 8.0

    def forward(self, *arrays: Array) -> Array:
        return _each(math.erf, arrays[0])

    def slope(self, z: Array) -> Array:
        return np.asarray(2 / math.sqrt(math.pi) * np.exp(-z * z))

    def derivative(self, x: Node, y: Node) -> Node:
        return Scale(2 / math.sqrt(math.pi))(Exp()(Scale(-1.0)(Square()(x))))

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        # onnx's reference evaluator, which replays float64, rounds the result to float32.
        return super().error(lower, upper, min(np.dtype(dtype), np.dtype(np.float32)))


class Atan(Smooth):
    bends = (0.0,)
    relative_error = 16.0

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.arctan(arrays[0]))

    def slope(self, z: Array) -> Array:
        return np.asarray(1 / (1 + z * z))

    def derivative(self, x: Node, y: Node) -> Node:
        return Reciprocal()(Shift(1.0)(Square()(x)))


class Exp(Smooth):
    span = (0.0, math.inf)
    relative_error = 16.0

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.exp(arrays[0]))

    def slope(self, z: Array) -> Array:
        return self.forward(z)

    def derivative(self, x: Node, y: Node) -> Node:
        return y


class Log(Smooth):
    starts_convex = False
    relative_error = 16.0

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.log(arrays[0]))

    def slope(self, z: Array) -> Array:
        return 1 / z

    def derivative(self, x: Node, y: Node) -> Node:
        return Reciprocal()(x)

    def defined(self, lower: Array, upper: Array) -> Array | bool:
        return lower > 0

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        # Vector kernels treat a subnormal input as the smallest normal one.
        return np.where(
            lower >= float(np.finfo(dtype).smallest_normal), super().error(lower, upper, dtype), np.inf
        )


class Softplus(Smooth):
    span = (0.0, math.inf)
    absolute_error = 8.0

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.logaddexp(arrays[0], 0))

    def slope(self, z: Array) -> Array:
        return _logistic(z)

    def derivative(self, x: Node, y: Node) -> Node:
        return Sigmoid()(x)


class Elu(Smooth):
    def __init__(self, alpha: float) -> None:
        self.alpha = float(alpha)
        self.absolute_error = 16 * abs(self.alpha)
        self.starts_convex = self.alpha >= 0
        self.bends = () if 0 <= self.alpha <= 1 else (0.0,)
        self.turns = () if self.alpha >= 0 else (0.0,)

    def forward(self, *arrays: Array) -> Array:
        z = arrays[0]
        return np.where(z < 0, self.alpha * np.expm1(np.minimum(z, 0)), z)

    def slope(self, z: Array) -> Array:
        slopes: Array = np.where(z < 0, self.alpha * np.exp(np.minimum(z, 0)), 1.0)
        return slopes

    def derivative(self, x: Node, y: Node) -> Node:
        linear = Positive()(x)
        return Add()(linear, Mul()(complement(linear), Shift(self.alpha)(y)))

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op("Elu", names[0], alpha=self.alpha)


class Gelu(Smooth):
    """`z * gate(z)`, where the gate is the normal distribution function, or its approximation by tanh."""

    starts_convex = False
    underflow = 1e-20
    # The approximate gate is the logistic function of `z * (LINEAR + CUBIC * z * z)`.
    LINEAR = 2 * math.sqrt(2 / math.pi)
    CUBIC = 0.044715 * LINEAR

    def __init__(self, approximate: bool) -> None:
        self.approximate = approximate
        bend = 1.4185040087908284 if approximate else math.sqrt(2)
        self.bends = (-bend, bend)
        self.turns = (-0.7524614220710163 if approximate else -0.7517915246935645,)

    def _gate(self, z: Array) -> Array:
        if self.approximate:
            return _logistic(self._cubic(z))
        return 0.5 * _each(math.erfc, z * -math.sqrt(0.5))

    def _cubic(self, z: Array) -> Array:
        z = np.clip(z, -50, 50)  # The gate is flat beyond, and the cube stays finite.
        return np.asarray(z * (self.LINEAR + self.CUBIC * z * z))

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] * self._gate(arrays[0]))

    def slope(self, z: Array) -> Array:
        z = np.clip(z, -50, 50)
        if self.approximate:
            density = _logistic_slope(self._cubic(z)) * (self.LINEAR + 3 * self.CUBIC * z * z)
        else:
            density = np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
        return np.asarray(self._gate(z) + z * density)

    def derivative(self, x: Node, y: Node) -> Node:
        square = Square()(x)
        if self.approximate:
            inner = Mul()(x, Shift(self.LINEAR)(Scale(self.CUBIC)(square)))
            gate = Sigmoid()(inner)
            density = Mul()(
                Sigmoid().derivative(inner, gate), Shift(self.LINEAR)(Scale(3 * self.CUBIC)(square))
            )
        else:
            gate = Shift(0.5)(Scale(0.5)(Erf()(Scale(math.sqrt(0.5))(x))))
            density = Scale(1 / math.sqrt(2 * math.pi))(Exp()(Scale(-0.5)(square)))
        return Add()(gate, Mul()(x, density))

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        """The gate's absolute error, times the input. Even the float64 kernel has float32 constants."""
        kind = np.finfo(dtype)
        reach = np.maximum(-lower, upper)
        error = 8 * max(float(kind.eps), 2.0**-23) * reach + float(kind.smallest_normal)
        return np.where(reach < float(kind.max) / 4, error, np.inf)

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op("Gelu", names[0], approximate="tanh" if self.approximate else "none")


class Power(Smooth):
    """`z ** exponent`, for a constant exponent."""

    relative_error = 16.0

    def __init__(self, exponent: float) -> None:
        self.exponent = float(exponent)
        odd = self.exponent % 2 == 1
        self.turns = (0.0,) if self.exponent > 0 and self.exponent % 2 == 0 else ()
        self.bends = (0.0,) if odd else ()
        self.starts_convex = not (odd or 0 < self.exponent < 1)
        self.span = (-math.inf if odd else 0.0, math.inf)

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] ** self.exponent)

    def slope(self, z: Array) -> Array:
        if self.exponent == 0:
            return np.zeros_like(z)
        return np.asarray(self.exponent * z ** (self.exponent - 1))

    def derivative(self, x: Node, y: Node) -> Node:
        if self.exponent == 0:
            return zeros_like(x, x)
        return Scale(self.exponent)(x if self.exponent == 2 else Power(self.exponent - 1)(x))

    def defined(self, lower: Array, upper: Array) -> Array | bool:
        if self.exponent.is_integer():
            return self.exponent >= 0 or (lower > 0) | (upper < 0)
        return lower >= 0 if self.exponent > 0 else lower > 0

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op("Pow", names[0], emitter.constant(self.exponent))


class Square(Power):
    relative_error = 2.0

    def __init__(self) -> None:
        super().__init__(2)

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] * arrays[0])

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op("Mul", names[0], names[0])


class Sqrt(Power):
    def __init__(self) -> None:
        super().__init__(0.5)

    def derivative(self, x: Node, y: Node) -> Node:
        return Scale(0.5)(Reciprocal()(y))

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        # Vector kernels may treat a subnormal input as zero.
        smallest = float(np.finfo(dtype).smallest_normal)
        return np.asarray(super().error(lower, upper, dtype) + (lower < smallest) * math.sqrt(smallest))

    emit = Smooth.emit


class Reciprocal(Power):
    def __init__(self) -> None:
        super().__init__(-1)

    def forward(self, *arrays: Array) -> Array:
        return 1 / arrays[0]

    def derivative(self, x: Node, y: Node) -> Node:
        return Scale(-1.0)(Square()(y))

    emit = Smooth.emit


class Wave(Smooth):
    """A sine with some phase. Each interval is moved by whole periods to where the traits are listed."""

    span = (-1.0, 1.0)
    relative_error, absolute_error = 0.0, 32.0
    # NumPy's results are accurate, but the listed turns and bends are rounded.
    underflow = PAD

    def _moved(self, lower: Array, upper: Array) -> tuple[Array, Array, Array, Array]:
        """The moved intervals, widened by the move's rounding; the move; and which hold a whole period."""
        move = np.rint(0.5 * lower / math.tau + 0.5 * upper / math.tau) * math.tau
        slack = np.abs(move) * 2.0**-49
        with np.errstate(over="ignore"):
            low, high = lower - move - slack, upper - move + slack
            whole = high - low >= math.tau
        return np.where(whole, -math.pi, low), np.where(whole, math.pi, high), move, whole

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return super().image(*self._moved(lower, upper)[:2])

    def relax(self, lower: Array, upper: Array) -> Lines:
        low, high, move, whole = self._moved(lower, upper)
        lines = super().relax(low, high)
        parts = []
        for sign, slope, offset in ((-1, *lines[:2]), (1, *lines[2:])):
            offset = offset - slope * move + sign * 2.0**-49 * np.abs(slope * move)
            parts += [np.where(whole, 0.0, slope), np.where(whole, float(sign), offset)]
        return Lines(*parts)


class Sin(Wave):
    turns = tuple(k * math.pi for k in (-1.5, -0.5, 0.5, 1.5))
    bends = tuple(k * math.pi for k in (-3, -2, -1, 0, 1, 2, 3))
    starts_convex = False

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.sin(arrays[0]))

    def slope(self, z: Array) -> Array:
        return np.asarray(np.cos(z))

    def derivative(self, x: Node, y: Node) -> Node:
        return Cos()(x)


class Cos(Wave):
    turns = tuple(k * math.pi for k in (-2, -1, 0, 1, 2))
    bends = tuple(k * math.pi for k in (-2.5, -1.5, -0.5, 0.5, 1.5, 2.5))

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.cos(arrays[0]))

    def slope(self, z: Array) -> Array:
        return np.asarray(-np.sin(z))

    def derivative(self, x: Node, y: Node) -> Node:
        return Scale(-1.0)(Sin()(x))
