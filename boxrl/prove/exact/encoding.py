"""From a network's graph to a system. Every piecewise-linear operator becomes sums and rectifiers."""

import math
from fractions import Fraction
from itertools import pairwise

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.errors import Unsupported
from boxrl.network.graph import Graph, Node, ancestors
from boxrl.network.ops.kinds import Affine, Curve, expanded
from boxrl.network.ops.piecewise import Relu
from boxrl.network.ops.products import Maximum
from boxrl.network.rational import RationalNetwork, Scaled, multiplications, plus, scaled
from boxrl.prove.exact.noise import ChainNoise
from boxrl.prove.exact.system import Noise, Ranges, Sums, System, Units
from boxrl.prove.halves import with_separate_readings

MAX_COLUMNS = 3_000
# Multiplications of long integers: for one layer's matrix, and between two looks at the clock.
MAX_MULTIPLICATIONS = 100_000_000
SLICE_MULTIPLICATIONS = 500_000
# A weight's nearest float64 must be within one rounding of it.
WEIGHT_RANGE = 2**900
TOO_LARGE = "the network is too large for the exact engine"
ONE = np.zeros(1, int)


def encode(graph: Graph, deadline: Deadline, *, covers_model: bool) -> System:
    if max(node.size for node in graph.nodes) > MAX_COLUMNS:
        raise Unsupported(TOO_LARGE)
    graph = with_separate_readings(graph) if covers_model else graph
    encoder = _Encoder(graph, deadline, covers_model)
    inputs = encoder.columns[graph.inputs[0]] = encoder.new_columns(graph.inputs[0].size)
    outputs = encoder.place(expanded(graph, _encodable), is_output=True)
    return System(encoder.width, inputs, outputs, encoder.blocks, covers_model)


def _encodable(node: Node) -> Node | None:
    if node.size > MAX_COLUMNS:
        raise Unsupported(TOO_LARGE)
    return node if isinstance(node.op, Affine | Curve | Maximum) else None


def _no_noise(ranges: Ranges, is_tainted: bool) -> float:
    return 0.0


