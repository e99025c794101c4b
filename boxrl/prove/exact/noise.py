"""How far the running model can be from a chain of affine operators: `ModelRounding`, or not at all."""

import numpy as np

from boxrl.arrays import Array
from boxrl.network.graph import Graph, Node, placeholder
from boxrl.network.ops.affine import Convert
from boxrl.network.ops.kinds import Affine
from boxrl.network.ops.layout import Layout, Reshape
from boxrl.prove.exact.system import Ranges
from boxrl.prove.rounding import DOUBLE, Arithmetic, ModelRounding

# Covers the float64 arithmetic of the allowance itself, whose terms are all positive.
SLACK = 1 + 2.0**-20


class ChainNoise:
    def __init__(self, chain: Graph, sources: list[Array], covers_model: bool, is_output: bool) -> None:
        flat = {node: placeholder((node.size,), node.dtype) for node in chain.inputs}
        copies = chain.rewritten(inputs={node: Reshape(node.shape)(flat[node]) for node in flat})
        self._chain = chain = Graph(list(flat.values()), [copies[chain.outputs[0]]])
        self._sources = sources
        self._arithmetic = Arithmetic.of(DOUBLE, covers_model, 1, 1)
        self._absolutes = {node: node.op.absolute() for node in chain.nodes if isinstance(node.op, Affine)}
        self._only_moves = all(
            isinstance(op, Layout) and not op.roundings(n) for n, op in self._absolutes.items()
        )
        self._rounding = ModelRounding(chain, self._absolutes, self._arithmetic)
        self._is_output = is_output
        self._is_certain = not covers_model and not any(op.uncertainty for op in self._absolutes.values())

    def __call__(self, ranges: Ranges, is_tainted: bool) -> Array | float:
        if is_tainted:
            # An infinity or a NaN may turn into any number later on. As an output, it is no counterexample.
            return 0.0 if self._is_output and self._only_moves else np.inf
        if self._is_certain or self._only_moves:
            return 0.0
        arithmetic = self._arithmetic
        magnitudes = [ranges.magnitudes[None, columns] for columns in self._sources]
        copies = self._copies(magnitudes)
        if all(is_copy.all() for is_copy in copies.values()):
            return 0.0
        _, error, peak = self._rounding.bound(magnitudes, np.ones(1), np.array(np.inf))
        noise = error * SLACK + arithmetic.dust(peak)
        if not peak[0] < min(arithmetic.ceiling(node.dtype) for node in self._chain.nodes):
            return np.inf
        flat: Array = np.where(copies[self._chain.outputs[0]], 0.0, noise).ravel()
        return flat

    def _copies(self, magnitudes: list[Array]) -> dict[Node, Array]:
        """Which elements are zero or a source up to its sign."""
        inputs = self._chain.inputs
        is_live = {node: size > 0 for node, size in zip(inputs, magnitudes, strict=True)}
        is_copy = {node: np.ones((1, *node.shape), bool) for node in inputs}
        for node, op in self._absolutes.items():
            weights = _weights(node, op)
            live, copied = (
                np.concatenate([known[n].ravel() for n in node.inputs]) for known in (is_live, is_copy)
            )
            has_offset = np.broadcast_to(op.offset is not None and op.offset != 0, (1, *node.shape)).ravel()
            terms = np.count_nonzero(weights[live], axis=0) + has_offset
            is_plain = ((weights == 0) | ((weights == 1) & copied[:, None]))[live].all(axis=0)
            is_exact = (terms <= 1) & is_plain & ~has_offset
            if op.uncertainty or (isinstance(op, Convert) and op.roundings(node)):
                is_exact &= terms == 0
            is_live[node], is_copy[node] = (mask.reshape(1, *node.shape) for mask in (terms > 0, is_exact))
        return is_copy


def _weights(node: Node, op: Affine) -> Array:
    """One operator's matrix, from all its operands' elements to its own."""
    sizes = [operand.size for operand in node.inputs]
    parts = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
    basis = (part.reshape(-1, *operand.shape) for part, operand in zip(parts, node.inputs, strict=True))
    return op.linear(*basis).reshape(sum(sizes), node.size)
