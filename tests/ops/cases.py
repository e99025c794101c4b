"""Every primitive, on the shapes and constants that reach each of its branches."""

from typing import NamedTuple

import numpy as np

from boxrl.network.graph import Graph, Operator, placeholder
from boxrl.network.ops.affine import Add, Convert, Dense, Divide, Fill, Scale, Shift
from boxrl.network.ops.convolution import Conv, ConvTranspose
from boxrl.network.ops.layout import Broadcast, Concat, Reshape, Scatter, Sum, Take, Transpose
from boxrl.network.ops.normalise import Allowance, LogSoftmax, Softmax, Standardise
from boxrl.network.ops.piecewise import Abs, Clip, LeakyRelu, Relu
from boxrl.network.ops.pooling import MaxPool, ReduceMax
from boxrl.network.ops.products import MatMul, Maximum, Mul, Select
from boxrl.network.ops.smooth import (
    Atan,
    Cos,
    Elu,
    Erf,
    Exp,
    Gelu,
    Log,
    Power,
    Reciprocal,
    Sigmoid,
    Sin,
    Softplus,
    Sqrt,
    Square,
    Tanh,
)
from boxrl.network.ops.steps import Ceil, Floor, Positive, Round, Sign, Trunc


class Case(NamedTuple):
    op: Operator
    shapes: tuple

    def graph(self, dtype=np.float64):
        inputs = [placeholder(shape, dtype) for shape in self.shapes]
        return Graph(inputs, [self.op(*inputs)])

    def arrays(self, batch=3, seed=0):
        """Inputs at which the operator is defined."""
        rng = np.random.default_rng(seed)
        arrays = [rng.normal(0, 2, (batch, *shape)) for shape in self.shapes]
        if isinstance(self.op, Log | Power) and not np.all(self.op.defined(np.array(-1.0), np.array(1.0))):
            arrays[0] = np.abs(arrays[0]) + 0.1
        if isinstance(self.op, Select):
            arrays[0] = (arrays[0] > 0).astype(float)
        return arrays


def case(op, *shapes):
    return Case(op, shapes)


def name(value):
    return type(value.op if isinstance(value, Case) else value).__name__


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


GRID = np.arange(24).reshape(1, 4, 6)
PADDED = np.pad(GRID, ((0, 0), (1, 2), (0, 1)), constant_values=-1)

SPARSE = weights(320, 310) * np.isin(np.subtract.outer(range(320), range(310)), (-7, 0, 30))

CURVES = [
    *(kind() for kind in (Relu, Abs, Sigmoid, Tanh, Exp, Log, Sin, Cos, Sqrt, Reciprocal, Square, Erf)),
    *(kind() for kind in (Softplus, Atan, Sign, Floor, Ceil, Round, Trunc, Positive)),
    *(LeakyRelu(np.float32(alpha)) for alpha in (0.01, 0.25, 1, 3, -0.3)),
    *(
        Clip(*limits)
        for limits in ((0, 6), (-1, 0.1), (-np.inf, 1), (0.5, np.inf), (-np.inf, np.inf), (2, 1))
    ),
    *(Power(exponent) for exponent in (0, 1, 3, 4, 7, -2, -3, 0.25, 1.5, -0.5)),
    *(Elu(np.float32(alpha)) for alpha in (1, 0.5, 0, 1.67, -0.5)),
    Gelu(False),
    Gelu(True),
    Allowance(np.dtype(np.float32), 4, 1),
    Allowance(np.dtype(np.float32), 4, slope=0),
]

