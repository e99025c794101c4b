"""Gradients for networks whose true gradient says nothing: those with steps, or with saturated outputs."""

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.emit import Program
from boxrl.network.gradient import Differentiator
from boxrl.network.graph import Graph, Node, placeholder
from boxrl.network.ops.affine import Pointwise, Scale, Shift, subtract
from boxrl.network.ops.kinds import Affine
from boxrl.network.ops.layout import Broadcast, Reshape, Sum, Take
from boxrl.network.ops.normalise import Softmax
from boxrl.network.ops.products import Mul, Select
from boxrl.network.ops.smooth import Sigmoid, Tanh
from boxrl.network.ops.steps import Jump
from boxrl.search.slopes import Pullback
from boxrl.search.trials import Trials

PROBES = 6  # random corners, which show how far the box moves each step's input
BLUNTEST, SHARPEST = 0.3, 2.5


class Surrogate:
    """A smooth copy of the network gives the gradients, and the network itself the outputs.

    Each step becomes a tanh as wide as the distance that its input moves, and sharpens as a descent
    goes on. Raises Unsupported if there is nothing to smooth.
    """

    def __init__(self, trials: Trials) -> None:
        self._trials, self._graph = trials, trials.runner.graph
        # Each step, with the first of the run of steps that it belongs to, as in Sign, Add, Sign.
        self._jumps = {node: _first_step(node) for node in self._graph.nodes if isinstance(node.op, Jump)}
        if not self._jumps and not _last_squashers(self._graph):
            raise Unsupported("the exact gradient serves")
        self.has_steps = bool(self._jumps)
        self.passes = 4.0 if self._jumps else 2.5
        self._smooth: Graph | None = None
        self._differentiators: dict[int, Differentiator] = {}
        self._sharpness = BLUNTEST

    def anneal(self, progress: float) -> None:
        self._sharpness = BLUNTEST * (SHARPEST / BLUNTEST) ** progress

    def run(self, boxes: Array, points: Array, threads: int = 1) -> tuple[Array, Pullback]:
        region = self._trials.region
        if threads not in self._differentiators:
            self._smooth = self._smooth or self._smoothed()
            squashers = _last_squashers(self._smooth)
            self._differentiators[threads] = Differentiator(
                self._smooth, threads, lambda node, up: _unsaturated(node, up) if node in squashers else None
            )
        x = region.expand(boxes, points)
        sharpness = np.full((len(x), 1), self._sharpness, x.dtype)
        y, pullback = self._differentiators[threads].run(np.hstack([x, sharpness]))
        if self._jumps:
            y = self._trials.runner.run(x, threads)
        return y, lambda seeds: region.restrict(pullback(seeds)[:, :-1])

    def _smoothed(self) -> Graph:
        """The smooth copy. It has one more input than the network, the sharpness."""
        (given,), (result,) = self._graph.inputs, self._graph.outputs
        source = placeholder((given.size + 1,), given.dtype)
        sharpness = Take(np.array([given.size]))(source)
        copies, ramps, widths = {given: Take(np.arange(given.size))(source)}, {}, self._widths()
        for node in self._graph.nodes[1:]:
            copy = Node(node.op, tuple(copies[n] for n in node.inputs), node.shape, node.dtype, node.origin)
            if node in widths:
                factor = Broadcast(node.shape)(Reshape((1,) * len(node.shape))(sharpness))
                ramps[node] = Tanh()(Mul()(Scale(1 / widths[node])(copy.inputs[0]), factor))
            if first := self._jumps.get(node):
                sides = np.multiply.outer([-1, 1], np.ones(node.shape, np.float32)).astype(np.float32)
                assert first.op is not None
                low, high = Graph([first], [node]).trace(first.op.forward(sides))[node]
                copy = Scale((high - low) / 2)(ramps[first]) if (high - low != 2).any() else ramps[first]
                copy = Shift((high + low) / 2)(copy) if (high + low).any() else copy
            elif isinstance(node.op, Select):
                copy = node.op.expand(copy)
            copies[node] = copy
        return Graph([source], [copies[result]])

    def _widths(self) -> dict[Node, Array]:
        firsts = list(dict.fromkeys(self._jumps.values()))
        if not firsts:
            return {}
        trials, region = self._trials, self._trials.region
        boxes = trials.choose(PROBES) // trials.case_count
        points = region.place(boxes, np.rint(trials.rng.random((PROBES, region.size))))
        probe = Program(Graph(self._graph.inputs, [node.inputs[0] for node in firsts]))
        trials.work += PROBES * trials.point_work
        widths = {}
        for node, z in zip(firsts, probe.run(region.expand(boxes, points)), strict=True):
            # Few probes measure a neuron badly, so its layer has a say: by its size, if it never moved.
            variance = np.nan_to_num(z.var(axis=0))
            widths[node] = np.sqrt(variance + (variance.mean() / 2 or np.square(z).mean() / 4) + 1e-30)
        return widths


def _first_step(node: Node) -> Node:
    source = node.inputs[0]
    while isinstance(source.op, Pointwise) and len(source.inputs) == 1:
        source = source.inputs[0]
    return _first_step(source) if isinstance(source.op, Jump) else node


def _last_squashers(graph: Graph) -> set[Node]:
    """The Softmax, Sigmoid and Tanh nodes whose results are only scaled and rearranged into the outputs."""
    last = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in last and isinstance(node.op, Affine) and not node.op.mixes:
            last.update(node.inputs)
    return {node for node in last if isinstance(node.op, Softmax | Sigmoid | Tanh)}


def _unsaturated(node: Node, upstream: Node) -> tuple[Node, ...]:
    """A softmax passes gradients on as its logarithm would, and the others as if they were straight."""
    if isinstance(node.op, Softmax):
        return (subtract(upstream, Mul()(node, Broadcast(node.shape)(Sum([node.op.axis])(upstream)))),)
    return (upstream,)
