"""Elementwise arithmetic on tensors, with broadcasting: one primitive for each rounding of the model."""

import numpy as np

from boxrl.arrays import DType
from boxrl.errors import Unsupported
from boxrl.network.lowering.folding import rounding_error
from boxrl.network.lowering.integers import Within, integer_range
from boxrl.network.lowering.tensor import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Tensor,
    aligned,
    apply,
    broadcast,
    checked,
    computed,
    concatenate,
    converted,
    fits,
    rearrange,
    reshape,
    stored,
)
from boxrl.network.ops.affine import Add, Divide, Scale, Shift
from boxrl.network.ops.piecewise import Abs, Clip
from boxrl.network.ops.products import Maximum, Mul, Select
from boxrl.network.ops.smooth import Reciprocal, Square
from boxrl.network.ops.steps import Positive, Trunc


def add(a: Tensor, b: Tensor) -> Tensor:
    if a.fixed and b.fixed:
        return _fold(np.add, a, b)
    if not a.fixed and not b.fixed:
        return unwrapped(apply(Add(), *aligned(a, b)))
    x, constant = (b, a) if a.fixed else (a, b)
    return unwrapped(_with_constant(Shift, x, constant))


def multiply(a: Tensor, b: Tensor) -> Tensor:
    if a.fixed and b.fixed:
        return _fold(np.multiply, a, b)
    if a.data is b.data and a.is_float:
        return apply(Square(), a)
    if not a.fixed and not b.fixed:
        return unwrapped(apply(Mul(), *aligned(a, b)))
    x, constant = (b, a) if a.fixed else (a, b)
    return unwrapped(_with_constant(Scale, x, constant))


def negate(a: Tensor) -> Tensor:
    return a._replace(data=np.asarray(-a.array)) if a.fixed else unwrapped(apply(Scale(-1.0), a))


