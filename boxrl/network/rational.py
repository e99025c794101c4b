"""The mathematical network in exact arithmetic.

A tensor is an array of Python integers over one denominator, which is far faster than an array of fractions.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.network.graph import Graph, Node
from boxrl.network.ops.affine import Dense
from boxrl.network.ops.convolution import Conv
from boxrl.network.ops.kinds import Affine, Composite, Curve
from boxrl.network.ops.smooth import Power
from boxrl.network.ops.steps import Stair

# Powers multiply the length of numbers, so a chain of them could fill the memory.
MAX_POWER_BITS = 1 << 17


class Scaled(NamedTuple):
    numerators: Array
    denominator: int

    def fractions(self) -> Array:
        return np.asarray(np.frompyfunc(Fraction, 2, 1)(self.numerators, self.denominator), object)

    def over(self, denominator: int) -> Array:
        """The numerators for a multiple of the denominator."""
        factor = denominator // self.denominator
        return self.numerators if factor == 1 else np.asarray(self.numerators * factor, object)


def scaled(values: Array) -> Scaled:
    """From floats, integers or fractions."""
    try:
        ratios = [value.as_integer_ratio() for value in values.ravel().tolist()]
    except OverflowError, ValueError:
        raise Unsupported("the network has a constant that is not finite") from None
    common = math.lcm(*{denominator for _, denominator in ratios})
    numerators = np.array([above * (common // below) for above, below in ratios], object)
    return Scaled(numerators.reshape(values.shape), common)


def plus(first: Scaled, second: Scaled) -> Scaled:
    common = math.lcm(first.denominator, second.denominator)
    return Scaled(first.over(common) + second.over(common), common)


def _point_image(curve: Curve, z: Scaled) -> Scaled | None:
    """The curve's values at small integers, if its own bounds leave no doubt about them."""
    if z.denominator > 1 or np.abs(z.numerators).max() > 2**53:
        return None
    floats = z.numerators.astype(np.float64)
    low, high = curve.image(floats, floats)
    return scaled(low) if (low == high).all() else None


def multiplications(node: Node) -> int:
    """About how many operations on long integers one exact evaluation of the node takes."""
    return node.size * (node.op.roundings(node) if isinstance(node.op, Affine) and node.op.mixes else 10)


class RationalNetwork:
    """It keeps each operator's weights as integers, for the next evaluation."""

    def __init__(self, graph: Graph, deadline: Deadline) -> None:
        self.graph, self._deadline = graph, deadline
        self._whole: dict[Affine, tuple[Affine, int]] = {}

    def evaluate(self, x: Sequence[Fraction]) -> list[Fraction]:
        """The outputs. Raises Unsupported, naming the node, where they need not be rational."""
        outputs = self._run(self.graph, [scaled(np.array([x], object))])
        return list(outputs.fractions()[0])

    def linear(self, op: Affine, operands: Sequence[Scaled]) -> Scaled:
        """`op.linear` on a batch."""
        common = math.lcm(*(operand.denominator for operand in operands))
        numerators = [operand.over(common) for operand in operands]
        if isinstance(op, Dense | Conv):
            whole, denominator = self._with_integers(op)
            return Scaled(whole.linear(*numerators), common * denominator)
        try:
            result = scaled(op.linear(*numerators))
        except OverflowError, ValueError, ZeroDivisionError:
            raise Unsupported("the network divides by zero, or has a factor that is not finite") from None
        return Scaled(result.numerators, common * result.denominator)

    def _with_integers(self, op: Dense | Conv) -> tuple[Affine, int]:
        if op not in self._whole:
            weight, denominator = scaled(op.weight)
            whole = Dense(weight) if isinstance(op, Dense) else Conv(weight, *op.windows[1:], op.groups)
            self._whole[op] = whole, denominator
        return self._whole[op]

    def _run(self, graph: Graph, inputs: Sequence[Scaled]) -> Scaled:
        values = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes[len(values) :]:
            self._deadline.check()
            values[node] = self._value(node, {operand: values[operand] for operand in node.inputs})
        return values[graph.outputs[0]]

    def _value(self, node: Node, known: dict[Node, Scaled]) -> Scaled:
        op, operands = node.op, [known[operand] for operand in node.inputs]
        if isinstance(op, Composite):
            return self._run(Graph(list(known), [op.expand(node)]), list(known.values()))
        if isinstance(op, Affine) and not op.uncertainty:
            result = self.linear(op, operands)
            return result if op.offset is None else plus(result, scaled(op.offset))
        if isinstance(op, Stair) or (isinstance(op, Curve) and op.pieces):
            return scaled(op.forward(operands[0].fractions()))
        if isinstance(op, Power) and op.exponent.is_integer():
            numerators, denominator = operands[0]
            bits = max(denominator, np.abs(numerators).max()).bit_length() * abs(op.exponent)
            if bits <= MAX_POWER_BITS and (op.exponent >= 0 or numerators.all()):
                return scaled(operands[0].fractions() ** int(op.exponent))
        if isinstance(op, Curve) and (value := _point_image(op, operands[0])) is not None:
            return value
        raise Unsupported(f"{node.origin} has no exact value")