class _Encoder:
    def __init__(self, graph: Graph, deadline: Deadline, covers_model: bool) -> None:
        self._rational, self._deadline, self._covers_model = (
            RationalNetwork(graph, deadline),
            deadline,
            covers_model,
        )
        self.width = 1
        self.blocks: list[Sums | Units] = []
        self.columns: dict[Node, Array] = {}  # of the input and of the nodes that are not affine

    def new_columns(self, count: int) -> Array:
        self.width += count
        if self.width > MAX_COLUMNS:
            raise Unsupported(TOO_LARGE)
        return np.arange(self.width - count, self.width)

    def place(self, root: Node, *, is_output: bool) -> Array:
        for node in ancestors([root], stop=self.columns):
            if node not in self.columns and not isinstance(node.op, Affine):
                self.columns[node] = self._nonlinear(node, *(self._chain(n, False) for n in node.inputs))
        return self._chain(root, is_output)

    def _chain(self, node: Node, is_output: bool) -> Array:
        """New columns for an affine function of the columns so far."""
        reached = ancestors([node], stop=self.columns)[len(self.columns) :]
        starts = [
            n for n in dict.fromkeys([node, *(n for r in reached for n in r.inputs)]) if n in self.columns
        ]
        chain, sources = Graph(starts, [node]), [self.columns[start] for start in starts]
        count, cost = sum(map(len, sources)), sum(map(multiplications, chain.nodes))
        if count * cost > MAX_MULTIPLICATIONS:
            raise Unsupported(TOO_LARGE)
        step, basis = max(SLICE_MULTIPLICATIONS // cost, 1), np.eye(count, dtype=int)
        parts = [self._through(chain, np.zeros((1, count), int), with_offsets=True)]
        parts += [
            self._through(chain, basis[i : i + step], with_offsets=False) for i in range(0, count, step)
        ]
        common = math.lcm(*(part.denominator for part in parts))
        matrix = Scaled(np.concatenate([part.over(common) for part in parts]).reshape(count + 1, -1), common)
        noise = ChainNoise(chain, sources, self._covers_model, is_output)
        return self._sums(np.concatenate([ONE, *sources]), matrix, noise, _culprit(chain))

    def _through(self, chain: Graph, rows: Array, *, with_offsets: bool) -> Scaled:
        parts = np.split(rows.astype(object), np.cumsum([node.size for node in chain.inputs])[:-1], axis=1)
        values = {
            n: Scaled(part.reshape(-1, *n.shape), 1) for n, part in zip(chain.inputs, parts, strict=True)
        }
        for node in chain.nodes[len(values) :]:
            self._deadline.check()
            assert isinstance(node.op, Affine)
            values[node] = self._rational.linear(node.op, [values[operand] for operand in node.inputs])
            if with_offsets and node.op.offset is not None:
                values[node] = plus(values[node], scaled(node.op.offset))
        return values[chain.outputs[0]]

    def _sums(self, sources: Array, matrix: Scaled, noise: Noise, origin: str) -> Array:
        sizes = np.abs(matrix.numerators[matrix.numerators != 0])
        if (
            len(sizes)
            and max(sizes.max() // matrix.denominator, matrix.denominator // sizes.min()) > WEIGHT_RANGE
        ):
            raise Unsupported(f"the weights of {origin} are too extreme for the exact engine")
        nearest = (matrix.numerators / matrix.denominator).astype(np.float64)
        self.blocks.append(Sums(self.new_columns(nearest.shape[1]), sources, matrix, nearest, noise, origin))
        return self.blocks[-1].columns

    def _combined(
        self, constant: Fraction, terms: list[tuple[Fraction, Array]], noise: Noise, origin: str
    ) -> Array:
        """New columns, each the constant plus a multiple of one column of every term."""
        size = len(terms[0][1])
        factors, denominator = scaled(np.array([constant, *(factor for factor, _ in terms)], object))
        identity = np.eye(size, dtype=int).astype(object)
        rows = [np.full((1, size), factors[0], object), *(factor * identity for factor in factors[1:])]
        sources = np.concatenate([ONE, *(columns for _, columns in terms)])
        return self._sums(sources, Scaled(np.concatenate(rows), denominator), noise, origin)

    def _units(self, curve: Curve, sources: Array, node: Node) -> Array:
        dtype = node.dtype if self._rounds(node) and not isinstance(curve, Relu) else None
        self.blocks.append(Units(self.new_columns(len(sources)), sources, curve, dtype, node.origin))
        return self.blocks[-1].columns

    def _rounds(self, node: Node) -> bool:
        return self._covers_model and node.dtype.kind == "f"

    def _nonlinear(self, node: Node, z: Array, rival: Array | None = None) -> Array:
        one, zero, curve = Fraction(1), Fraction(0), node.op
        if rival is not None:
            # Unlike its expansion, a maximum rounds nothing.
            lead = self._combined(zero, [(one, rival), (-one, z)], _no_noise, node.origin)
            return self._combined(
                zero, [(one, z), (one, self._units(Relu(), lead, node))], _no_noise, node.origin
            )
        assert isinstance(curve, Curve)
        if curve.pieces is None or isinstance(curve, Relu):
            return self._units(curve, z, node)
        corners, slopes = (list(map(Fraction, numbers)) for numbers in curve.pieces)
        terms = [(slopes[0], z)]
        for corner, (before, after) in zip(corners, pairwise(slopes), strict=True):
            past = self._combined(-corner, [(one, z)], _no_noise, node.origin) if corner else z
            terms.append((after - before, self._units(Relu(), past, node)))
        start = corners[0] if corners else zero
        constant = Fraction(curve.forward(np.array([start], object))[0]) - slopes[0] * start

        def error(ranges: Ranges, is_tainted: bool) -> Array | float:
            if is_tainted:
                return np.inf
            return curve.error(ranges.lower[z], ranges.upper[z], node.dtype) if self._rounds(node) else 0.0

        return self._combined(constant, terms, error, node.origin)


def _culprit(chain: Graph) -> str:
    """The node to name for the chain's noise."""
    steps = [
        (node.op.uncertainty, node.op.roundings(node), node.origin)
        for node in chain.nodes
        if isinstance(node.op, Affine)
    ]
    return max(steps)[-1] if steps else chain.outputs[0].origin
