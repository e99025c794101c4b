"""Batched gradients. The backward pass is a graph like any other, made from each operator's rule."""

from collections.abc import Callable
from functools import cached_property

from boxrl.arrays import Array
from boxrl.network.emit import Program, working_type
from boxrl.network.graph import Graph, Node, ancestors, placeholder
from boxrl.network.ops.affine import Add

# Given a node and the gradient with respect to it: the gradients for its inputs, or None for the usual rule.
type Overrides = Callable[[Node, Node], tuple[Node, ...] | None]
type Pullback = Callable[[Array], Array]


def backward_graph(graph: Graph, overrides: Overrides | None = None) -> Graph:
    """From a gradient for the output, and the forward nodes that it needs, to the gradient for the input."""
    (source,), (result,) = graph.inputs, graph.outputs
    seed = placeholder(result.shape, working_type(graph), "seed")
    gradients = {result: seed}
    for node in reversed(graph.nodes[1:]):
        assert node.op is not None
        upstream = gradients.pop(node)
        parts = (overrides and overrides(node, upstream)) or node.op.gradient(node, upstream)
        for parent, part in zip(node.inputs, parts, strict=True):
            gradients[parent] = Add()(gradients[parent], part) if parent in gradients else part
    added = ancestors([gradients[source]], stop=graph.nodes)[len(graph.nodes) :]
    needed = {parent for node in added for parent in node.inputs} | {gradients[source]}
    return Graph([seed, *(node for node in graph.nodes if node in needed)], [gradients[source]])


class Differentiator:
    """Values and vector-Jacobian products of a graph with one flat input and one flat output."""

    def __init__(self, graph: Graph, threads: int = 1, overrides: Overrides | None = None) -> None:
        self._threads = threads
        self._backward_graph = backward_graph(graph, overrides)
        self._forward = Program(Graph(graph.inputs, graph.outputs + self._backward_graph.inputs[1:]), threads)

    @cached_property
    def _backward(self) -> Program:
        return Program(self._backward_graph, self._threads)

    def run(self, x: Array) -> tuple[Array, Pullback]:
        """The outputs, and a function from one seed per row to that row's gradient of `seed @ y`."""
        y, *saved = self._forward.run(x)
        return y, lambda seeds: self._backward.run(seeds, *saved)[0]
