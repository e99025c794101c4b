"""The graph that searches run: rewritten, where that saves enough to repay the rewriting."""

from boxrl.network.graph import Graph, Node
from boxrl.network.ops.affine import Dense, Scale, Shift
from boxrl.network.ops.kinds import Affine
from boxrl.network.ops.layout import Reshape
from boxrl.network.work import count_work

# Rewriting must leave at most this share of the numbers written. Smaller gains are lost in the kernels.
WORTHWHILE_SHARE = 0.7


def quicker(graph: Graph) -> Graph:
    """The same mathematical function with other rounding, or the graph itself."""
    multiplications, written = count_work(graph)
    # A merge saves at most a layer's result and two steps on it. Most networks can stop at this estimate.
    if 3 * sum(map(_mergeable_size, graph.nodes)) < (1 - WORTHWHILE_SHARE) * written:
        return graph
    from boxrl.network.rewrites import simplified

    rewritten, _ = simplified(graph)
    new_multiplications, new_written = count_work(rewritten)
    pays = new_multiplications <= multiplications and new_written <= WORTHWHILE_SHARE * written
    return rewritten if pays else graph


def _mergeable_size(node: Node) -> int:
    """The size of the layer that this dense layer or factor could be merged with."""
    if not isinstance(node.op, Dense | Scale):
        return 0
    source = node.inputs[0]
    while isinstance(source.op, Shift | Reshape):
        source = source.inputs[0]
    return source.size if isinstance(source.op, Affine) and source.op.mixes else 0
