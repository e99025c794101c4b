"""What Python's and NumPy's functions mean on symbolic values."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from boxrl.arrays import Array
from boxrl.spec.algebra import HOLDS, MAX_DEGREE, OPPOSITE
from boxrl.spec.dnnp.conditions import (
    Argmax,
    Compared,
    Condition,
    Either,
    Greatest,
    Junction,
    Negated,
    as_condition,
)
from boxrl.spec.dnnp.expression import leaves
from boxrl.spec.dnnp.symbolic import (
    Symbolic,
    aligned,
    constants,
    indexed_size,
    require_size,
    unknowns,
)
from boxrl.spec.numbers import Refusal

_HOLDS = {**HOLDS, ">": operator.gt, ">=": operator.ge}
_METHODS = "argmax argmin clip dot max mean min ravel squeeze sum swapaxes"

Axes = int | tuple[int, ...] | None


def is_symbolic(value: Any) -> bool:
    return any(isinstance(leaf, Symbolic | Condition) for leaf in leaves(value))


def lift(value: Any) -> Symbolic:
    if isinstance(value, Symbolic):
        return value
    if isinstance(value, Condition):
        raise Refusal("a condition is used as a number; note that & and | bind tighter than <")
    return _joined(np.stack, value) if is_symbolic(value) else constants(value)


def conjunction(*parts: Any) -> Condition:
    return Junction(True, list(map(as_condition, parts)))


def disjunction(*parts: Any) -> Condition:
    return Junction(False, list(map(as_condition, parts)))


def negation(part: Any) -> Condition:
    return Negated(as_condition(part))


def choice(condition: Any, first: Any, second: Any) -> Any:
    guard = as_condition(condition)
    if any(isinstance(option, Condition | bool | np.bool_) for option in (first, second)):
        return disjunction(conjunction(guard, first), conjunction(Negated(guard), second))
    options = aligned(lift(first), lift(second))
    return unknowns(options[0].shape, source=Either(guard, list(map(_column, options))))


def _compare(symbol: str, left: Any, right: Any) -> Condition:
    if symbol in ("==", "!=") and (isinstance(left, Argmax) or isinstance(right, Argmax)):
        place, other = (left, right) if isinstance(left, Argmax) else (right, left)
        if isinstance(other, Argmax) or not is_symbolic(other):
            return place.equals(other) if symbol == "==" else Negated(place.equals(other))
    limits = np.asarray(
        0 if is_symbolic(left) == is_symbolic(right) else right if is_symbolic(left) else left
    )
    if limits.dtype.kind != "f" or not np.isinf(limits).any():
        return Compared(lift(left) - lift(right), symbol)
    # Every value compares with infinity as 0 does.
    finite = np.where(np.isinf(limits), 0, limits)
    if is_symbolic(left):
        difference, met = lift(left) - lift(finite), _HOLDS[symbol](0, limits[np.isinf(limits)])
    else:
        difference, met = lift(finite) - lift(right), _HOLDS[symbol](limits[np.isinf(limits)], 0)
    kept = np.flatnonzero(np.broadcast_to(~np.isinf(limits), difference.shape))
    return _connected(conjunction, met, Compared(difference.picked(kept), symbol))


def _connected(connective: Callable[..., Condition], *values: Any) -> Condition:
    """`&`, `|` or `~`, which have DNNV's meaning."""
    parts = list(map(as_condition, values))
    result = connective(*parts)
    result.is_array = any(part.is_array for part in parts)
    result.differs_from_numpy = any(part.differs_from_numpy for part in parts) or (
        result.is_array and connective is not conjunction
    )
    return result


def _as_in_numpy(condition: Condition) -> Condition:
    if condition.differs_from_numpy:
        raise Refusal(
            "'or' and 'not' take a comparison of arrays as a whole, and not element by element as NumPy "
            "does; use Or and Not for the whole, or a comprehension over the elements"
        )
    return condition


def _logical(connective: Callable[..., Condition], *values: Any) -> Condition:
    return _as_in_numpy(_connected(connective, *values))


def _all(value: Any) -> Condition:
    return conjunction(_logical(conjunction, *(value if isinstance(value, list | tuple) else [value])))


def _any(connective: Callable[..., Condition], value: Any) -> Condition:
    if isinstance(value, Compared):
        return Negated(Compared(value.difference, OPPOSITE[value.symbol]))
    if not isinstance(value, list | tuple):
        raise Refusal("any takes one comparison, or a list of conditions")
    return connective(*value)


