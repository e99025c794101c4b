"""The three kinds of operator. Provers know these kinds, and no particular operator."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from boxrl.arrays import Array, DType, Shape
from boxrl.errors import Unsupported
from boxrl.network.graph import Graph, Node, Operator


class Affine(Operator):
    """A linear map of its inputs, plus `offset`."""

    # A constant that broadcasts to the result.
    offset: Array | None = None
    # Relative error of this operator's constants against the mathematical and the running model's.
    # It is 0 where they are stored in the file, and more where the reader had to compute them.
    uncertainty: float = 0.0
    # Whether it multiplies its input by a matrix of weights, as dense layers and convolutions do.
    mixes: bool = False

    @abstractmethod
    def linear(self, *arrays: Array) -> Array:
        """`forward` without the offset."""

    @abstractmethod
    def adjoints(self, node: Node) -> tuple[Affine, ...]:
        """For each input, the transposed map, from the result's shape to that input's."""

    @abstractmethod
    def absolute(self) -> Affine:
        """The same map with the absolute value of every coefficient, and of the offset."""

    @abstractmethod
    def roundings(self, node: Node) -> int:
        """The most roundings that one term can meet on its way into one result, in any order."""

    def support(self) -> Affine:
        """The same map with 1 for each coefficient that is not 0. Operators that mix have one."""
        raise NotImplementedError

    def forward(self, *arrays: Array) -> Array:
        result = self.linear(*arrays)
        return result if self.offset is None else result + self.offset.astype(result.dtype, copy=False)

    def gradient(self, node: Node, upstream: Node) -> tuple[Node, ...]:
        return tuple(adjoint(upstream) for adjoint in self.adjoints(node))


class Lines(NamedTuple):
    """lower_slope * z + lower_offset <= f(z) <= upper_slope * z + upper_offset, in exact arithmetic."""

    lower_slope: Array
    lower_offset: Array
    upper_slope: Array
    upper_offset: Array


class Curve(Operator):
    """A function of one number, applied to each element.

    Intervals are float64 arrays of one shape, with finite ends. Where the function is undefined or
    unbounded on an interval, its bounds there are NaN or infinite.
    """

    # For a continuous, piecewise-linear function: its breakpoints, and one more slope than those.
    pieces: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    @abstractmethod
    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Bounds on the mathematical function's values over each interval."""

    @abstractmethod
    def relax(self, lower: Array, upper: Array) -> Lines:
        """Lines that enclose the mathematical function over each interval."""

    @abstractmethod
    def error(self, lower: Array, upper: Array, dtype: DType) -> Array | float:
        """How far onnxruntime's result in `dtype` can be from the mathematical one, over each interval."""


class Composite(Operator):
    """Anything else. It runs and differentiates as a whole, and provers see its expansion."""

    @abstractmethod
    def expand(self, node: Node) -> Node:
        """The same mathematical function from simpler operators, whose rounding allowances cover its own."""


def expanded(graph: Graph, kept: Callable[[Node], Node | None]) -> Node:
    """The graph's output, with each node replaced by `kept(node)`, or by its expansion where that is None."""

    def expand(node: Node) -> Node:
        if (same := kept(node)) is not None:
            return same
        if not isinstance(node.op, Composite):
            raise Unsupported(f"no prover handles {node.origin}")
        return expanded(Graph(list(dict.fromkeys(node.inputs)), [node.op.expand(node)]), kept)

    return graph.rewritten(expand)[graph.outputs[0]]
