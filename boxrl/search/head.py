"""A classifier's last Softmax, Sigmoid or Tanh, which flattens the differences that a search must follow."""

import numpy as np

from boxrl.arrays import Array
from boxrl.network.graph import Graph, Node
from boxrl.network.ops.layout import Reshape
from boxrl.network.ops.normalise import Softmax
from boxrl.network.ops.smooth import Sigmoid, Tanh


def find_head(graph: Graph) -> Node | None:
    """The last node, if it squashes the outputs and keeps their order."""
    node = graph.outputs[0]
    while isinstance(node.op, Reshape):
        node = node.inputs[0]
    whole = isinstance(node.op, Softmax) and node.shape[node.op.axis] == node.size
    return node if whole or isinstance(node.op, Sigmoid | Tanh) else None


def without_head(graph: Graph, head: Node) -> Graph:
    return Graph(graph.inputs, [Reshape((head.size,))(head.inputs[0])])


def apply_head(head: Node, logits: Array) -> Array:
    assert head.op is not None
    shaped = logits.reshape(len(logits), *head.shape).astype(np.promote_types(head.dtype, np.float32))
    return head.op.forward(shaped).astype(head.dtype).reshape(logits.shape)
