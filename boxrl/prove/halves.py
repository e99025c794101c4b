"""onnxruntime computes float16 in float32, and rounds a tensor for some of its readers but not for others."""

from collections import Counter

import numpy as np

from boxrl.network.graph import Graph, Node
from boxrl.network.ops.affine import Convert
from boxrl.network.ops.layout import Layout

HALF, SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def with_separate_readings(graph: Graph) -> Graph:
    """The same function, in which each reader of a shared, computed float16 tensor may round it again."""
    if not any(node.dtype == HALF for node in graph.nodes):
        return graph
    readers = Counter(operand for node in graph.nodes for operand in set(node.inputs))
    stored, copies = set(graph.inputs), {node: node for node in graph.inputs}

    def reading(node: Node) -> Node:
        is_doubtful = node.dtype == HALF and readers[node] > 1 and node not in stored
        return Convert(HALF)(Convert(SINGLE)(copies[node])) if is_doubtful else copies[node]

    for node in graph.nodes[len(copies) :]:
        if isinstance(node.op, Layout) and not node.op.roundings(node) and stored.issuperset(node.inputs):
            stored.add(node)
        operands = {operand: reading(operand) for operand in node.inputs}
        copies[node] = Node(
            node.op, tuple(operands[n] for n in node.inputs), node.shape, node.dtype, node.origin
        )
    return Graph(graph.inputs, [copies[node] for node in graph.outputs])
