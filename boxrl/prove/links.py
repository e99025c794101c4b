"""The affine map from earlier layers' results to one layer's neurons, with its noise."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.graph import Graph, Node
from boxrl.network.ops.kinds import Affine
from boxrl.prove.rounding import DOUBLE, SHORT_DOT, Arithmetic, ModelRounding

# For estimates of work, in microseconds.
MULTIPLY_COST = 4e-5
ELEMENT_COST = 4e-4
# A sum over a matrix's neurons is split into blocks where that makes it this many times shorter.
FEWEST_BLOCKS = 8


def dense(rows: Any) -> Array:
    """Rows as an array; those that come from a sparse link are not."""
    return rows if isinstance(rows, np.ndarray) else np.asarray(rows.toarray())


class Link(ABC):
    """z = sum of maps[j] @ h[sources[j]] + bias + noise. Arrays are (rows, neurons) in the working type."""

    sources: tuple[int, ...]
    bias: Array
    cost: float  # of one row
    calls: int  # into NumPy, for any number of rows
    ceiling: float  # a peak from here on may have overflowed
    own_error: float  # of one trip through, relative to the magnitudes
    has_tight_intervals: bool
    is_sparse = False

    @abstractmethod
    def push(self, values: Sequence[Array]) -> Array:
        """The linear part, forwards."""

    @abstractmethod
    def push_radius(self, radii: Sequence[Array]) -> Array:
        """The same with the absolute values of the coefficients."""

    @abstractmethod
    def pull(self, coefficients: Array) -> list[Array]:
        """The linear part, backwards: coefficients on each source."""

    @abstractmethod
    def noise(self, magnitudes: Sequence[Array], sizes: Array) -> tuple[Array, Array]:
        """The noise on each neuron and the largest number met, from bounds on the sources and the neurons."""

    def pull_neurons(self, neurons: Array, signs: Array) -> list[Array]:
        coefficients = np.zeros((len(neurons), len(self.bias)), self.bias.dtype)
        coefficients[np.arange(len(neurons)), neurons] = signs
        return self.pull(coefficients)


class OperatorLink(Link):
    """Walks the graph's own operators, so that a convolution never becomes a matrix."""

    def __init__(self, graph: Graph, sources: tuple[int, ...], arithmetic: Arithmetic) -> None:
        self.graph, self.sources, self.arithmetic = graph, sources, arithmetic
        self._steps: dict[Node, Affine] = {}
        for node in graph.nodes[len(graph.inputs) :]:
            assert isinstance(node.op, Affine)
            self._steps[node] = node.op
        self._absolutes = {node: op.absolute() for node, op in self._steps.items()}
        self._model_rounding = ModelRounding(graph, self._absolutes, arithmetic)
        self.ceiling = min(arithmetic.ceiling(node.dtype) for node in graph.nodes)
        self.calls = len(self._steps)
        self.has_tight_intervals = sum(op.mixes for op in self._steps.values()) <= 1
        self.cost = sum(
            node.size * (ELEMENT_COST + MULTIPLY_COST * op.mixes * op.roundings(node))
            for node, op in self._steps.items()
        )
        self.size = graph.outputs[0].size

    @cached_property
    def bias(self) -> Array:  # type: ignore[override]
        zeros = [np.zeros((1, node.size)) for node in self.graph.inputs]
        offsets = self._walk(zeros, lambda node: self._steps[node].forward)
        return offsets.astype(self.arithmetic.work).reshape(-1)

    @cached_property
    def own_error(self) -> float:  # type: ignore[override]
        return self.arithmetic.own_error(self.roundings)

    @cached_property
    def _adjoints(self) -> dict[Node, tuple[Affine, ...]]:
        return {node: op.adjoints(node) for node, op in self._steps.items()}

    @cached_property
    def roundings(self) -> int:
        """The most that a term meets on its way through in either direction, with casts and sums."""
        uses = dict.fromkeys(self.graph.nodes, 0)
        for node in self._steps:
            for operand in node.inputs:
                uses[operand] += 1
        most = dict.fromkeys(self.graph.inputs, 0)
        for node, op in self._steps.items():
            backward = max(adjoint.roundings(adjoint(node)) for adjoint in self._adjoints[node])
            own = max(op.roundings(node), backward)
            most[node] = max(most[n] + uses[n] - 1 for n in node.inputs) + own + (own > 0)
        # The bias makes the same trip, in float64.
        return most[self.graph.outputs[0]] * (2 if self.arithmetic.work == DOUBLE else 1) + 2

    def _walk(self, values: Sequence[Array], function: Callable[[Node], Callable[..., Array]]) -> Array:
        results = dict(zip(self.graph.inputs, values, strict=True))
        for node in self._steps:
            results[node] = function(node)(*(results[n] for n in node.inputs))
        return results[self.graph.outputs[0]]

    def push(self, values: Sequence[Array]) -> Array:
        return self._walk(values, lambda node: self._steps[node].linear)

    def push_radius(self, radii: Sequence[Array]) -> Array:
        return self._walk(radii, lambda node: self._absolutes[node].linear)

    def pull(self, coefficients: Array) -> list[Array]:
        pending = {self.graph.outputs[0]: dense(coefficients)}
        for node in reversed(self._steps):
            upstream = pending.pop(node)
            for operand, adjoint in zip(node.inputs, self._adjoints[node], strict=True):
                part = adjoint.linear(upstream)
                pending[operand] = pending[operand] + part if operand in pending else part
        return [pending[node] for node in self.graph.inputs]

    def noise(self, magnitudes: Sequence[Array], sizes: Array) -> tuple[Array, Array]:
        ones = np.ones(len(magnitudes[0]), self.arithmetic.work)
        return self._noise(magnitudes, ones, self.roundings, sizes)

    def _noise(
        self, magnitudes: Sequence[Array], offset_weight: Array, roundings: int, sizes: Array | None
    ) -> tuple[Array, Array]:
        """Without `sizes`, the results are linear in `magnitudes` and `offset_weight`."""
        arithmetic = self.arithmetic
        own, summing = arithmetic.own_error(roundings), arithmetic.dot_error
        magnitude, error, peak = self._model_rounding.bound(magnitudes, offset_weight, sizes)
        noise = error + own * magnitude + summing * offset_weight[:, None] * np.abs(self.bias)
        # The allowance is itself rounded, here and where it is used.
        return noise * (1 + 4 * (own + summing + arithmetic.own_error(8 * self.calls))), peak * (1 + own)

    def as_matrices(self) -> MatrixLink:
        """The same link with its operators merged. The noise is still that of the operators as saved."""
        sizes = [node.size for node in self.graph.inputs]
        starts = np.cumsum(sizes)[:-1]
        basis = np.eye(sum(sizes) + 1)
        parts = np.split(basis[:, :-1], starts, axis=1)
        matrix = self.push(parts)[:-1]
        work = self.arithmetic.work
        merging = self.roundings if work == DOUBLE else 2
        longest = _longest_sum(len(matrix), self.size, work)
        noise, peak = self._noise(parts, basis[:, -1], merging + longest, None)
        gains = np.column_stack([noise, peak]) * (1 + self.arithmetic.own_error(len(basis)))
        matrices, gain_parts = (np.split(m.astype(work), starts) for m in (matrix, gains[:-1]))
        return MatrixLink(
            self.sources,
            matrices,
            self.bias,
            gains[-1].astype(work),
            gain_parts,
            self.ceiling,
            self.arithmetic,
        )


