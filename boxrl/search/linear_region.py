"""The linear region of a piecewise-linear network around one point."""

import numpy as np

from boxrl.arrays import Array
from boxrl.errors import Unsupported
from boxrl.network.graph import Graph, Node
from boxrl.network.ops.kinds import Affine, Composite, Curve


class LinearRegions:
    """Raises Unsupported unless the graph is made of affine maps and continuous, piecewise-linear curves."""

    def __init__(self, graph: Graph) -> None:
        while any(isinstance(node.op, Composite) for node in graph.nodes):
            graph = Graph(graph.inputs, [graph.rewritten(_expanded)[graph.outputs[0]]])
        for node in graph.nodes[1:]:
            if not (isinstance(node.op, Affine) or (isinstance(node.op, Curve) and node.op.pieces)):
                raise Unsupported(f"{node.origin} is not piecewise linear")
        self._graph = graph
        self.elements = sum(node.size for node in graph.nodes)

    def walls(self, x: Array, directions: Array) -> tuple[Array, Array]:
        """`normals @ d <= room` says that `x + d @ directions` lies in the same region as x."""
        values = self._graph.trace(x[None].astype(np.float64))
        tangents = {self._graph.inputs[0]: directions}
        normals, room = [np.zeros((0, len(directions)))], [np.zeros(0)]
        for node in self._graph.nodes[1:]:
            incoming = [tangents[source] for source in node.inputs]
            if isinstance(node.op, Affine):
                tangents[node] = node.op.linear(*incoming)
                continue
            assert isinstance(node.op, Curve) and node.op.pieces
            corners, slopes = node.op.pieces
            z, flat = values[node.inputs[0]].ravel(), incoming[0].reshape(len(directions), -1).T
            piece = np.searchsorted(corners, z)
            tangents[node] = incoming[0] * np.array(slopes)[piece].reshape(node.shape)
            above, below = piece < len(corners), piece > 0
            normals += [flat[above], -flat[below]]
            room += [
                np.array(corners)[piece[above]] - z[above],
                z[below] - np.array(corners)[piece[below] - 1],
            ]
        return np.concatenate(normals), np.concatenate(room)


def _expanded(node: Node) -> Node:
    return node.op.expand(node) if isinstance(node.op, Composite) else node
