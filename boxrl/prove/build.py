"""From a network's graph and a property's terms to a circuit."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.errors import Unsupported
from boxrl.network.graph import Graph, Node, ancestors, placeholder
from boxrl.network.ops.affine import Add, Dense, Fill
from boxrl.network.ops.kinds import Affine, Curve, expanded
from boxrl.network.ops.layout import Broadcast, Concat, Reshape, Sum, Take
from boxrl.network.ops.products import Mul
from boxrl.prove.circuit import Circuit, Layer
from boxrl.prove.halves import with_separate_readings
from boxrl.prove.links import MULTIPLY_COST, Link, OperatorLink
from boxrl.prove.mirrors import find_mirrors
from boxrl.prove.parts import Part, Products, Rectified, Straight, curved_part
from boxrl.prove.rounding import DOUBLE, Arithmetic, unit
from boxrl.spec.cases import Cases

# A shared affine tensor this large becomes a layer, so that each pass walks its operators once.
SHARED_SIZE = 128
# An affine tensor that is repeated this often, to this size, becomes a layer: it is bounded once.
REPEATS = 3
REPEATED_SIZE = 512
# Microseconds that merging one link's operators into matrices may take.
MERGE_BUDGET = 3000
# With one sparse matrix this large, importing SciPy pays.
SPARSE_WEIGHTS = 300_000
SPARSE_DENSITY = 0.03
MOST_ELEMENTS = 30_000_000  # of one tensor
MOST_NEURONS = 8_000_000  # each takes about 300 bytes


def build_circuit(graph: Graph, cases: Cases, work: DType, *, covers_model: bool) -> Circuit:
    if (neurons := sum(n.size for n in graph.nodes[1:] if not isinstance(n.op, Affine))) > MOST_NEURONS:
        raise Unsupported(f"the network has {neurons:,} neurons, more than the limit of {MOST_NEURONS:,}")
    graph = with_separate_readings(graph) if covers_model else graph
    free, free_node, whole = _free_inputs(cases, graph.inputs[0])
    output = graph.rewritten(inputs={graph.inputs[0]: whole})[graph.outputs[0]]
    has_sparse = any(_is_sparse(node, SPARSE_WEIGHTS) for node in graph.nodes)
    terms = expanded(
        Graph([free_node], [_terms(cases, whole, output)]), partial(_boundable, has_sparse=has_sparse)
    )
    levels = _levels(Graph([free_node], [terms]))
    arithmetic = Arithmetic.of(work, covers_model, len(levels) + 1, sum(n.size for n in ancestors([terms])))
    return Circuit(free, _layers(free_node, terms, levels, arithmetic, has_sparse), arithmetic)


def _free_inputs(cases: Cases, original: Node) -> tuple[Array, Node, Node]:
    """The inputs that vary, a node for them, and all the inputs as a function of that node."""
    lower, upper = cases.lower.min(axis=0), cases.upper.max(axis=0)
    if not (np.isfinite(lower).all() and np.isfinite(upper).all()):
        raise Unsupported(f"input {np.flatnonzero(~np.isfinite(upper - lower))[0]} has no bound")
    centre, width = np.where(lower == upper, lower, 0.5 * lower + 0.5 * upper), upper - lower
    is_free = (width > 0) & (cases.inner_upper.max(axis=0) > cases.inner_lower.min(axis=0))
    is_free |= width > 4 * unit(original.dtype) * np.abs(centre)
    is_free[0] |= not is_free.any()
    free, pinned = np.flatnonzero(is_free), np.flatnonzero(~is_free)
    node = placeholder((len(free),), original.dtype)
    if not len(pinned):
        return free, node, node
    # A decimal and its nearest float are both meant, and the uncertainty spans them.
    inexact = pinned[width[pinned] > 0]
    uncertainty = float((width[inexact] / np.abs(centre[inexact])).max(initial=0))
    joined = Concat(0)(node, Fill(centre[pinned], uncertainty)(node))
    return free, node, Take(np.argsort(np.concatenate([free, pinned])))(joined)


def _terms(cases: Cases, inputs: Node, outputs: Node) -> Node:
    """The property's products of inputs and outputs, in order. Ours, so they get the finest type."""
    uses_inputs = any(not variable.is_output for term in cases.terms for variable in term)
    values = Concat(0)(outputs, inputs) if uses_inputs else outputs
    degrees = np.array([len(term) for term in cases.terms])
    groups, order = [], []
    for degree in np.unique(degrees).tolist():
        members = np.flatnonzero(degrees == degree)
        places = [[v.position + outputs.size * (not v.is_output) for v in cases.terms[m]] for m in members]
        factors = [Node(Take(p), (values,), p.shape, DOUBLE, "the property") for p in np.array(places, int).T]
        product = factors[0] if factors else Fill(np.ones(len(members)))(inputs)
        for factor in factors[1:]:
            product = Mul()(product, factor)
        groups.append(product)
        order += members.tolist()
    if not groups:
        raise Unsupported("the property says nothing of the outputs")
    return groups[0] if len(groups) == 1 else Take(np.argsort(order))(Concat(0)(*groups))


