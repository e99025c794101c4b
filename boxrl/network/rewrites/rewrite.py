"""How a local rule becomes a function from graph to graph, and the patterns that rules look for."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.network.graph import Graph, Node
from boxrl.network.ops.affine import Shift
from boxrl.network.ops.kinds import Affine

# The uncertainty of a weight that a rewrite has computed. It makes every prover refuse the graph.
UNBOUNDED = float("inf")

# Given a node, and the nodes that have several readers: what replaces it, or None.
type Rule = Callable[[Node, set[Node]], Node | None]


class Rewrite(NamedTuple):
    title: str
    rule: Rule

    def __call__(self, graph: Graph, applied: Counter[str] | None = None) -> Graph:
        """The graph after one sweep: the same object if the rule applies nowhere."""
        readers = Counter(operand for node in graph.nodes for operand in node.inputs)
        readers.update(graph.outputs)
        copies: dict[Node, Node] = {}
        shared: set[Node] = set()
        count = 0
        for node in graph.nodes:
            copy = on(node, *(copies[n] for n in node.inputs)) if count and node.inputs else node
            with np.errstate(all="ignore"):
                while copy.inputs and (better := self.rule(copy, shared)) is not None:
                    copy, count = better, count + 1
                    if copy in shared:
                        break
            copies[node] = copy
            if readers[node] > 1:
                shared.add(copy)
        if not count:
            return graph
        if applied is not None:
            applied[self.title] += count
        return Graph(graph.inputs, [copies[node] for node in graph.outputs])


def rewrite(title: str) -> Callable[[Rule], Rewrite]:
    return lambda rule: Rewrite(title, rule)


def on(node: Node, *inputs: Node) -> Node:
    """The node's operator on other inputs of the same shapes."""
    return Node(node.op, inputs, node.shape, node.dtype, node.origin)


def private_input(node: Node, shared: set[Node], kind: type | tuple[type, ...]) -> Node | None:
    """The node's first input, if it is of this kind and nothing else reads it."""
    source = node.inputs[0]
    return source if isinstance(source.op, kind) and source not in shared else None


def layer_behind(node: Node, shared: set[Node]) -> tuple[Node, Array] | None:
    """The dense layer or convolution, and its bias, that `node` alone reads."""
    source, bias = node.inputs[0], np.zeros(())
    if isinstance(source.op, Shift) and source not in shared:
        bias = source.op.offset.astype(np.float64)
        source = source.inputs[0]
    return (
        (source, bias) if isinstance(source.op, Affine) and source.op.mixes and source not in shared else None
    )


def with_bias(node: Node, bias: Array) -> Node:
    return Shift(compact(bias), UNBOUNDED)(node) if bias.any() else node


def compact(constant: Array) -> Array:
    """The constant with length 1 on each axis along which it does not vary."""
    for axis in range(constant.ndim):
        if constant.shape[axis] > 1:
            first = constant.take([0], axis)
            if constant.strides[axis] == 0 or (constant == first).all():
                constant = first
    return constant


def along(constant: Array, node: Node, axis: int) -> Array | None:
    """A constant that broadcasts to the node, as a vector along one axis. None if it varies along another."""
    aligned = compact(constant.reshape((1,) * (len(node.shape) - constant.ndim) + constant.shape))
    if aligned.size != aligned.shape[axis]:
        return None
    return np.broadcast_to(aligned.ravel(), node.shape[axis])
