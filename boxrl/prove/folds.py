"""Scales next to weights, which onnxruntime may apply in another order than the saved one.

It multiplies a convolution's weights by the scales after it, and applies a scale that stands before a
matrix product after that product. Either can leave the range of the type where the saved order does not.
"""

import math
from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.network.graph import Node
from boxrl.network.ops.kinds import Affine


class Folds(NamedTuple):
    # For each scale that may be folded: how many of its rounded products with weights meet in one result.
    terms: dict[Node, int]
    # How many times larger than in the saved order a number can get. Infinite if a weight may overflow.
    stretch: float


class _Chain(NamedTuple):
    """What lies behind a node, as far back as operators have one operand."""

    weights: Node | None = None  # the last operator that mixes
    growth: float = 1.0  # the most that scales multiply by
    shrinkage: float = 1.0  # the most that scales by a single number divide by, since `weights`


def find_folds(absolutes: dict[Node, Affine]) -> Folds:
    """`absolutes` has the absolute value of each node's operator, in the order of the graph."""
    terms, stretch, chains = {}, 1.0, dict[Node, _Chain]()
    for node, absolute in absolutes.items():
        chain = chains.get(node.inputs[0], _Chain()) if len(node.inputs) == 1 else _Chain()
        if absolute.mixes and node.dtype == np.float16:
            chain = _Chain(node)  # Scales move past a product only in float32, which has room for these.
        elif absolute.mixes:
            chain, stretch = _Chain(node, chain.growth), max(stretch, chain.shrinkage)
        elif absolute is not node.op and absolute.offset is None and node.dtype.kind == "f":
            factors = _gains(node, absolute)
            least, most = float(factors.min(initial=np.inf)), float(factors.max(initial=0))
            if least == most == 1:
                chains[node] = chain
                continue
            shrinkage = chain.shrinkage / most if 0 < least == most < 1 else chain.shrinkage
            chain = _Chain(chain.weights, chain.growth * max(most, 1), shrinkage)
            if chain.weights:
                terms[node] = absolutes[chain.weights].roundings(chain.weights) + 1
                largest = float(_gains(chain.weights, absolutes[chain.weights]).max(initial=1))
                if not largest * chain.growth < float(np.finfo(node.dtype).max) / 2:
                    stretch = math.inf
        chains[node] = chain
    return Folds(terms, stretch)


def _gains(node: Node, absolute: Affine) -> Array:
    return absolute.linear(np.ones((1, *node.inputs[0].shape)))
