"""Rewrites that merge layers with each other, and with the pads and transposes before them."""

import numpy as np

from boxrl.arrays import Array, Shape
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Dense
from boxrl.network.ops.convolution import Conv
from boxrl.network.ops.layout import Reshape, Take, Transpose
from boxrl.network.ops.piecewise import Relu
from boxrl.network.ops.pooling import MaxPool
from boxrl.network.ops.windows import padded
from boxrl.network.rewrites.rewrite import UNBOUNDED, along, layer_behind, private_input, rewrite, with_bias
from boxrl.network.rewrites.scaling import pushed_through

# Up to this many weights, two layers merge even if the result is larger than both together.
SMALL_WEIGHTS = 2**16


@rewrite("matrix products made dense layers")
def products_to_layers(node: Node, shared: set[Node]) -> Node | None:
    """A product with one row, under any number of axes, takes the shape of a Gemm."""
    if not isinstance(node.op, Dense) or len(node.shape) == 2 or node.size != node.shape[-1]:
        return None
    row = Reshape((1, node.inputs[0].size))(node.inputs[0])
    return Reshape(node.shape)(node.op(row, origin=node.origin))


@rewrite("consecutive dense layers merged")
def merge_dense_layers(node: Node, shared: set[Node]) -> Node | None:
    if not isinstance(node.op, Dense) or not (found := layer_behind(node, shared)):
        return None
    first, bias = found
    if not isinstance(first.op, Dense):
        return None
    a, b = first.op.weight, node.op.weight
    if len(a) * b.shape[1] > max(a.size + b.size, SMALL_WEIGHTS):
        return None
    merged = Dense(node.op.linear(a.astype(np.float64)), UNBOUNDED)
    return with_bias(merged(first.inputs[0], origin=node.origin), pushed_through(node, bias))


@rewrite("consecutive convolutions merged")
def merge_convolutions(node: Node, shared: set[Node]) -> Node | None:
    """One of the two must look at a single place at a time."""
    if not isinstance(node.op, Conv) or not (found := layer_behind(node, shared)):
        return None
    (first, bias), b = found, node.op
    a = first.op
    if not isinstance(a, Conv) or a.groups > 1 or b.groups > 1 or along(bias, first, 1) is None:
        return None
    if _is_pointwise(a) and not (any(b.pads) and bias.any()):
        kept, formula, operands = b, "om...,mi->oi...", (b.weight, a.weight.reshape(a.weight.shape[:2]))
    elif _is_pointwise(b):
        kept, formula, operands = a, "om,mi...->oi...", (b.weight.reshape(b.weight.shape[:2]), a.weight)
    else:
        return None
    size = len(b.weight) * a.weight.shape[1] * kept.weight[0, 0].size
    if size > max(a.weight.size + b.weight.size, SMALL_WEIGHTS):
        return None
    merged = kept.with_weight(np.einsum(formula, *operands, dtype=np.float64), UNBOUNDED)
    return with_bias(merged(first.inputs[0], origin=node.origin), pushed_through(node, bias))


def _is_pointwise(op: Conv) -> bool:
    return max(op.windows.kernel + op.strides) == 1 and not any(op.pads)


@rewrite("pads bundled")
def bundle_pads(node: Node, shared: set[Node]) -> Node | None:
    op = node.op
    if not isinstance(op, Conv | MaxPool) or not isinstance((pad := node.inputs[0]).op, Take):
        return None
    source = pad.inputs[0]
    if (added := _spatial_pads(pad.op.indices, source.shape)) is None:
        return None
    windows = op.windows._replace(pads=tuple(np.add(op.windows.pads, added).tolist()))
    if isinstance(op, Conv):
        return Conv(op.weight, *windows[1:], op.groups, op.uncertainty)(source, origin=node.origin)
    # A pool ignores its own padding. That equals zeros only where each window has a cell of 0 or more.
    has_cells = max(windows.dilations) == 1 and np.less(windows.pads, windows.kernel * 2).all()
    return MaxPool(*windows)(source, origin=node.origin) if has_cells and _is_never_negative(source) else None


def _spatial_pads(indices: Array, source: Shape) -> Shape | None:
    """The pads with which these indices surround each image by zeros, if that is what they do."""
    if indices.ndim != len(source) or indices.shape[:2] != source[:2] or indices.min() >= 0:
        return None
    starts = np.array(np.unravel_index((indices >= 0).argmax(), indices.shape)[2:])
    pads = (*starts.tolist(), *(indices.shape[2:] - starts - source[2:]).tolist())
    if min(pads) < 0:
        return None
    numbered = np.arange(np.prod(source)).reshape(source)
    return pads if np.array_equal(padded(numbered, pads, -1), indices) else None


def _is_never_negative(node: Node) -> bool:
    while isinstance(node.op, Reshape | Transpose | MaxPool):
        node = node.inputs[0]
    return isinstance(node.op, Relu)


@rewrite("transposes bundled")
def bundle_transposes(node: Node, shared: set[Node]) -> Node | None:
    if not isinstance(node.op, Dense) or not (flat := private_input(node, shared, Reshape)):
        return None
    if flat.size != flat.shape[-1] or not (turned := private_input(flat, shared, Transpose)):
        return None
    assert isinstance(turned.op, Transpose)
    source = turned.inputs[0]
    places = np.arange(source.size).reshape(source.shape).transpose(turned.op.axes).ravel()
    op = Dense(node.op.weight[np.argsort(places)], node.op.uncertainty)
    return op(Reshape(flat.shape)(source), origin=node.origin)
