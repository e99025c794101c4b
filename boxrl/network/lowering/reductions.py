"""Operators that combine the numbers along some axes. The helpers keep those axes, with length 1."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from boxrl.errors import Unsupported
from boxrl.network.lowering.algebra import (
    add,
    cast,
    divide,
    greater,
    invert,
    multiply,
    negate,
    real,
    select,
    subtract,
    unwrapped,
)
from boxrl.network.lowering.call import Call, Rule, Rules
from boxrl.network.lowering.layout import along
from boxrl.network.lowering.matrices import matmul
from boxrl.network.lowering.tensor import INT64, Tensor, apply, checked, rearrange, reshape, stored, transpose
from boxrl.network.ops.layout import Sum
from boxrl.network.ops.piecewise import Abs
from boxrl.network.ops.pooling import ReduceMax
from boxrl.network.ops.smooth import Exp, Log, Sqrt

MAX_PRODUCT_TERMS = 256

type Reducer = Callable[[Tensor, Sequence[int]], Tensor]


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.fixed and not x.is_float:
        return stored(x.array.sum(tuple(axes), keepdims=True), x.dtype)
    if not x.is_float:
        # Small enough terms keep every partial sum exact.
        x = unwrapped(x, terms=_count(x, axes))
    return unwrapped(apply(Sum(axes), x))


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return divide(total(x, axes), stored(float(_count(x, axes)), x.dtype))


def largest(x: Tensor, axes: Sequence[int]) -> Tensor:
    if not x.size:
        raise Unsupported("its input is empty")
    return x._replace(data=x.array.max(tuple(axes), keepdims=True)) if x.fixed else apply(ReduceMax(axes), x)


def smallest(x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.fixed:
        return x._replace(data=x.array.min(tuple(axes), keepdims=True))
    return negate(largest(negate(real(x)), axes))._replace(dtype=x.dtype)


def norm_1(x: Tensor, axes: Sequence[int]) -> Tensor:
    return total(apply(Abs(), x), axes)


def norm_2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return apply(Sqrt(), _sum_of_squares(_floats(x), axes))


def arg_max(x: Tensor, axis: int, last: bool = False) -> Tensor:
    """Each entry meets each other one: with rounding allowed for, none provably equals the maximum."""
    count = x.shape[axis]
    if (x.fixed and not x.uncertainty) or count == 1:
        values = x.array if x.fixed else np.zeros(x.shape)
        found = (np.flip(values, axis) if last else values).argmax(axis, keepdims=True)
        return stored(count - 1 - found if last else found, INT64)
    checked([x.size, count])
    first, second = np.triu_indices(count, 1)
    earlier, later = (rearrange(x, along(axis, side)) for side in (first, second))
    later_wins = invert(greater(earlier, later)) if last else greater(later, earlier)
    matches = np.zeros((count, count), int)
    matches[first, second] = matches[second, first] = np.arange(len(first))
    others = ~np.eye(count, dtype=bool)
    results = rearrange(later_wins, along(axis, matches[others].reshape(count, -1)))
    trailing = (1,) * (x.rank - 1 - axis)
    is_later = np.tri(count, dtype=bool)[others].reshape(count, count - 1, *trailing)
    unbeaten = smallest(select(stored(is_later), results, invert(results)), [axis + 1])
    places = stored(np.arange(count).reshape(count, *trailing), INT64)
    return total(multiply(cast(reshape(unbeaten, x.shape), INT64), places), [axis])


def _count(x: Tensor, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return total(multiply(x, x), axes)


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = largest(_floats(x), axes)
    return add(apply(Log(), total(apply(Exp(), subtract(x, peak)), axes)), peak)


def _product(x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.fixed and not x.is_float:
        return stored(x.array.prod(tuple(axes), keepdims=True), x.dtype)
    if not 0 < _count(x, axes) <= MAX_PRODUCT_TERMS:
        raise Unsupported(f"a product may have 1 to {MAX_PRODUCT_TERMS} terms")
    for axis in axes:
        x = reduce(multiply, [rearrange(x, along(axis, slice(i, i + 1))) for i in range(x.shape[axis])])
    return x


def _floats(x: Tensor) -> Tensor:
    if not x.is_float:
        raise Unsupported("it is supported only on floats")
    return x


def _dropping(call: Call, result: Tensor, axes: Sequence[int]) -> Tensor:
    kept = [size for axis, size in enumerate(result.shape) if axis not in axes]
    return result if call.get("keepdims", 1) else reshape(result, kept)


def _reduction(reducer: Reducer) -> Rule:
    def rule(call: Call) -> Tensor:
        x = call[0]
        default = () if call.get("noop_with_empty_axes", 0) else range(x.rank)
        axes = sorted({axis % x.rank for axis in call.integers(1, "axes", ()) or default})
        return _dropping(call, reducer(x, axes), axes)

    return rule


def _global_pool(reducer: Reducer) -> Rule:
    return lambda call: reducer(call[0], range(2, call[0].rank))


def _arg(call: Call, x: Tensor) -> Tensor:
    axis = call.axis(0)
    return _dropping(call, arg_max(x, axis, call.get("select_last_index", 0)), [axis])


def _running_sum(call: Call) -> Tensor:
    x, axis = call[0], call[1].exact.item() % call[0].rank
    count, exclusive, reverse = x.shape[axis], call.get("exclusive", 0), call.get("reverse", 0)
    checked([count, count])
    terms = np.tri(count, k=-1 if exclusive else 0, dtype=x.dtype)
    order = [*range(x.rank)]
    order[axis], order[-1] = order[-1], order[axis]
    rows, weight = transpose(x, order), terms if reverse else terms.T
    sums = stored(rows.array @ weight) if x.fixed and not x.is_float else matmul(rows, stored(weight))
    return transpose(sums, order)


RULES: Rules = {
    "ArgMax": lambda call: _arg(call, call[0]),
    "ArgMin": lambda call: _arg(call, negate(real(call[0]))),
    "CumSum": _running_sum,
    "GlobalAveragePool": _global_pool(mean),
    "GlobalMaxPool": _global_pool(largest),
    "ReduceL1": _reduction(norm_1),
    "ReduceL2": _reduction(norm_2),
    "ReduceLogSum": _reduction(lambda x, axes: apply(Log(), total(_floats(x), axes))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _reduction(largest),
    "ReduceMean": _reduction(mean),
    "ReduceMin": _reduction(smallest),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(total),
    "ReduceSumSquare": _reduction(_sum_of_squares),
}
