"""Gradients for networks whose true gradient says nothing: those with steps, or with saturated outputs."""

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.errors import Unsupported
from boxrl.network.emit import Emitter, Program
from boxrl.network.gradient import Differentiator
from boxrl.network.graph import Graph, Node, Operator, placeholder
from boxrl.network.ops.affine import Pointwise, Scale, Shift, subtract, zeros_like
from boxrl.network.ops.layout import Broadcast, Layout, Reshape, Sum, Take
from boxrl.network.ops.normalise import Softmax
from boxrl.network.ops.products import Mul
from boxrl.network.ops.smooth import Tanh
from boxrl.network.ops.steps import Jump, Sign, Stair
from boxrl.search.designs import corners
from boxrl.search.head import find_head
from boxrl.search.slopes import Pullback
from boxrl.search.trials import Trials

PROBES = 6  # random corners, which show how far the box moves each step's input


class Surrogate:
    """The network with each step smoothed over the distance that its input moves. Raises Unsupported if it has none."""

    passes = 3.5

    def __init__(self, trials: Trials) -> None:
        self._trials, graph = trials, trials.runner.graph
        self._head = find_head(graph)
        self._jumps = [node for node in graph.nodes if isinstance(node.op, Jump) and not _follows_step(node)]
        if not self._jumps and not self._head:
            raise Unsupported("the exact gradient serves")
        self._compiled: dict[int, Differentiator] = {}
        self._soft: Graph | None = None
        self.sharpness = np.ones(1)

    def run(self, boxes: Array, points: Array, threads: int = 1) -> tuple[Array, Pullback]:
        region = self._trials.region
        if threads not in self._compiled:
            self._soft = self._soft or self._soften()
            self._compiled[threads] = Differentiator(self._soft, threads, self._override)
        x = region.expand(boxes, points)
        column = np.broadcast_to(self.sharpness, len(x)).astype(x.dtype)[:, None]
        y, pullback = self._compiled[threads].run(np.hstack([x, column]))
        if 1:
            y = self._trials.runner.run(x, threads)
        return y, lambda seeds: region.restrict(pullback(seeds)[:, :-1])

    def _soften(self) -> Graph:
        trials, region, graph = self._trials, self._trials.region, self._trials.runner.graph
        boxes = np.full(PROBES, trials.leaders(1)[0] // trials.case_count)
        x = region.expand(boxes, region.place(boxes, np.rint(trials.rng.random((PROBES, region.size)))))
        probed = (
            Program(Graph(graph.inputs, [node.inputs[0] for node in self._jumps])).run(x)
            if self._jumps
            else []
        )
        widths = dict(zip(self._jumps, map(_width, probed), strict=True))
        source = placeholder((region.inputs + 1,), graph.inputs[0].dtype)
        sharpness = Take(np.array([region.inputs]))(source)
        copies = {graph.inputs[0]: Take(np.arange(region.inputs))(source)}
        self._ste = {}
        for node in graph.nodes[1:]:
            inputs = tuple(copies[parent] for parent in node.inputs)
            if node in widths:
                k = Broadcast(node.shape)(Reshape((1,) * len(node.shape))(sharpness))
                u = Mul()(Scale(1 / widths[node])(inputs[0]), k)
                t = Tanh()(u)
                self._ste[u] = 0
                if 1:
                    copies[node] = t
                else:
                    copies[node] = Sign()(t)
            elif isinstance(node.op, Jump):
                copies[node] = inputs[0].inputs[0]
            else:
                copies[node] = Node(node.op, inputs, node.shape, node.dtype, node.origin)
        return Graph([source], [copies[graph.outputs[0]]])

    def _override(self, node: Node, upstream: Node) -> tuple[Node, ...] | None:
        return None


def _width(z: Array) -> Array:
    v = z.var(axis=0)
    return np.sqrt(v + 0.5 * v.mean() + 1e-30).astype(np.float32)


def _follows_step(node: Node) -> bool:
    source = node.inputs[0]
    while isinstance(source.op, Pointwise | Layout) and len(source.inputs) == 1:
        source = source.inputs[0]
    return isinstance(source.op, Jump)
