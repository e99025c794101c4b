"""Affine arithmetic. Constants broadcast to the input's shape, and never enlarge it."""

import math
from functools import cached_property, reduce
from operator import iadd
from typing import Literal

import numpy as np

from boxrl.arrays import Array, DType, Shape
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.constant import Constant, powers_of_two
from boxrl.network.ops.kinds import Affine
from boxrl.network.ops.layout import Reshape

# A matrix runs as a sum of gathers if it is this large, and no column has more than this share of nonzeros.
SPARSE_NUMBERS = 1 << 16
SPARSE_SHARE = 1 / 100


class Pointwise(Affine):
    """Each result depends on the same place of each input, so the map is its own transpose."""

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]


class Shift(Pointwise):
    offset: Array

    def __init__(self, offset: Array | float, uncertainty: float = 0.0) -> None:
        self._offset = Constant(offset)
        self.offset = self._offset.value
        self.uncertainty = uncertainty

    def linear(self, *arrays: Array) -> Array:
        return arrays[0]

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] + self._offset.like(arrays[0]))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Reshape(node.shape),)

    def absolute(self) -> Affine:
        return Shift(np.abs(self.offset), self.uncertainty)

    def roundings(self, node: Node) -> int:
        return int(self.offset.any())

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.with_constant("Add", names[0], node.shape, self.offset)


class Scale(Pointwise):
    def __init__(self, factor: Array | float, uncertainty: float = 0.0) -> None:
        self._factor = Constant(factor)
        self.factor = self._factor.value
        self.uncertainty = uncertainty

    def linear(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] * self._factor.like(arrays[0]))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (self,)

    def absolute(self) -> Affine:
        return Scale(np.abs(self.factor), self.uncertainty)

    def roundings(self, node: Node) -> int:
        return 0 if powers_of_two(self.factor).all() else 1

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.with_constant("Mul", names[0], node.shape, self.factor)


class Divide(Pointwise):
    def __init__(self, divisor: Array | float, uncertainty: float = 0.0) -> None:
        self._divisor = Constant(divisor)
        self.divisor = self._divisor.value
        self.uncertainty = uncertainty

    def linear(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] / self._divisor.like(arrays[0]))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (self,)

    def absolute(self) -> Affine:
        return Divide(np.abs(self.divisor), self.uncertainty)

    def roundings(self, node: Node) -> int:
        # It may run as a product with the rounded reciprocal.
        return 0 if powers_of_two(self.divisor).all() else 2

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.with_constant("Div", names[0], node.shape, self.divisor)


class Add(Pointwise):
    """The sum of two nodes of one shape."""

    def linear(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] + arrays[1])

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Reshape(node.shape),) * 2

    def absolute(self) -> Affine:
        return self

    def roundings(self, node: Node) -> int:
        return 1

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.elementwise("Add", *names)


