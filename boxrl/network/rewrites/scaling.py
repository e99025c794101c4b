"""Folding constant factors and shifts, which is how BatchNormalization is read, into layers."""

from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Dense, Divide, Scale, Shift
from boxrl.network.ops.convolution import Conv, ConvTranspose
from boxrl.network.ops.kinds import Affine
from boxrl.network.ops.layout import Reshape
from boxrl.network.rewrites.rewrite import UNBOUNDED, along, layer_behind, private_input, rewrite, with_bias
from boxrl.network.rewrites.views import constant_of

# A dense layer of this width or less may stand in for a BatchNormalization, with a diagonal matrix.
WIDEST_DIAGONAL = 1024


class _Step(NamedTuple):
    """`source * factor + offset`."""

    source: Node
    factor: Array
    offset: Array


def _step(node: Node) -> _Step | None:
    if not isinstance(node.op, Shift | Scale | Divide):
        return None
    constant = constant_of(node.op).astype(np.float64)
    if isinstance(node.op, Shift):
        step = _Step(node.inputs[0], np.ones(()), constant)
    else:
        factor = np.asarray(1 / constant) if isinstance(node.op, Divide) else constant
        step = _Step(node.inputs[0], factor, np.zeros(()))
    return step if np.isfinite(step.factor).all() and np.isfinite(step.offset).all() else None


@rewrite("normalisations folded into layers")
def fold_scaling(node: Node, shared: set[Node]) -> Node | None:
    if isinstance(node.op, Dense | Conv):
        return _into_next_layer(node, shared)
    if not (step := _step(node)) or not (found := layer_behind(node, shared)):
        return None
    layer, bias = found
    if isinstance(node.op, Shift):
        return None if layer is step.source else with_bias(layer, np.asarray(bias + step.offset))
    if (op := _scaled_outputs(layer, step.factor)) is None:
        return None
    return with_bias(op(layer.inputs[0], origin=layer.origin), np.asarray(bias * step.factor))


def _scaled_outputs(layer: Node, factor: Array) -> Affine | None:
    op = layer.op
    if (factors := along(factor, layer, -1 if isinstance(op, Dense) else 1)) is None:
        return None
    if isinstance(op, Dense):
        return Dense(op.weight * factors, UNBOUNDED)
    if isinstance(op, Conv):
        return op.with_weight(op.weight * factors.reshape(-1, *[1] * (op.weight.ndim - 1)), UNBOUNDED)
    assert isinstance(op, ConvTranspose)
    return op.with_weight(_by_groups(op, factors), UNBOUNDED)


def _into_next_layer(layer: Node, shared: set[Node]) -> Node | None:
    op, view = layer.op, private_input(layer, shared, Reshape)
    assert isinstance(op, Dense | Conv)
    node = (view or layer).inputs[0]
    if node in shared or not (step := _step(node)):
        return None
    behind = step.source.op
    if isinstance(node.op, Shift) and isinstance(behind, Affine) and behind.mixes:
        return None  # it is that layer's bias
    operand = layer.inputs[0]
    source = Reshape(operand.shape)(step.source) if view else step.source
    factor, offset = (np.broadcast_to(part, node.shape).reshape(operand.shape) for part in step[1:])
    if isinstance(node.op, Shift):
        if isinstance(op, Conv) and (any(op.pads) or along(offset, operand, 1) is None):
            return None  # the bias would differ from place to place
        return with_bias(op(source, origin=layer.origin), pushed_through(layer, offset))
    if (factors := along(factor, operand, -1 if isinstance(op, Dense) else 1)) is None:
        return None
    if isinstance(op, Dense):
        return Dense(op.weight * factors[:, None], UNBOUNDED)(source, origin=layer.origin)
    return op.with_weight(_by_groups(op, factors), UNBOUNDED)(source, origin=layer.origin)


@rewrite("lone normalisations made layers")
def normalisations_to_layers(node: Node, shared: set[Node]) -> Node | None:
    """For other verifiers, which know layers but not Mul. It adds work, so the engine does without."""
    if not (isinstance(node.op, Scale) and node.origin.startswith("BatchNormalization")):
        return None
    rank = len(node.shape)
    if rank < 2 or (factors := along(node.op.factor, node, 1)) is None or len(factors) > WIDEST_DIAGONAL:
        return None
    matrix, ones = np.diag(factors), (1,) * (rank - 2)
    if rank == 2:
        return Dense(matrix, UNBOUNDED)(node.inputs[0], origin=node.origin)
    op = Conv(matrix.reshape(matrix.shape + ones), ones, (0, 0) * len(ones), ones, 1, UNBOUNDED)
    return op(node.inputs[0], origin=node.origin)


def pushed_through(layer: Node, offset: Array) -> Array:
    """What the layer makes of a constant. A convolution's must vary by channel alone, and meet no pads."""
    op, operand = layer.op, layer.inputs[0]
    if isinstance(op, Dense):
        return op.linear(np.broadcast_to(offset, operand.shape)[None])[0]  # type: ignore[no-any-return]
    offsets = along(offset, operand, 1)
    assert isinstance(op, Conv) and offsets is not None
    sums = _by_groups(op, offsets).reshape(len(op.weight), -1).sum(axis=1)
    return np.asarray(sums.reshape(-1, *[1] * (op.weight.ndim - 2)))


def _by_groups(op: Conv | ConvTranspose, factors: Array) -> Array:
    """The weight, with a factor on each channel that its second axis counts within a group."""
    grouped = op.weight.reshape(op.groups, -1, op.weight.shape[1], op.weight[0, 0].size)
    return np.asarray(grouped * factors.reshape(op.groups, 1, -1, 1)).reshape(op.weight.shape)