def _arithmetic(function: Callable[..., Symbolic], *operands: Any) -> Symbolic:
    return function(*map(lift, operands))


def _power(base: Any, exponent: Any) -> Symbolic:
    if is_symbolic(exponent) or np.ndim(exponent) or exponent not in range(1, MAX_DEGREE + 1):
        raise Refusal(f"the power of a variable must be a whole number from 1 to {MAX_DEGREE}")
    return reduce(operator.mul, [lift(base)] * int(exponent))


def _matmul(left: Any, right: Any) -> Symbolic:
    a, b = lift(left), lift(right)
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-min(len(b.shape), 2)]:
        raise Refusal(f"the shapes {list(a.shape)} and {list(b.shape)} do not fit a matrix product")
    if len(b.shape) == 1:
        return _sum(a * b, -1)
    if len(a.shape) == 1:
        return _sum(_index(a, (..., None)) * b, -2)
    return _sum(_index(a, (..., None)) * _index(b, (..., None, slice(None), slice(None))), -2)


def _dot(left: Any, right: Any) -> Symbolic:
    if len(lift(right).shape) > 2:
        raise Refusal("np.dot of a variable takes a vector or a matrix on the right; use @")
    return _matmul(left, right)


def _index(value: Any, index: Any) -> Any:
    if is_symbolic(index):
        raise Refusal("an index may not depend on a quantified input")
    if isinstance(value, list | tuple):
        return value[index]
    array = lift(value)
    require_size(indexed_size(array.shape, index))
    picked = array.picked(array.numbers()[index])
    return Argmax(array.scores, picked.shape) if isinstance(array, Argmax) and picked.size == 1 else picked


def _rearranged(function: Callable[..., Array], value: Any, *arguments: Any, **keywords: Any) -> Symbolic:
    array = lift(value)
    return array.picked(function(array.numbers(), *arguments, **keywords))


def _joined(function: Callable[..., Array], values: Iterable[Any], axis: int = 0) -> Symbolic:
    """A sum of the arrays, each with zeros in the others' places."""
    arrays, axes = list(map(lift, values)), (axis,) if axis != 0 else ()
    require_size(len(arrays) * sum(array.size for array in arrays))
    owners = function([np.full(array.shape, i) for i, array in enumerate(arrays)], *axes)
    numbers = function([array.numbers() for array in arrays], *axes)
    return _total(
        a.picked(numbers * (owners == i)) * lift(owners == i) for i, a in enumerate(arrays) if a.size
    )


def _total(values: Iterable[Any]) -> Symbolic:
    return reduce(operator.add, map(lift, values))


def _groups(array: Symbolic, axis: Axes, keepdims: bool) -> Array:
    """The elements' numbers, with those that a reduction gathers along the last axis."""
    rank = len(array.shape)
    axes = np.lib.array_utils.normalize_axis_tuple(tuple(range(rank)) if axis is None else axis, rank)
    shape = [1 if i in axes else length for i, length in enumerate(array.shape) if keepdims or i not in axes]
    last = np.moveaxis(array.numbers(), axes, range(rank - len(axes), rank))
    return last.reshape(*shape, math.prod(array.shape[i] for i in axes))