CASES = [
    *(case(curve, (2, 5)) for curve in CURVES),
    case(Reshape((3, 1, 2)), (1, 6)),
    case(Reshape(()), (1,)),
    case(Transpose((2, 0, 3, 1)), (1, 2, 3, 4)),
    case(Transpose((1, 0)), (1, 4)),
    case(Take(GRID[:, 1:3, ::2]), GRID.shape),
    case(Take(GRID[:, ::-1]), GRID.shape),
    case(Take(PADDED), GRID.shape),
    case(Take(PADDED[:, [1, 0, 3, 3]]), GRID.shape),
    case(Take(GRID.repeat(2, 1).repeat(3, 2)), GRID.shape),
    case(Take(GRID.transpose(0, 2, 1)), GRID.shape),
    case(Take(np.array([[5, -1, 5], [0, 23, 5]])), GRID.shape),
    case(Take(np.array(7)), GRID.shape),
    case(Take(np.array([-1, -1])), (3,)),
    case(Take(np.zeros((0, 2), int)), (3,)),
    case(Scatter(np.array([[2, -1], [2, 0]]), (1, 4)), (2, 2)),
    case(Concat(1), (2, 1, 3), (2, 4, 3), (2, 2, 3)),
    case(Concat(-1), (1, 2), (1, 3)),
    case(Concat(0), (1, 2), (3, 2)),
    case(Broadcast((2, 3, 4)), (1, 3, 1)),
    case(Sum((0, -1)), (2, 3, 4)),
    case(Sum(()), (2, 3)),
    *(
        case(kind(weights(*shape)), (2, 3, 4))
        for kind in (Shift, Scale, Divide)
        for shape in ((), (4,), (3, 1), (2, 1, 1), (1, 3, 4), (2, 3, 4))
    ),
    case(Add(), (2, 3), (2, 3)),
    case(Dense(weights(4, 3)), (1, 4)),
    case(Dense(weights(3, 4).T), (2, 5, 4)),
    case(Dense(SPARSE), (1, len(SPARSE))),
    case(Fill(weights(2, 3)), (4,)),
    case(Convert(np.float32), (3,)),
    case(Conv(weights(4, 3, 3, 2), (1, 1), (1, 0, 1, 1), (1, 1), 1), (1, 3, 5, 4)),
    case(Conv(weights(4, 1, 3), (3,), (0, 2), (2,), 2), (2, 2, 11)),
    case(Conv(weights(2, 2, 2, 1, 2), (2, 2, 1), (0, 1, 0, 0, 0, 3), (1, 1, 2), 1), (1, 2, 5, 3, 3)),
    case(ConvTranspose(weights(2, 3, 4, 4), (2, 2), (1, 1, 1, 1), (1, 1), 1, (0, 0)), (1, 2, 3, 2)),
    case(ConvTranspose(weights(4, 1, 2), (3,), (4, 0), (2,), 2, (2,)), (2, 4, 5)),
    case(ConvTranspose(weights(2, 16, 2), (1,), (0, 3), (2,), 1, (1,)), (1, 2, 5)),
    case(ConvTranspose(weights(2, 1, 2), (2,), (-1, -3), (1,), 1, (0,)), (1, 2, 3)),
    case(Mul(), (2, 3), (2, 3)),
    case(Maximum(), (2, 3), (2, 3)),
    case(Select(), (2, 3), (2, 3), (2, 3)),
    case(MatMul(), (2, 3), (3, 4)),
    case(MatMul(), (1, 2, 2, 3), (1, 2, 3, 1)),
    case(ReduceMax((0, -1)), (3, 2, 3)),
    case(ReduceMax((0,)), (1, 2)),
    case(MaxPool((2, 2), (2, 2), (0, 0, 0, 0), (1, 1)), (1, 2, 5, 4)),
    case(MaxPool((3, 1), (3, 1), (0, 0, 0, 0), (1, 1)), (2, 16, 8, 2)),
    case(MaxPool((3, 2), (2, 1), (1, 0, 1, 1), (1, 1)), (2, 2, 5, 4)),
    case(MaxPool((2,), (1,), (2, 2), (3,)), (1, 2, 6)),
    *(
        case(kind(axis), shape)
        for kind in (Softmax, LogSoftmax)
        for axis, shape in ((-1, (1, 5)), (0, (2, 3)), (1, (2, 3, 2)), (1, (1, 40)), (0, (1, 2)))
    ),
    case(Standardise((-1,), 1e-5), (2, 5)),
    case(Standardise((1, 2), 1e-3), (2, 2, 3)),
]


def of_kind(kind):
    return [each for each in CASES if isinstance(each.op, kind)]
