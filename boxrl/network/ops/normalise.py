"""Softmax and standardisation.

Their kernels do not compute the formulas that provers bound best. So each expansion runs in float64, where
it rounds next to nothing, and states the kernel's error in `Allowance` nodes.
"""

import math
from collections.abc import Sequence

import numpy as np

from boxrl.arrays import Array, DType, Shape
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Add, Convert, Divide, Scale, Shift, subtract, zeros_like
from boxrl.network.ops.kinds import Composite, Curve, Lines
from boxrl.network.ops.layout import Broadcast, Reshape, Sum, Take, batched
from boxrl.network.ops.piecewise import Relu
from boxrl.network.ops.products import Mul
from boxrl.network.ops.smooth import Exp, Log, Power, Reciprocal, Sigmoid, Square

# Up to this length a softmax is expanded through all differences of its inputs, which is tighter.
PAIRWISE_LENGTH = 32
FLOAT64 = np.dtype(np.float64)


class Allowance(Curve):
    """`slope * z`, for a slope of 1 or 0, with a kernel's error in `kernel_type`.

    The error is `relative` roundings of `z`, and `absolute` roundings of 1.
    """

    def __init__(self, kernel_type: DType, relative: float, absolute: float = 0.0, slope: int = 1) -> None:
        self.kernel_type = kernel_type
        self.relative = relative
        self.absolute = absolute
        self.slope = slope
        self.pieces = ((), (float(slope),))

    def forward(self, *arrays: Array) -> Array:
        return arrays[0] if self.slope else np.zeros_like(arrays[0])

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return names[0] if self.slope else emitter.repeat(emitter.constant(0), node.shape)

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        return (upstream if self.slope else zeros_like(node, upstream),)

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return self.forward(lower), self.forward(upper)

    def relax(self, lower: Array, upper: Array) -> Lines:
        slope, zero = np.full_like(lower, self.slope), np.zeros_like(lower)
        return Lines(slope, zero, slope, zero)

    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        kind = np.finfo(self.kernel_type)
        unit = float(kind.eps) / 2
        compounding = 1 - unit * max(self.relative, self.absolute)
        if compounding < 0.5:
            return math.inf
        size = np.maximum(-lower, upper)
        error = (unit * self.relative * size + unit * self.absolute) / compounding
        guarded: Array = np.where(size < float(kind.max) / 4, error + 4 * float(kind.smallest_normal), np.inf)
        return guarded


class AlongAxis(Composite):
    """What Softmax and LogSoftmax share."""

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.op(type(self).__name__, emitter.view(names[0], node.shape[self.axis :]), axis=1)

    def _shifted(self, x: Array) -> Array:
        return np.asarray(x - x.max(axis=batched(self.axis), keepdims=True))

    def _total(self, node: Node) -> Node:
        return Broadcast(node.shape)(Sum([self.axis])(node))

    def _leads(self, x: Node) -> Node:
        """How far each of the other elements is ahead of each element, along a new first axis."""
        numbered = np.arange(x.size).reshape(x.shape)
        others = np.stack([np.roll(numbered, k, self.axis) for k in range(1, x.shape[self.axis])])
        return subtract(Take(others)(x), Take(np.broadcast_to(numbered, others.shape))(x))

    def _inverse(self, x: Node) -> Node:
        """1 / softmax. The Relu changes no value, and keeps bounds on the sum from going negative."""
        return Shift(1.0)(Relu()(Reshape(x.shape)(Sum([0])(Exp()(self._leads(x))))))

    def _logarithm(self, x: Node) -> Node:
        """log softmax."""
        length = x.shape[self.axis]
        if 1 < length <= PAIRWISE_LENGTH:
            return Scale(-1.0)(Log()(self._inverse(x)))
        centred = subtract(x, Broadcast(x.shape)(_mean(x, [self.axis])))
        return subtract(centred, Broadcast(x.shape)(Log()(Sum([self.axis])(Exp()(centred)))))


