"""Operators on two or three nodes that are not affine."""

import math

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Add, Scale, complement, subtract, zeros_like
from boxrl.network.ops.kinds import Composite
from boxrl.network.ops.layout import Broadcast, Reshape, Sum, Transpose
from boxrl.network.ops.steps import Positive


class Elementwise(Composite):
    """Its inputs and its result have one shape."""

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]


class Mul(Elementwise):
    def forward(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] * arrays[1])

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.elementwise("Mul", *names)

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        a, b = node.inputs
        return self(upstream, b), self(upstream, a)

    def expand(self, node: Node) -> Node:
        from boxrl.network.ops.smooth import Square  # Curves need Mul for their gradients.

        a, b = node.inputs
        if a is b:
            return Square()(a)
        return Scale(0.25)(subtract(Square()(Add()(a, b)), Square()(subtract(a, b))))


class Maximum(Elementwise):
    def forward(self, *arrays: Array) -> Array:
        return np.asarray(np.maximum(arrays[0], arrays[1]))

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.elementwise("Max", *names)

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        a, b = node.inputs
        to_b = Mul()(upstream, Positive()(subtract(b, a)))
        return subtract(upstream, to_b), to_b

    def expand(self, node: Node) -> Node:
        from boxrl.network.ops.piecewise import Relu  # Curves need Mul for their gradients.

        a, b = node.inputs
        return Add()(a, Relu()(subtract(b, a)))


class Select(Elementwise):
    """Of (condition, a, b): `a` where the condition is 1, and `b` where it is 0."""

    def __call__(self, *inputs: Node, origin: str | None = None) -> Node:
        return Node(self, inputs, inputs[1].shape, inputs[1].dtype, origin or inputs[1].origin)

    def forward(self, *arrays: Array) -> Array:
        return np.where(arrays[0] > 0, arrays[1], arrays[2])

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        return emitter.elementwise("Where", emitter.op("Greater", names[0], emitter.constant(0)), *names[1:])

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        """The condition gets none: the branch that is not taken may be infinite or NaN."""
        condition = node.inputs[0]
        to_a = Mul()(upstream, condition)
        return zeros_like(condition, upstream), to_a, subtract(upstream, to_a)

    def expand(self, node: Node) -> Node:
        condition, a, b = node.inputs
        return Add()(Mul()(a, condition), Mul()(b, complement(condition)))


class MatMul(Composite):
    """The product of two stacks of matrices, whose leading axes are equal."""

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], shapes[1][-1])

    def forward(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] @ arrays[1])

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        a, b = (emitter.view(name, n.shape[-2:]) for name, n in zip(names, node.inputs, strict=True))
        return emitter.op("MatMul", a, b, row=node.shape[-2:])

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        a, b = node.inputs
        rank = len(node.shape)
        swap = Transpose([*range(rank - 2), rank - 1, rank - 2])
        return self(upstream, swap(b)), self(swap(a), upstream)

    def expand(self, node: Node) -> Node:
        a, b = node.inputs
        stack, (rows, inner), columns = math.prod(a.shape[:-2]), a.shape[-2:], b.shape[-1]
        spread = Broadcast((stack, rows, inner, columns))
        left = spread(Reshape((stack, rows, inner, 1))(a))
        right = spread(Reshape((stack, 1, inner, columns))(b))
        return Reshape(node.shape)(Sum([2])(Mul()(left, right)))
