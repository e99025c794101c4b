"""Rewrites of reshapes and transposes, and of what does nothing."""

import numpy as np

from boxrl.arrays import Array
from boxrl.network.graph import Node
from boxrl.network.ops.affine import Divide, Scale, Shift
from boxrl.network.ops.kinds import Curve
from boxrl.network.ops.layout import Concat, Reshape, Transpose
from boxrl.network.rewrites.rewrite import compact, private_input, rewrite

VIEWS = (Reshape, Transpose)


@rewrite("identities removed")
def remove_identities(node: Node, shared: set[Node]) -> Node | None:
    op, source = node.op, node.inputs[0]
    does_nothing = (
        (isinstance(op, Reshape | Concat) and len(node.inputs) == 1 and node.shape == source.shape)
        or (isinstance(op, Shift) and not op.offset.any())
        or (isinstance(op, Scale | Divide) and (constant_of(op) == 1).all())
    )
    return source if does_nothing else None


@rewrite("chains of reshapes merged")
def merge_views(node: Node, shared: set[Node]) -> Node | None:
    op, source = node.op, node.inputs[0]
    if isinstance(op, Reshape) and private_input(node, shared, Reshape):
        return op(source.inputs[0], origin=node.origin)
    if not isinstance(op, Transpose):
        return None
    moved = [axis for axis in op.axes if source.shape[axis] != 1]
    if moved == sorted(moved):
        return Reshape(node.shape)(source, origin=node.origin)
    if isinstance(source.op, Transpose) and source not in shared:
        return Transpose([source.op.axes[axis] for axis in op.axes])(source.inputs[0], origin=node.origin)
    return None


@rewrite("activations moved back")
def move_activations_back(node: Node, shared: set[Node]) -> Node | None:
    """Constant shifts and factors move too, and so reach the layer that they can be folded into."""
    op = node.op
    if not isinstance(op, Curve | Shift | Scale | Divide) or not (view := private_input(node, shared, VIEWS)):
        return None
    assert isinstance(view.op, VIEWS)
    if isinstance(op, Shift | Scale | Divide):
        constant = constant_of(op)
        if constant.size > 1:
            (undo,) = view.op.adjoints(view)
            constant = compact(undo.linear(np.broadcast_to(constant, node.shape)[None])[0, ...])
        op = type(op)(constant.reshape(()) if constant.size == 1 else constant, op.uncertainty)
    return view.op(op(view.inputs[0], origin=node.origin), origin=view.origin)


def constant_of(op: Shift | Scale | Divide) -> Array:
    return op.offset if isinstance(op, Shift) else op.factor if isinstance(op, Scale) else op.divisor
