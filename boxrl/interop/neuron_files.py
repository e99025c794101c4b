"""Writing Reluplex's .nnet and Planet's .rlv."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import sparse

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.interop.neurons import MAX_CONNECTIONS, Forms, Matrix, Neurons, as_neurons
from boxrl.interop.polytopes import Piece
from boxrl.interop.vnnlib import decimal
from boxrl.interop.wrapping import Wrapping, Written
from boxrl.network.model import Model
from boxrl.network.ops.convolution import Convolution


class NeuronFiles:
    """Writes one model under many wrappings, and reads it anew only when the wrapping changes."""

    def __init__(self, model: Model) -> None:
        self._graph = model.graph
        self._neurons = lru_cache(1)(lambda wrapping: as_neurons(wrapping.around(self._graph)))
        self._rlv_network = lru_cache(1)(lambda wrapping: _rlv_network(self._neurons(wrapping)))

    def nnet(self, wrapping: Wrapping, piece: Piece) -> Written:
        for node in self._graph.nodes:
            if isinstance(node.op, Convolution):
                raise Unsupported(f"{node.origin} is not a dense layer")
        neurons = self._neurons(wrapping)
        return Written(
            _nnet(neurons, piece.lower, piece.upper), piece.lower.shape, neurons.outputs.offset.shape
        )

    def rlv(self, wrapping: Wrapping, piece: Piece) -> bytes:
        return self._rlv_network(wrapping) + _rlv_assertions(piece)


def _nnet(neurons: Neurons, lower: Array, upper: Array) -> bytes:
    """The network on one box, to which the format clamps its inputs. Nothing is scaled."""
    layers = list(_layers(neurons, lower))
    sizes = [len(lower), *(len(layer.offset) for layer in layers)]
    if sum(a * b for a, b in pairwise(sizes)) > MAX_CONNECTIONS:
        raise Unsupported(f"its dense layers have more than the limit of {MAX_CONNECTIONS:,} weights")
    lines = ["// Written by boxrl"]
    lines += [_listed(map(str, row)) for row in ([len(layers), sizes[0], sizes[-1], max(sizes)], sizes, [0])]
    lines += [
        _listed(_decimals(row)) for row in (lower, upper, np.zeros(sizes[0] + 1), np.ones(sizes[0] + 1))
    ]
    for matrix, offset in layers:
        for columns, weights in _rows(matrix):
            row = np.full(matrix.shape[1], "0", object)
            row[columns] = weights
            lines.append(_listed(row.tolist()))
        lines += [f"{bias}," for bias in _decimals(offset)]
    return "\n".join([*lines, ""]).encode()


def _layers(neurons: Neurons, lower: Array) -> Iterator[Forms]:
    """A chain of layers. A unit that is read later passes through their ReLUs; an input does so shifted."""
    depths, inputs = neurons.depths, neurons.input_count
    last, readings = int(depths.max()) + 1, neurons.hidden.matrix.tocoo()
    needed_until = np.zeros_like(depths)
    np.maximum.at(needed_until, readings.col, depths[inputs + readings.row])
    needed_until[neurons.outputs.matrix.indices] = last
    previous, shifts = np.arange(inputs), np.zeros(len(depths))
    for depth in range(1, last):
        fresh, passing = (
            np.flatnonzero(depths == depth),
            np.flatnonzero((depths < depth) & (needed_until > depth)),
        )
        identity = sparse.eye_array(len(depths), format="csr")
        matrix = sparse.vstack([neurons.hidden.matrix[fresh - inputs], identity[passing]], "csr")
        offset = (
            np.concatenate([neurons.hidden.offset[fresh - inputs], np.zeros(len(passing))]) + matrix @ shifts
        )
        shifts[:inputs] = lower
        units = np.concatenate([fresh, passing])
        yield Forms(matrix[:, previous], offset - shifts[units])
        previous = units
    matrix, offset = neurons.outputs
    yield Forms(matrix[:, previous], offset + matrix @ shifts)


def _rlv_network(neurons: Neurons) -> bytes:
    inputs = [f"X_{i}" for i in range(neurons.input_count)]
    hidden = [f"H_{i}" for i in range(len(neurons.hidden.offset))]
    outputs = [f"Y_{i}" for i in range(len(neurons.outputs.offset))]
    units = np.array([f" {name}" for name in inputs + hidden], object)
    lines = [f"Input {name}" for name in inputs]
    for kind, names, (matrix, offset) in (
        ("ReLU", hidden, neurons.hidden),
        ("Linear", outputs, neurons.outputs),
    ):
        for name, bias, (columns, weights) in zip(names, _decimals(offset), _rows(matrix), strict=True):
            lines.append(" ".join([kind, name, bias, *(weights + units[columns]).tolist()]))
    return "\n".join([*lines, ""]).encode()


def _rlv_assertions(piece: Piece) -> bytes:
    """For a piece of one polytope. The constant is the left side."""
    lines = []
    for position, (low, high) in enumerate(zip(_decimals(piece.lower), _decimals(piece.upper), strict=True)):
        lines += [f"Assert <= {low} 1.0 X_{position}", f"Assert >= {high} 1.0 X_{position}"]
    (polytope,) = piece.polytopes
    for total, limit in polytope:
        terms = [f"{decimal(factor)} {'Y' if v.is_output else 'X'}_{v.position}" for v, factor in total]
        lines.append(f"Assert >= {decimal(limit)} {' '.join(terms) or '0.0 Y_0'}")
    return "\n".join([*lines, ""]).encode()


def _rows(matrix: Matrix) -> Iterator[tuple[Array, Array]]:
    """Each row's columns, and its weights as text."""
    matrix = matrix.sorted_indices()
    weights = _decimals(matrix.data)
    for start, end in pairwise(matrix.indptr.tolist()):
        yield matrix.indices[start:end], weights[start:end]


def _decimals(values: Array) -> Array:
    distinct, places = np.unique(values, return_inverse=True)  # a convolution repeats its weights
    texts: Array = np.array(list(map(decimal, distinct.tolist())), object)[places]
    return texts


def _listed(texts: Iterable[str]) -> str:
    return ",".join(texts) + ","
