"""How much a graph computes for one point."""

import math

from boxrl.network.graph import Graph, Node
from boxrl.network.ops.affine import Dense
from boxrl.network.ops.convolution import Conv, ConvTranspose
from boxrl.network.ops.layout import Reshape
from boxrl.network.ops.products import MatMul

_ROW_OVERHEAD = 16  # in numbers: kernels spend about this long on each row, however short


def count_work(graph: Graph) -> tuple[int, int]:
    """The multiplications in its matrix products, and the numbers that it writes."""
    written = sum(node.size + _ROW_OVERHEAD for node in graph.nodes if not isinstance(node.op, Reshape))
    return sum(map(_multiplications, graph.nodes)), written


def _multiplications(node: Node) -> int:
    if isinstance(node.op, Dense | MatMul):
        return node.size * node.inputs[0].shape[-1]
    if isinstance(node.op, Conv | ConvTranspose):
        windows = node if isinstance(node.op, Conv) else node.inputs[0]
        return windows.size * math.prod(node.op.weight.shape[1:])
    return 0
