"""A piecewise-linear graph as single ReLU neurons, each an affine function of earlier ones."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.graph import Graph, Node
from boxrl.network.ops.affine import Dense
from boxrl.network.ops.convolution import Conv, ConvTranspose
from boxrl.network.ops.kinds import Affine, Curve, expanded
from boxrl.network.ops.layout import Scatter, Sum
from boxrl.network.ops.pooling import MaxPool, ReduceMax
from boxrl.network.ops.products import Maximum
from boxrl.network.ops.windows import padded

MAX_CONNECTIONS = 2**25
Matrix = Any  # one of SciPy's sparse arrays, which have no type hints


class Forms(NamedTuple):
    """`matrix @ units + offset`. The units are the inputs, and then the neurons in order."""

    matrix: Matrix
    offset: Array


class Neurons(NamedTuple):
    hidden: Forms  # each neuron's argument
    outputs: Forms
    depths: Array  # of each unit: 0 for an input, and more than that of any unit it reads

    @property
    def input_count(self) -> int:
        return len(self.depths) - len(self.hidden.offset)


def as_neurons(graph: Graph) -> Neurons:
    """For a graph with one input and one output. Raises Unsupported, naming the node."""
    graph = Graph(graph.inputs, [expanded(graph, _writable)])
    (source,) = graph.inputs
    width = source.size + sum(
        node.size * len(_hinges(node)[0]) for node in graph.nodes if isinstance(node.op, Curve)
    )
    forms = {source: Forms(sparse.eye_array(source.size, width, format="csr"), np.zeros(source.size))}
    hidden = [Forms(sparse.csr_array((0, width)), np.zeros(0))]
    depth, depths, count = {source: 0}, np.zeros(width, int), source.size
    for node in graph.nodes[1:]:
        operands = [forms[operand] for operand in node.inputs]
        depth[node] = max(depth[operand] for operand in node.inputs)
        if isinstance(node.op, Curve):
            corners, slopes, level = _hinges(node)
            (z,), depth[node] = operands, depth[node] + 1
            matrix = z.matrix * slopes[0]
            for corner, rise in zip(corners, np.diff(slopes), strict=True):
                hidden.append(Forms(z.matrix, z.offset - corner))
                matrix = matrix + rise * sparse.eye_array(node.size, width, k=count, format="csr")
                depths[count : count + node.size] = depth[node]
                count += node.size
            forms[node] = Forms(matrix, z.offset * slopes[0] + level)
        else:
            assert node.op is not None
            pairs = list(zip(node.inputs, operands, strict=True))
            offset = node.op.forward(*(form.offset.reshape(1, *n.shape) for n, form in pairs)).ravel()
            products = [_matrix(node, i) @ form.matrix for i, form in enumerate(operands)]
            forms[node] = Forms(sum(products[1:], products[0]), offset)
        forms[node].matrix.eliminate_zeros()
        _require_modest(node, forms[node].matrix.nnz + sum(form.matrix.nnz for form in hidden))
        if not (np.isfinite(forms[node].matrix.data).all() and np.isfinite(forms[node].offset).all()):
            raise Unsupported(f"{node.origin} has a weight that is not finite")
    matrices, offsets = zip(*hidden, strict=True)
    return Neurons(
        Forms(sparse.vstack(matrices, "csr"), np.concatenate(offsets)), forms[graph.outputs[0]], depths
    )


def _writable(node: Node) -> Node | None:
    if isinstance(node.op, MaxPool | ReduceMax | Maximum):
        return None
    if isinstance(node.op, Affine) or (isinstance(node.op, Curve) and node.op.pieces):
        return node
    raise Unsupported(f"{node.origin} is not made of linear maps and ReLUs")


def _hinges(node: Node) -> tuple[tuple[float, ...], tuple[float, ...], float]:
    """A curve's corners and slopes, and where its leftmost line meets the axis."""
    assert isinstance(node.op, Curve) and node.op.pieces
    corners, slopes = node.op.pieces
    z = corners[0] if corners else 0.0
    return corners, slopes, float(node.op.forward(np.array([z]))[0]) - slopes[0] * z


def _require_modest(node: Node, connections: int) -> None:
    if connections > MAX_CONNECTIONS:
        raise Unsupported(f"at {node.origin} the connections pass the limit of {MAX_CONNECTIONS:,}")


def _matrix(node: Node, position: int) -> Matrix:
    """The linear map from one flattened operand to the flattened node."""
    op, source = node.op, node.inputs[position]
    assert isinstance(op, Affine)
    if isinstance(op, Dense):
        weight, rows = sparse.csr_array(op.weight.T, dtype=np.float64), source.size // len(op.weight)
        _require_modest(node, weight.nnz * rows)
        return weight if rows == 1 else sparse.kron(sparse.eye_array(rows), weight, "csr")
    if isinstance(op, Conv):
        return _convolution(node, op)
    if isinstance(op, ConvTranspose | Sum | Scatter):
        return _matrix(op.adjoints(node)[0](node), 0).T.tocsr()
    # In all others, each result takes at most one element of an operand: two runs show which, and its factor.
    operands = [np.zeros((2, *operand.shape)) for operand in node.inputs]
    operands[position][0], operands[position][1] = 1, np.arange(source.size).reshape(source.shape)
    factors, scaled = op.linear(*operands).reshape(2, -1)
    used = np.flatnonzero(np.isfinite(factors) & (factors != 0))
    places = np.rint(scaled[used] / factors[used]).astype(int)
    return sparse.csr_array((factors[used], (used, places)), (node.size, source.size))


def _convolution(node: Node, op: Conv) -> Matrix:
    source = node.inputs[0]
    _require_modest(node, node.size * op.weight[0].size)
    numbered = padded(np.arange(source.size).reshape(source.shape), op.pads, -1)
    cells = np.stack([numbered[cell] for cell in op.windows.cells(node.shape[2:])], axis=2)
    # The axes are: image, group, output channel, place, cell of the kernel.
    columns = cells.reshape(len(cells), op.groups, 1, op.weight[0].size, -1).swapaxes(3, 4)
    weights = op.weight.reshape(1, op.groups, -1, 1, op.weight[0].size).astype(np.float64)
    columns, weights = (array.reshape(node.size, -1) for array in np.broadcast_arrays(columns, weights))
    is_read = columns >= 0
    starts = np.concatenate([[0], is_read.sum(axis=1).cumsum()])
    return sparse.csr_array((weights[is_read], columns[is_read], starts), (node.size, source.size))