class Convert(Pointwise):
    """A cast between float types: the identity, after which the model computes in `dtype`."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = np.dtype(dtype)

    def __call__(self, *inputs: Node, origin: str | None = None) -> Node:
        return Node(self, inputs, inputs[0].shape, self.dtype, origin or inputs[0].origin)

    def linear(self, *arrays: Array) -> Array:
        return arrays[0]

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Reshape(node.shape),)

    def absolute(self) -> Affine:
        return self

    def roundings(self, node: Node) -> int:
        return 0 if np.can_cast(node.inputs[0].dtype, self.dtype) else 1

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return names[0]


class Dense(Affine):
    """`x @ weight`, on the last axis."""

    mixes = True

    def __init__(self, weight: Array, uncertainty: float = 0.0) -> None:
        self._weight = Constant(weight)
        self.weight = self._weight.value
        self.uncertainty = uncertainty

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], self.weight.shape[1])

    def linear(self, *arrays: Array) -> Array:
        x = arrays[0]
        # Skipping a zero weight would hide the NaN that it makes of an infinity.
        if self._sparse and x.dtype.kind == "f" and np.isfinite(x).all():
            terms = (x.take(rows, axis=-1) * weights.like(x) for rows, weights in self._sparse)
            return reduce(iadd, terms)
        product = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) @ self._weight.like(x)
        return np.asarray(product.reshape(*x.shape[:-1], product.shape[1]))

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (self._transposed,)

    def absolute(self) -> Affine:
        return Dense(np.abs(self.weight), self.uncertainty)

    def support(self) -> Affine:
        return Dense((self.weight != 0).astype(self.weight.dtype))

    def roundings(self, node: Node) -> int:
        return self._terms

    @cached_property
    def _transposed(self) -> Dense:
        return Dense(self.weight.T, self.uncertainty)

    @cached_property
    def _terms(self) -> int:
        return len(self._sparse) or _most_nonzeros(self.weight)

    @cached_property
    def _sparse(self) -> list[tuple[Array, Constant]]:
        """For a sparse matrix, the rows and weights of each column's first nonzero, its second, and so on."""
        height, width = self.weight.shape
        limit = SPARSE_SHARE * height
        if self.weight.size < SPARSE_NUMBERS or _most_nonzeros(self.weight[:, :: width // 4 + 1]) > limit:
            return []
        # Scan in memory order, whether or not this is a transposed view.
        order: Literal["C", "F"] = "C" if self.weight.flags.c_contiguous else "F"
        present = self.weight.ravel(order) != 0
        if np.count_nonzero(present) > limit * width:
            return []
        rows, columns = np.unravel_index(np.flatnonzero(present), (height, width), order)
        counts = np.bincount(columns, minlength=width)
        if counts.max() > limit:
            return []
        by_column = np.argsort(columns, kind="stable")
        rows, columns = rows[by_column], columns[by_column]
        ranks = np.arange(len(rows)) - (counts.cumsum() - counts)[columns]
        picks, weights = (np.zeros((counts.max(), width), dtype) for dtype in (np.int64, self.weight.dtype))
        picks[ranks, columns], weights[ranks, columns] = rows, self.weight[rows, columns]
        return list(zip(picks, map(Constant, weights), strict=True))

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        source = emitter.view(names[0], self.weight.shape[:1])
        row = self.weight.shape[1:]
        if self._sparse:
            picks = emitter.integers(np.stack([rows for rows, _ in self._sparse]))
            weights = emitter.constant(np.stack([weights.value[:, None] for _, weights in self._sparse]))
            # With the batch last, Gather copies whole runs.
            terms = emitter.op("Mul", emitter.op("Gather", emitter.op("Transpose", source), picks), weights)
            total = emitter.op("ReduceSum", terms, emitter.integers([0]), keepdims=0)
            return emitter.op("Transpose", total, row=row)
        if self.weight.flags.c_contiguous:
            return emitter.op("Gemm", source, emitter.matrix(self.weight), row=row)
        return emitter.op("Gemm", source, emitter.matrix(self.weight.T), row=row, transB=1)


def _most_nonzeros(matrix: Array) -> int:
    return int(np.count_nonzero(matrix, axis=0).max(initial=0))


class Fill(Affine):
    """A constant tensor. It hangs off any node, from which it takes only the size of the batch."""

    offset: Array

    def __init__(self, value: Array | float, uncertainty: float = 0.0) -> None:
        self._value = Constant(value)
        self.value = self.offset = self._value.value
        self.uncertainty = uncertainty

    def shape(self, *shapes: Shape) -> Shape:
        return self.value.shape

    def linear(self, *arrays: Array) -> Array:
        return np.zeros((len(arrays[0]), *self.value.shape), arrays[0].dtype)

    def forward(self, *arrays: Array) -> Array:
        return np.repeat(self._value.like(arrays[0])[None], len(arrays[0]), axis=0)

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (Fill(np.zeros(node.inputs[0].shape, node.dtype)),)

    def absolute(self) -> Affine:
        return Fill(np.abs(self.value), self.uncertainty)

    def roundings(self, node: Node) -> int:
        return 0

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.repeat(emitter.constant(self.value), node.shape)


def subtract(a: Node, b: Node) -> Node:
    return Add()(a, Scale(-1.0)(b))


def complement(node: Node) -> Node:
    """`1 - node`."""
    return Shift(1.0)(Scale(-1.0)(node))


def zeros_like(node: Node, anchor: Node) -> Node:
    return Fill(np.zeros(node.shape, node.dtype))(anchor)
