"""Large weight matrices that are nearly all zeros, such as lattices of minima and maxima have.

A row that starts at one neuron of such a network stays sparse on its way back.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from boxrl.arrays import Array, DType, Shape
from boxrl.network.emit import Emitter
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Shift
from boxrl.network.ops.kinds import Affine
from boxrl.network.ops.layout import Reshape
from boxrl.prove.links import OperatorLink
from boxrl.prove.parts import OFFSET, OFFSET_CHANGE, SLOPE, SLOPE_CHANGE
from boxrl.prove.rounding import DOUBLE


class SparseDense(Affine):
    """`Dense` on one row of numbers, for the provers alone."""

    mixes = True

    def __init__(self, weight: Any, uncertainty: float) -> None:
        self.weight, self.uncertainty = csr_array(weight), uncertainty
        self._casts: dict[DType, Any] = {}

    @staticmethod
    def of(weight: Array, uncertainty: float) -> SparseDense:
        rows, columns = np.divmod(np.flatnonzero(weight != 0), weight.shape[1])
        values = weight[rows, columns].astype(DOUBLE)
        return SparseDense(csr_array((values, (rows, columns)), weight.shape), uncertainty)

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], self.weight.shape[1])

    def linear(self, *arrays: Array) -> Array:
        x = arrays[0]
        if x.dtype not in self._casts:
            self._casts[x.dtype] = csr_array(self.weight.T.astype(x.dtype))
        product = self._casts[x.dtype] @ np.ascontiguousarray(x.reshape(len(x), -1).T)
        return np.ascontiguousarray(product.T).reshape(*x.shape[:-1], -1)

    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        return (SparseDense(self.weight.T, self.uncertainty),)

    def absolute(self) -> Affine:
        return SparseDense(abs(self.weight), self.uncertainty)

    def support(self) -> Affine:
        return SparseDense((self.weight != 0).astype(DOUBLE), 0.0)

    def roundings(self, node: Node) -> int:
        return int(np.bincount(self.weight.indices, minlength=1).max())

    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        raise TypeError("a circuit is never run in onnxruntime")


class SparseLink(OperatorLink):
    """A chain of sparse matrices and offsets, which takes sparse rows and gives sparse rows."""

    is_sparse = True

    @staticmethod
    def fits(link: OperatorLink) -> bool:
        return all(isinstance(n.op, SparseDense | Shift | Reshape | None) for n in link.graph.nodes)

    @cached_property
    def _backwards(self) -> list[Any]:
        ops = [node.op for node in reversed(self.graph.nodes) if isinstance(node.op, SparseDense)]
        return [csr_array(op.weight.T.astype(self.arithmetic.work)) for op in ops]

    def pull(self, coefficients: Any) -> list[Any]:
        if isinstance(coefficients, np.ndarray):
            return super().pull(coefficients)
        for matrix in self._backwards:
            coefficients = coefficients @ matrix
        return [coefficients]

    def pull_neurons(self, neurons: Array, signs: Array) -> list[Any]:
        return self.pull(csr_array((signs, neurons, np.arange(len(signs) + 1)), (len(signs), self.size)))


def choose_sparse_lines(rows: Any, table: Array, owners: Array, bias: Array) -> tuple[Any, Array]:
    """`choose_lines` on the entries that are there."""
    numbers = np.repeat(np.arange(len(owners)), np.diff(rows.indptr))
    places = rows.indices if table.shape[1] == 1 else owners[numbers] * table.shape[2] + rows.indices
    lines, positive = table.reshape(4, -1).take(places, axis=1), rows.data > 0
    on_neurons = rows.data * (lines[SLOPE] + lines[SLOPE_CHANGE] * positive)
    offsets = lines[OFFSET] + lines[OFFSET_CHANGE] * positive
    gains = (
        np.bincount(numbers, part, len(owners))
        for part in (rows.data * offsets, on_neurons * bias[rows.indices])
    )
    return csr_array((on_neurons, rows.indices, rows.indptr), rows.shape), next(gains) + next(gains)
