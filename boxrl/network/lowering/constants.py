"""Operators that make constants, and branches that a constant decides."""

import numpy as np

from boxrl.errors import Unsupported
from boxrl.network.lowering.call import Call, Rules, read_tensor
from boxrl.network.lowering.folding import rounding_error
from boxrl.network.lowering.tensor import (
    FLOAT32,
    FLOAT64,
    INT64,
    Tensor,
    broadcast,
    checked,
    computed,
    stored,
)

# These never round, so onnxruntime's result on exact constants is the only one.
FOLDED = frozenset(
    {"BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "EyeLike", "IsInf", "IsNaN"}
    | {"Hardmax", "Mod", "NonZero", "OneHot", "TopK", "Unique"}
)


def fold_exactly(call: Call) -> list[Tensor]:
    results = call.run([operand.exact.astype(operand.dtype) for operand in call.operands])
    return [stored(result) for result in results]


def _constant(call: Call) -> Tensor:
    name = next(iter(call.unread), "value")
    if name in ("value", "sparse_value"):
        return read_tensor(call.get(name))
    if name.startswith("value_string"):
        raise Unsupported("strings are not supported")
    return stored(np.array(call.get(name), FLOAT32 if name.startswith("value_float") else INT64))


def _constant_of_shape(call: Call) -> Tensor:
    value = call.get("value", None)
    fill = np.zeros((), FLOAT32) if value is None else read_tensor(value).array.reshape(())
    return broadcast(stored(fill), tuple(call.integers(0)))


def _shape(call: Call) -> Tensor:
    return stored(np.array(call[0].shape[call.get("start", 0) : call.get("end", None)], INT64))


def _range(call: Call) -> Tensor:
    start, limit, step = (operand.exact.item() for operand in call.operands)
    dtype = call[0].dtype
    call.skip("stash_type")
    if not step:
        raise Unsupported("its step is 0")
    [count] = checked([max(-((start - limit) // step), 0)])
    if dtype.kind != "f":
        return stored(start + step * np.arange(count), dtype)
    values, size = start + step * np.arange(count, dtype=FLOAT64), abs(start) + abs(step) * np.arange(count)
    if start % 1 == step % 1 == 0 and size.max(initial=0) <= 2 ** np.finfo(dtype).nmant:
        return stored(values.astype(dtype))
    # onnxruntime adds the step again and again.
    return computed(values, rounding_error(size, dtype, count), dtype)


def _if(call: Call) -> list[Tensor]:
    otherwise, then = call.get("else_branch"), call.get("then_branch")
    return call.branch(then if call[0].exact.item() else otherwise)


RULES: Rules = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "If": _if,
    "Range": _range,
    "Shape": _shape,
    "Size": lambda call: stored(call[0].size, INT64),
}