def _is_product(node: Node) -> bool:
    return isinstance(node.op, Mul) and node.inputs[0] is not node.inputs[1]


def _is_sparse(node: Node, weights: int = 0) -> bool:
    if not isinstance(node.op, Dense) or node.size != node.shape[-1] or node.op.weight.size < weights:
        return False
    sample = node.op.weight[:: max(len(node.op.weight) // 16, 1)]
    return bool(np.count_nonzero(sample) < SPARSE_DENSITY * sample.size)


def _boundable(node: Node, has_sparse: bool) -> Node | None:
    if node.size > MOST_ELEMENTS:
        raise Unsupported(f"{node.origin} is too large to bound")
    if isinstance(node.op, Affine) and not np.isfinite(node.op.uncertainty):
        raise Unsupported(f"{node.origin} has constants whose rounding cannot be bounded")
    if has_sparse and _is_sparse(node):
        from boxrl.prove.sparse import SparseDense

        assert isinstance(node.op, Dense)
        op = SparseDense.of(node.op.weight, node.op.uncertainty)
        return Node(op, node.inputs, node.shape, node.dtype, node.origin)
    return node if isinstance(node.op, Affine | Curve) or _is_product(node) else None


def _repeats(node: Node) -> bool:
    return isinstance(node.op, Broadcast | Take) and node.size >= max(
        REPEATS * node.inputs[0].size, REPEATED_SIZE
    )


def _adds(node: Node) -> bool:
    return isinstance(node.op, Add | Sum) or (isinstance(node.op, Affine) and node.op.mixes)


def _levels(graph: Graph) -> list[list[Node]]:
    """The nodes that become neurons, by how many others lie before them."""
    uses = Counter(operand for node in graph.nodes for operand in node.inputs)
    repeated = {node.inputs[0] for node in graph.nodes if _repeats(node)}
    summed: set[Node] = set()
    depth = dict.fromkeys(graph.inputs, 0)
    mixed: set[Node] = set()
    levels: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes[1:]:
        depth[node] = max(depth[operand] for operand in node.inputs)
        if isinstance(node.op, Affine) and (node.op.mixes or not mixed.isdisjoint(node.inputs)):
            mixed.add(node)
        if isinstance(node.op, Affine) and (_adds(node) or not summed.isdisjoint(node.inputs)):
            summed.add(node)
        is_shared = node in mixed and uses[node] > 1 and node.size >= SHARED_SIZE
        if not isinstance(node.op, Affine) or is_shared or (node in repeated and node in summed):
            mixed.discard(node)
            summed.discard(node)
            depth[node] += 1
            levels[depth[node]].append(node)
    return [levels[level] for level in sorted(levels)]


def _kind(node: Node) -> Hashable:
    """Nodes of one kind share a part."""
    if isinstance(node.op, Curve):
        settings = (value for name, value in vars(node.op).items() if not name.startswith("_"))
        return (
            type(node.op),
            node.dtype,
            *(v if isinstance(v, int | float | tuple) else id(v) for v in settings),
        )
    return _is_product(node)


def _part(nodes: Sequence[Node], arithmetic: Arithmetic) -> Part:
    size, first = sum(node.size for node in nodes), nodes[0]
    if isinstance(first.op, Curve):
        return curved_part(first.op, size, first.dtype, arithmetic)
    if _is_product(first):
        return Products(2 * size, max((node.dtype for node in nodes), key=unit), arithmetic)
    return Straight(size, first.dtype, arithmetic)


def _layers(
    free: Node, terms: Node, levels: list[list[Node]], arithmetic: Arithmetic, has_sparse: bool
) -> list[Layer]:
    # Each node as an affine function of the layers' results.
    views = {free: free}
    results = {free: 0}

    def view(node: Node) -> Node:
        for n in ancestors([node], stop=views):
            if n not in views:
                views[n] = _on(n, views)
        return views[node]

    def layer(operands: Sequence[Node], parts: Sequence[Part]) -> Layer:
        flat = [node if node.shape == (node.size,) else Reshape((node.size,))(node) for node in operands]
        neurons = flat[0] if len(flat) == 1 else Concat(0)(*flat)
        sources = sorted((node for node in ancestors([neurons]) if node.op is None), key=results.__getitem__)
        walked = OperatorLink(Graph(sources, [neurons]), tuple(results[node] for node in sources), arithmetic)
        made = Layer(_fastest(walked, has_sparse), parts)
        steps = walked.graph.nodes[len(sources) :]
        made.repeats = any(map(_repeats, steps)) and not any(
            isinstance(n.op, Affine) and n.op.mixes for n in steps
        )
        if spans := [span for part, span in made.parts if isinstance(part, Rectified)]:
            made.mirrors = find_mirrors(made.link, [node.size for node in sources], spans)
        return made

    layers = []
    for nodes in levels:
        kinds = defaultdict(list)
        for node in sorted(nodes, key=_is_product):
            kinds[_kind(node)].append(node)
        ordered = [node for group in kinds.values() for node in group]
        firsts = [view(node.inputs[0]) if not isinstance(node.op, Affine) else view(node) for node in ordered]
        seconds = [view(node.inputs[1]) for node in ordered if _is_product(node)]
        layers.append(layer(firsts + seconds, [_part(group, arithmetic) for group in kinds.values()]))
        result = placeholder((layers[-1].width,), DOUBLE)
        results[result] = len(layers)
        start = 0
        for node in ordered:
            places = np.arange(start, start + node.size).reshape(node.shape)
            op = Reshape(node.shape) if len(ordered) == 1 else Take(places)
            views[node] = Node(op, (result,), node.shape, node.dtype, node.origin)
            start += node.size
    return [*layers, layer([view(terms)], [Straight(terms.size, DOUBLE, arithmetic)])]


def _on(node: Node, views: dict[Node, Node]) -> Node:
    return Node(node.op, tuple(views[n] for n in node.inputs), node.shape, node.dtype, node.origin)


def _fastest(link: OperatorLink, has_sparse: bool) -> Link:
    if has_sparse:
        from boxrl.prove.sparse import SparseDense, SparseLink

        if SparseLink.fits(link) and any(isinstance(node.op, SparseDense) for node in link.graph.nodes):
            return SparseLink(link.graph, link.sources, link.arithmetic)
    inputs = sum(node.size for node in link.graph.inputs)
    is_cheap = (
        8 * inputs * link.cost < MERGE_BUDGET and MULTIPLY_COST * inputs * link.size < 2 * link.cost + 1
    )
    return link.as_matrices() if is_cheap and not link.arithmetic.is_careful else link
