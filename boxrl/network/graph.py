"""A small graph of primitive operators with static shapes.

Shapes leave out our own batch axis: at run time every array has one more axis, in front.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from boxrl.arrays import Array, DType, Shape

if TYPE_CHECKING:
    from boxrl.network.emit import Emitter


class Node:
    """One tensor, and the operator that computes it. Immutable; compared by identity."""

    __slots__ = ("dtype", "inputs", "op", "origin", "shape")

    def __init__(
        self, op: Operator | None, inputs: tuple[Node, ...], shape: Shape, dtype: DType, origin: str
    ) -> None:
        self.op = op  # None for an input of the graph
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype  # the type in which the saved model computes this tensor
        self.origin = origin  # how messages name the ONNX node, such as "Gemm 'fc1'"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Operator(ABC):
    """A primitive with its constants. Calling it on nodes makes a node."""

    def __call__(self, *inputs: Node, origin: str | None = None) -> Node:
        shape = self.shape(*(node.shape for node in inputs))
        return Node(self, inputs, shape, inputs[0].dtype, origin or inputs[0].origin)

    @abstractmethod
    def shape(self, *shapes: Shape) -> Shape:
        """The result's shape."""

    @abstractmethod
    def forward(self, *arrays: Array) -> Array:
        """Evaluate on a batch in NumPy, in the arrays' own type."""

    @abstractmethod
    def emit(self, emitter: Emitter, node: Node, *names: str) -> str:
        """Write the batched ONNX nodes for this operator, and return the result's name."""

    @abstractmethod
    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        """The nodes that carry `upstream`, a gradient with respect to `node`, back to each input."""


def placeholder(shape: Shape, dtype: DType, origin: str = "input") -> Node:
    return Node(None, (), shape, np.dtype(dtype), origin)


def ancestors(outputs: Iterable[Node], stop: Iterable[Node] = ()) -> list[Node]:
    """The nodes that `outputs` depend on, each after its inputs, going no further back than `stop`."""
    order: dict[Node, None] = dict.fromkeys(stop)
    pending = list(outputs)[::-1]
    while pending:
        node = pending[-1]
        if node not in order and (missing := [n for n in node.inputs if n not in order]):
            pending += missing[::-1]
        else:
            order[pending.pop()] = None
    return list(order)


class Graph:
    """The nodes between some inputs and some outputs. A network's graph has one flat node of each."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.nodes = ancestors(outputs, stop=inputs)

    def trace(self, *arrays: Array) -> dict[Node, Array]:
        """Every node's value on a batch, in NumPy."""
        values = dict(zip(self.inputs, arrays, strict=True))
        for node in self.nodes[len(values) :]:
            assert node.op is not None
            values[node] = node.op.forward(*(values[n] for n in node.inputs))
        return values

    def rewritten(
        self, rule: Callable[[Node], Node] | None = None, inputs: Mapping[Node, Node] | None = None
    ) -> dict[Node, Node]:
        """Copy the nodes in order, onto other `inputs` and through `rule`; map each node to its copy."""
        copies = {node: node for node in self.inputs} | dict(inputs or {})
        for node in self.nodes:
            if node not in copies:
                copy = Node(
                    node.op, tuple(copies[n] for n in node.inputs), node.shape, node.dtype, node.origin
                )
                copies[node] = rule(copy) if rule else copy
        return copies
