"""Rewrites that keep a graph's mathematical function. They change its rounding, so no prover uses them."""

from collections import Counter
from collections.abc import Sequence

from boxrl.network.graph import Graph
from boxrl.network.rewrites.layers import (
    bundle_pads,
    bundle_transposes,
    merge_convolutions,
    merge_dense_layers,
    products_to_layers,
)
from boxrl.network.rewrites.rewrite import Rewrite
from boxrl.network.rewrites.scaling import fold_scaling
from boxrl.network.rewrites.views import merge_views, move_activations_back, remove_identities

# These only move numbers about. The others compute new weights.
MOVING = (
    remove_identities,
    merge_views,
    move_activations_back,
    products_to_layers,
    bundle_pads,
    bundle_transposes,
)
ALL = (*MOVING, fold_scaling, merge_dense_layers, merge_convolutions)


def simplified(graph: Graph, rewrites: Sequence[Rewrite] = ALL) -> tuple[Graph, Counter[str]]:
    """The graph once no rewrite applies any more, and how often each did."""
    applied: Counter[str] = Counter()
    previous = None
    while graph is not previous:
        previous = graph
        for rewrite in rewrites:
            graph = rewrite(graph, applied)
    return graph, applied
