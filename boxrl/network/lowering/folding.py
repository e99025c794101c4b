"""Primitives applied to constants, with a bound on the error of any evaluation in the model's type."""

import math
from collections.abc import Sequence

import numpy as np

from boxrl.arrays import Array, DType
from boxrl.network.graph import Graph, Node, Operator, placeholder
from boxrl.network.ops.kinds import Affine, Composite, Curve

type Estimate = tuple[Array, Array]  # values with a batch axis, and their absolute errors

_SLACK = 1 + 2.0**-20  # covers the rounding of the bounds themselves


def relative_error(value: Array, error: Array | float, dtype: DType) -> float:
    """The largest ratio of `error` to `value`. Infinite where a sign is in doubt, or on overflow."""
    size = np.abs(value.astype(np.float64))
    ratios = np.where((2 * error < size) & (size + error <= np.finfo(dtype).max), error / size, math.inf)
    return float(np.where(error == 0, 0, ratios).max(initial=0)) * _SLACK


def rounding_error(size: Array, dtype: DType, roundings: int = 1) -> Array:
    """Covers that many roundings in `dtype`, and as many of ours in float64, on terms of total `size`."""
    limits = np.finfo(dtype)
    growth = math.expm1(min(roundings * float(limits.eps), 700)) * _SLACK
    return np.asarray(growth * size + np.where(size == 0, 0, roundings * float(limits.smallest_subnormal)))


def fold(op: Operator, operands: Sequence[tuple[Array, float]], dtype: DType) -> tuple[Array, Array]:
    """The result and its absolute error, from operands with their relative errors."""
    inputs = [placeholder(value.shape, dtype) for value, _ in operands]
    values = [value.astype(np.float64)[None] for value, _ in operands]
    errors = [_times(np.abs(value), relative) for value, (_, relative) in zip(values, operands, strict=True)]
    value, error = _estimate(op(*inputs), list(zip(values, errors, strict=True)))
    return value[0, ...], error[0, ...]


def _estimate(node: Node, operands: Sequence[Estimate]) -> Estimate:
    op, values = node.op, [value for value, _ in operands]
    assert op is not None
    value = op.forward(*values)
    if isinstance(op, Affine):
        absolute = op.absolute()
        size = absolute.forward(*(np.abs(v) + e for v, e in operands))
        error = absolute.linear(*(e for _, e in operands)) + _times(size, op.uncertainty)
        return value, error + rounding_error(size + error, node.dtype, op.roundings(node))
    if isinstance(op, Curve):
        [(z, spread)] = operands
        lower = np.where(spread == 0, z, np.nextafter(z - spread, -math.inf))
        upper = np.where(spread == 0, z, np.nextafter(z + spread, math.inf))
        low, high = op.image(lower, upper)
        return value, np.maximum(high - value, value - low) + op.error(lower, upper, node.dtype)
    assert isinstance(op, Composite)
    expansion = op.expand(node)
    known = dict(zip(node.inputs, operands, strict=True))
    for part in Graph(node.inputs, [expansion]).nodes[len(known) :]:
        known[part] = _estimate(part, [known[n] for n in part.inputs])
    expanded, error = known[expansion]
    return value, error + np.abs(expanded - value)


def _times(size: Array, relative: float) -> Array:
    return np.asarray(size * relative) if relative else np.zeros_like(size)