def subtract(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "u":  # only the difference need be in range
        return cast(subtract(cast(a, np.dtype(np.int64)), cast(b, np.dtype(np.int64))), a.dtype)
    return add(a, negate(b))


def divide(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_float:
        if not (a.fixed and b.fixed) or not b.array.all():
            raise Unsupported("integers can be divided only where both are constant")
        return stored((a.array - np.fmod(a.array, b.array)) // b.array)
    if not b.fixed:
        inverse = apply(Reciprocal(), b)
        return inverse if scalar(a) == 1 and a.rank <= b.rank and a.size == 1 else multiply(a, inverse)
    return _fold(np.divide, a, b) if a.fixed else _with_constant(Divide, a, b)


def maximum(a: Tensor, b: Tensor) -> Tensor:
    if a.fixed and b.fixed:
        return _picked(np.maximum, a, b)
    x, other = (b, a) if a.fixed else (a, b)
    if (limit := scalar(other)) is not None:
        return apply(Clip(limit, np.inf), aligned(x, other)[0])
    return apply(Maximum(), *aligned(a, b))


def minimum(a: Tensor, b: Tensor) -> Tensor:
    if a.fixed and b.fixed:
        return _picked(np.minimum, a, b)
    x, other = (b, a) if a.fixed else (a, b)
    if (limit := scalar(other)) is not None:
        return apply(Clip(-np.inf, limit), aligned(x, other)[0])
    return negate(maximum(negate(real(a)), negate(real(b))))._replace(dtype=a.dtype)


def greater(a: Tensor, b: Tensor) -> Tensor:
    if a.fixed and b.fixed and not (a.uncertainty or b.uncertainty):
        checked(np.broadcast_shapes(a.shape, b.shape))
        return stored(a.array > b.array)
    # Rounding never changes the sign of a difference.
    return _truth(apply(Positive(), subtract(real(a), real(b))))


def differ(a: Tensor, b: Tensor) -> Tensor:
    if a.fixed and b.fixed and not (a.uncertainty or b.uncertainty):
        checked(np.broadcast_shapes(a.shape, b.shape))
        return stored(a.array != b.array)
    distance = apply(Abs(), subtract(real(a), real(b)))
    # Integers differ by 1 or more, so a step at one half leaves room for the provers' allowances.
    return _truth(apply(Positive(), distance if a.is_float else add(distance, stored(-0.5, distance.dtype))))


def invert(condition: Tensor) -> Tensor:
    if condition.fixed:
        return stored(~condition.array)
    return apply(Shift(1.0), apply(Scale(-1.0), condition))


def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    condition, a, b = aligned(condition, a, b)
    if condition.fixed and a.fixed and b.fixed:
        return Tensor(np.where(condition.array, a.array, b.array), a.dtype, max(a.uncertainty, b.uncertainty))
    if condition.fixed and (condition.array.all() or not condition.array.any()):
        return a if condition.array.all() else b
    if condition.fixed:
        both = concatenate([reshape(a, (1, *a.shape)), reshape(b, (1, *b.shape))], 0)
        return rearrange(both, lambda pair: np.where(condition.array, pair[0], pair[1]))
    flags = converted(condition.node, a.dtype) if a.is_float else condition.node
    return apply(Select(), Tensor(flags, BOOL), a, b)._replace(dtype=a.dtype)


def cast(tensor: Tensor, dtype: DType) -> Tensor:
    if dtype == tensor.dtype:
        return tensor
    if dtype == BOOL:
        return differ(tensor, stored(0.0, tensor.dtype))
    if tensor.fixed:
        return _cast_constant(tensor, dtype)
    if dtype.kind == "f":
        return Tensor(converted(unwrapped(tensor).node, dtype), dtype)
    whole = apply(Trunc(), tensor) if tensor.is_float else tensor
    whole = Tensor(converted(whole.node, np.result_type(whole.node.dtype, FLOAT32)), dtype)
    return whole if np.can_cast(tensor.dtype, dtype) else unwrapped(whole)


def scalar(tensor: Tensor) -> float | None:
    """The value of an exact constant whose elements are all equal."""
    if (
        tensor.fixed
        and tensor.size
        and not tensor.uncertainty
        and (tensor.array == tensor.array.flat[0]).all()
    ):
        return float(tensor.floats.flat[0])
    return None


def real(tensor: Tensor) -> Tensor:
    """Integers and booleans as the floats that hold them, for arithmetic that cannot wrap around."""
    if tensor.is_float:
        return tensor
    return Tensor(tensor.floats, FLOAT64) if tensor.fixed else tensor._replace(dtype=tensor.node.dtype)


def unwrapped(result: Tensor, terms: int = 1) -> Tensor:
    """Mark a node of integers as undefined wherever the model's would wrap around, or ours would round."""
    if result.fixed or result.dtype.kind not in "iu":
        return result
    return apply(Within(*integer_range(result.dtype, result.node.dtype, terms)), result)


def _truth(step: Tensor) -> Tensor:
    return stored(step.exact != 0) if step.fixed else step._replace(dtype=BOOL)


def _with_constant(op: type[Shift | Scale | Divide], x: Tensor, constant: Tensor) -> Tensor:
    x = broadcast(x, np.broadcast_shapes(x.shape, constant.shape))
    return apply(op(constant.floats, constant.uncertainty), x)


def _picked(choose: np.ufunc, a: Tensor, b: Tensor) -> Tensor:
    checked(np.broadcast_shapes(a.shape, b.shape))
    return Tensor(np.asarray(choose(a.array, b.array)), a.dtype, max(a.uncertainty, b.uncertainty))


def _fold(operation: np.ufunc, a: Tensor, b: Tensor) -> Tensor:
    checked(np.broadcast_shapes(a.shape, b.shape))
    if not a.is_float:
        return stored(operation(a.array, b.array))
    x, y = a.array.astype(FLOAT64), b.array.astype(FLOAT64)
    value = np.asarray(operation(x, y))
    if operation is np.add:
        carried = np.abs(x) * a.uncertainty + np.abs(y) * b.uncertainty
        lossless = (value - x == y) & (value - y == x)
    else:
        growth = (a.uncertainty + b.uncertainty) / (1 - b.uncertainty) if b.uncertainty < 1 else np.inf
        carried = np.abs(value) * growth
        # float64 holds the product of two float32 values, and shows whether their quotient is a third.
        lossless = fits(x, FLOAT32) & fits(y, FLOAT32) & fits(value, FLOAT32)
    exact = lossless & fits(value, a.dtype) & (not (a.uncertainty or b.uncertainty))
    if exact.all():
        return stored(value.astype(a.dtype))
    # Two roundings, as a quotient may run as a product with the reciprocal.
    error = carried + rounding_error(np.abs(value) + carried, a.dtype, 2 if operation is np.divide else 1)
    return computed(value, np.where(exact, 0, error), a.dtype)


def _cast_constant(tensor: Tensor, dtype: DType) -> Tensor:
    value = tensor.array
    if not tensor.is_float or (dtype.kind == "f" and not tensor.uncertainty):
        return stored(value.astype(dtype))
    error = np.abs(value) * tensor.uncertainty if tensor.uncertainty else 0
    if dtype.kind == "f":
        return computed(value, error + rounding_error(np.abs(value) + error, dtype), dtype)
    whole = np.trunc(value - error)
    if not (np.array_equal(whole, np.trunc(value + error)) and np.array_equal(whole, whole.astype(dtype))):
        raise Unsupported("a constant's integer part depends on rounding, or is out of range")
    return stored(whole.astype(dtype))