def _sum(value: Any, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    array = lift(value)
    return array.summed(_groups(array, axis, keepdims))


def _mean(value: Any, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    array = lift(value)
    groups = _groups(array, axis, keepdims)
    return array.summed(groups) / lift(groups.shape[-1])


def _max(value: Any, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    array = lift(value)
    groups = _groups(array, axis, keepdims)
    if not array.size:
        raise Refusal("an empty array has no greatest or least element")
    return unknowns(groups.shape[:-1], source=Greatest([array.picked(groups.reshape(-1, groups.shape[-1]))]))


def _min(value: Any, axis: Axes = None, *, keepdims: bool = False) -> Symbolic:
    return -_max(-lift(value), axis, keepdims=keepdims)


def _maximum(*values: Any) -> Symbolic:
    options = aligned(*map(lift, values))
    return unknowns(options[0].shape, source=Greatest(list(map(_column, options))))


def _minimum(*values: Any) -> Symbolic:
    return -_maximum(*(-lift(value) for value in values))


def _clip(value: Any, low: Any, high: Any) -> Symbolic:
    above = lift(value) if low is None else _maximum(value, low)
    return above if high is None else _minimum(above, high)


def _builtin(
    of_array: Callable[..., Symbolic], of_several: Callable[..., Symbolic], *values: Any
) -> Symbolic:
    """As in DNNV, `sum`, `max` and `min` of one array take all of its elements."""
    if len(values) == 1 and isinstance(values[0], list | tuple):
        return of_several(*values[0])
    return of_array(*values) if len(values) == 1 else of_several(*values)


def _argmax(value: Any, axis: int | None = None) -> Argmax:
    array = lift(value)
    *shape, count = _groups(array, axis, False).shape
    if not count or count != array.size:
        raise Refusal("argmax and argmin must give one place; index the array first")
    return Argmax(array, tuple(shape))


def _column(array: Symbolic) -> Symbolic:
    return Symbolic((array.size, 1), array.terms, array.constant)


def _attribute(value: Any, name: str) -> Any:
    if isinstance(value, Condition) and name in ("all", "any"):
        return partial(RULES[getattr(np, name)], value)
    array = lift(value)
    if name in _METHODS.split():
        return partial(RULES[getattr(np, name)], array)
    if name in ("reshape", "transpose", "flatten"):
        return partial(_rearranged, getattr(np.ndarray, name), array)
    if name == "T":
        return _rearranged(np.transpose, array)
    facts = {"shape": array.shape, "size": array.size, "ndim": len(array.shape)}
    if name not in facts:
        raise Refusal(f"a value that depends on a quantified input has no attribute {name!r}")
    return facts[name]


def _rules(*rows: tuple[Sequence[Any], Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    return {function: rule for functions, rule in rows for function in functions}


_LAYOUTS = (np.reshape, np.ravel, np.transpose, np.squeeze, np.expand_dims, np.moveaxis, np.swapaxes, np.flip)

RULES = _rules(
    ((operator.add, np.add), partial(_arithmetic, operator.add)),
    ((operator.sub, np.subtract), partial(_arithmetic, operator.sub)),
    ((operator.mul, np.multiply), partial(_arithmetic, operator.mul)),
    ((operator.truediv, np.divide), partial(_arithmetic, operator.truediv)),
    ((operator.neg, np.negative), partial(_arithmetic, operator.neg)),
    ((operator.pos, np.array, np.asarray), lift),
    ((operator.pow, np.power), _power),
    ((np.square,), lambda value: _power(value, 2)),
    ((operator.matmul, np.matmul), _matmul),
    ((np.dot,), _dot),
    ((operator.lt, np.less), partial(_compare, "<")),
    ((operator.le, np.less_equal), partial(_compare, "<=")),
    ((operator.gt, np.greater), partial(_compare, ">")),
    ((operator.ge, np.greater_equal), partial(_compare, ">=")),
    ((operator.eq, np.equal), partial(_compare, "==")),
    ((operator.ne, np.not_equal), partial(_compare, "!=")),
    ((operator.and_, np.bitwise_and, np.logical_and), partial(_connected, conjunction)),
    ((operator.or_, np.bitwise_or), partial(_connected, disjunction)),
    ((np.invert,), partial(_connected, negation)),
    ((np.logical_or,), partial(_logical, disjunction)),
    ((np.logical_not,), partial(_logical, negation)),
    ((all, np.all), _all),
    ((any,), partial(_any, disjunction)),
    ((np.any,), partial(_any, partial(_logical, disjunction))),
    ((abs, np.abs, np.fabs), lambda value: _maximum(value, -lift(value))),
    ((np.maximum,), _maximum),
    ((np.minimum,), _minimum),
    ((np.clip,), _clip),
    ((np.max, np.amax), _max),
    ((np.min, np.amin), _min),
    ((np.sum,), _sum),
    ((np.mean,), _mean),
    ((max,), partial(_builtin, _max, _maximum)),
    ((min,), partial(_builtin, _min, _minimum)),
    ((sum,), lambda values, start=0: _builtin(_sum, lambda *parts: _total(parts), values) + lift(start)),
    ((np.argmax,), _argmax),
    ((np.argmin,), lambda value, axis=None: _argmax(-lift(value), axis)),
    ((operator.getitem,), _index),
    ((getattr,), _attribute),
    ((np.shape,), lambda value: lift(value).shape),
    ((len,), lambda value: len(value if isinstance(value, tuple) else lift(value).numbers())),
    *(((f,), partial(_rearranged, f)) for f in _LAYOUTS),
    *(((f,), partial(_joined, f)) for f in (np.concatenate, np.stack, np.hstack, np.vstack)),
)