class MatrixLink(Link):
    """Dense matrices. Noise, with the peak as one more column, is `floor + sum of magnitudes @ gains`."""

    has_tight_intervals = True

    def __init__(
        self,
        sources: tuple[int, ...],
        matrices: Sequence[Array],
        bias: Array,
        floor: Array,
        gains: Sequence[Array],
        ceiling: float,
        arithmetic: Arithmetic,
    ) -> None:
        shape = sum(map(len, matrices)), len(bias)
        self.own_error = arithmetic.own_error(_longest_sum(*shape, arithmetic.work))
        self._block = _block(*shape, arithmetic.work)
        self.sources, self.bias, self.ceiling = sources, bias, ceiling
        self.matrices = list(matrices)  # (source, neurons)
        self._transposed = [np.ascontiguousarray(matrix.T) for matrix in matrices]
        self._floor, self._gains = floor, gains
        self.calls = len(sources)
        self.cost = MULTIPLY_COST * sum(matrix.size for matrix in matrices)

    @cached_property
    def _absolutes(self) -> list[Array]:
        return [np.abs(matrix) for matrix in self.matrices]

    def push(self, values: Sequence[Array]) -> Array:
        return _sum_of_products(values, self.matrices)

    def push_radius(self, radii: Sequence[Array]) -> Array:
        return _sum_of_products(radii, self._absolutes)

    def pull(self, coefficients: Array) -> list[Array]:
        if self._block:
            return [
                _product_by_blocks(dense(coefficients), matrix, self._block) for matrix in self._transposed
            ]
        return [coefficients @ matrix for matrix in self._transposed]

    def pull_neurons(self, neurons: Array, signs: Array) -> list[Array]:
        return [matrix.take(neurons, axis=0) * signs[:, None] for matrix in self._transposed]

    def backward_only(self, neurons: Array | slice, kept: Sequence[Array | slice]) -> MatrixLink:
        """A copy that pulls from some neurons to some of each source's results."""
        part = copy.copy(self)
        pairs = zip(self._transposed, kept, strict=True)
        part._transposed = [np.ascontiguousarray(matrix[neurons][:, columns]) for matrix, columns in pairs]
        part.bias = self.bias[neurons]
        return part

    def noise(self, magnitudes: Sequence[Array], sizes: Array) -> tuple[Array, Array]:
        if not self._gains:
            both = np.broadcast_to(self._floor, (len(magnitudes[0]), len(self._floor)))
        else:
            both = _sum_of_products(magnitudes, self._gains) + self._floor
        return both[:, :-1], both[:, -1]


def _block(inputs: int, neurons: int, work: DType) -> int | None:
    """How many neurons a backward sum takes at a time, if a few inputs feed very many."""
    block = max(inputs, SHORT_DOT)
    return block if work != DOUBLE and neurons >= FEWEST_BLOCKS * block else None


def _longest_sum(inputs: int, neurons: int, work: DType) -> int:
    """The roundings of a product with a matrix, either way. The blocks' total and its cast are one each."""
    block = _block(inputs, neurons, work)
    return block + 2 if block else max(inputs, neurons)


def _product_by_blocks(rows: Array, matrix: Array, block: int) -> Array:
    """`rows @ matrix`, with the blocks' products added up in float64."""
    count = len(matrix) // block
    whole = count * block
    blocks = rows[:, :whole].reshape(len(rows), count, block).swapaxes(0, 1)
    total = (blocks @ matrix[:whole].reshape(count, block, matrix.shape[1])).sum(axis=0, dtype=DOUBLE)
    total += rows[:, whole:] @ matrix[whole:]
    return np.asarray(total.astype(np.result_type(rows, matrix)))


def _sum_of_products(values: Sequence[Array], matrices: Sequence[Array]) -> Array:
    total: Array = values[0] @ matrices[0]
    for value, matrix in zip(values[1:], matrices[1:], strict=True):
        total += value @ matrix
    return total
