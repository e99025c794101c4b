"""The layers before and after a network that let a piece of a property be stated in a plainer form."""

from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array, DType, Shape
from boxrl.errors import Unsupported
from boxrl.interop.polytopes import Piece, Row, Sum
from boxrl.network.graph import Graph, Node, placeholder
from boxrl.network.ops.affine import Add, Dense, Scale, Shift
from boxrl.network.ops.layout import Reshape
from boxrl.network.ops.piecewise import Relu
from boxrl.spec.formula import Variable

MAX_SUFFIX_WEIGHTS = 2**26


class Wrapping(NamedTuple):
    """Hashable, so that pieces can share a network. The default adds nothing."""

    totals: tuple[Sum, ...] = ()  # the sums that the suffix computes
    # For the robustness form: the suffix adds up the excess of each sum over its limit ...
    limits: tuple[float, ...] = ()
    # ... and the prefix stretches the unit cube over this box.
    lower: tuple[float, ...] = ()
    upper: tuple[float, ...] = ()

    def around(self, graph: Graph) -> Graph:
        """For a graph from one float tensor to one. The result's output is a row."""
        (source,), (result,) = graph.inputs, graph.outputs
        if not self.totals:
            return graph
        self._require_fit(source.dtype)
        start = x = placeholder(source.shape, source.dtype)
        if self.lower:
            lower, upper = np.reshape(self.lower, x.shape), np.reshape(self.upper, x.shape)
            x = Shift(lower)(Scale(upper - lower)(x))
        y = graph.rewritten(inputs={source: x})[result]
        parts = [
            Dense(matrix)(as_row(node))
            for node, is_output in ((y, True), (x, False))
            if (matrix := self._matrix(node.size, is_output)).any() or is_output
        ]
        total = Add()(*parts) if len(parts) > 1 else parts[0]
        if self.limits:
            excess = Relu()(Shift(-np.array(self.limits))(total))
            total = Dense(np.tile([1.0, 0.0], (total.size, 1)))(excess)
        return Graph([start], [total])

    def _require_fit(self, dtype: DType) -> None:
        """A factor that became 0 or infinite in the model's type would change the question."""
        kind, factors = np.finfo(dtype), [factor for total in self.totals for _, factor in total]
        numbers = (*factors, *self.limits, *self.lower, *self.upper)
        lost = [factor for factor in factors if abs(factor) < float(kind.smallest_normal)]
        if lost := lost or [number for number in numbers if abs(number) > float(kind.max) / 2]:
            raise Unsupported(f"the number {lost[0]:g} does not fit a layer in {dtype}")

    def _matrix(self, size: int, is_output: bool) -> Array:
        entries = [
            (variable.position, column, coefficient)
            for column, total in enumerate(self.totals)
            for variable, coefficient in total
            if variable.is_output == is_output
        ]
        if (entries or is_output) and size * len(self.totals) > MAX_SUFFIX_WEIGHTS:
            raise Unsupported(f"its suffix would have more than the limit of {MAX_SUFFIX_WEIGHTS:,} weights")
        matrix = np.zeros((size if entries or is_output else 0, len(self.totals)))
        for position, column, coefficient in entries:
            matrix[position, column] = coefficient
        return matrix


class Written(NamedTuple):
    """A wrapped network's file."""

    data: bytes
    input_shape: Shape
    output_shape: Shape


def as_row(node: Node) -> Node:
    return Reshape((1, node.size))(node)


def plain_form(piece: Piece) -> tuple[Wrapping, Piece]:
    """The piece with each output compared to a number or to another output, by a suffix if need be."""
    rows = [row for polytope in piece.polytopes for row in polytope]
    if all(row.is_plain for row in rows):
        return Wrapping(), piece
    places = {total: place for place, total in enumerate(dict.fromkeys(row.total for row in rows))}
    polytopes = tuple(
        tuple(Row(((Variable(True, places[row.total]), 1.0),), row.limit) for row in polytope)
        for polytope in piece.polytopes
    )
    return Wrapping(tuple(places)), piece._replace(polytopes=polytopes)


def robustness_form(piece: Piece) -> tuple[Wrapping, Piece]:
    """A piece of one polytope as the question whether class 1 can win anywhere in the unit cube."""
    (polytope,) = piece.polytopes
    totals, limits = zip(*polytope, strict=True)
    wrapping = Wrapping(totals, limits, tuple(piece.lower.tolist()), tuple(piece.upper.tolist()))
    cube = np.zeros_like(piece.lower), np.ones_like(piece.upper)
    wins = Row(((Variable(True, 0), 1.0), (Variable(True, 1), -1.0)), 0.0)
    return wrapping, Piece(*cube, ((wins,),), cube)