class Softmax(AlongAxis):
    def forward(self, *arrays: Array) -> Array:
        powers = np.exp(self._shifted(arrays[0]))
        return np.asarray(powers / powers.sum(axis=batched(self.axis), keepdims=True))

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        return (Mul()(node, subtract(upstream, self._total(Mul()(upstream, node)))),)

    def expand(self, node: Node) -> Node:
        x, length = Convert(FLOAT64)(node.inputs[0]), node.shape[self.axis]
        if length == 2:
            exact = Sigmoid()(Scale(-1.0)(Reshape(x.shape)(self._leads(x))))
        elif 2 < length <= PAIRWISE_LENGTH:
            exact = Reciprocal()(self._inverse(x))
        else:
            exact = Exp()(self._logarithm(x))
        # Rounding d = x - max changes exp(d) by |d| exp(d) roundings of 1, which is less than one.
        return Convert(node.dtype)(Allowance(node.dtype, _sum_roundings(length) + 20, 1)(exact))


class LogSoftmax(AlongAxis):
    def forward(self, *arrays: Array) -> Array:
        shifted = self._shifted(arrays[0])
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=batched(self.axis), keepdims=True)))

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        return (subtract(upstream, Mul()(Exp()(node), self._total(upstream))),)

    def expand(self, node: Node) -> Node:
        exact = self._logarithm(Convert(FLOAT64)(node.inputs[0]))
        return Convert(node.dtype)(Allowance(node.dtype, 20, _sum_roundings(node.shape[self.axis]))(exact))


def _sum_roundings(length: int) -> float:
    """The relative error of the sum of exp(x - max): its additions, its subtractions, and exp's own."""
    return length + math.log(length) + 16


def _mean(x: Node, axes: Sequence[int]) -> Node:
    total = Sum(axes)(x)
    return Divide(float(x.size // total.size))(total)


class Standardise(Composite):
    """`(x - mean) / sqrt(variance + epsilon)` over some axes."""

    def __init__(self, axes: Sequence[int], epsilon: float) -> None:
        self.axes = tuple(map(int, axes))
        self.epsilon = float(epsilon)

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def forward(self, *arrays: Array) -> Array:
        axes = tuple(map(batched, self.axes))
        centred = arrays[0] - arrays[0].mean(axis=axes, keepdims=True)
        return np.asarray(centred / np.sqrt(np.square(centred).mean(axis=axes, keepdims=True) + self.epsilon))

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        x, axes = emitter.view(names[0], node.shape), emitter.integers(list(map(batched, self.axes)))
        centred = emitter.op("Sub", x, emitter.op("ReduceMean", x, axes))
        variance = emitter.op("ReduceMean", emitter.op("Mul", centred, centred), axes)
        deviation = emitter.op("Sqrt", emitter.op("Add", variance, emitter.constant(self.epsilon)))
        return emitter.op("Div", centred, deviation)

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        x, spread = node.inputs[0], Broadcast(node.shape)
        along = Mul()(node, spread(_mean(Mul()(upstream, node), self.axes)))
        variance = _mean(Square()(self._centred(x)), self.axes)
        return (Mul()(subtract(self._centred(upstream), along), spread(self._gain(variance))),)

    def expand(self, node: Node) -> Node:
        x, spread = Convert(FLOAT64)(node.inputs[0]), Broadcast(node.shape)
        length = math.prod(node.shape[axis] for axis in self.axes)
        # A sum and Welford's update both keep the mean within about `length` roundings of the mean of |x|.
        mean = _mean(Allowance(node.dtype, 2 * length + 8)(x), self.axes)
        centred = subtract(Allowance(node.dtype, 2)(x), spread(mean))
        # The kernel may take E[x^2] - E[x]^2, whose error scales with E[x^2] and not with the variance.
        noise = Allowance(node.dtype, 4 * length + 16, slope=0)(Sum(self.axes)(Square()(x)))
        variance = Relu()(_mean(Square()(self._centred(x)), self.axes))
        gain = self._gain(Add()(variance, Divide(float(length))(noise)))
        return Convert(node.dtype)(Allowance(node.dtype, 12)(Mul()(centred, spread(gain))))

    def _centred(self, x: Node) -> Node:
        return subtract(x, Broadcast(x.shape)(_mean(x, self.axes)))

    def _gain(self, variance: Node) -> Node:
        return Power(-0.5)(Shift(self.epsilon)(variance))
