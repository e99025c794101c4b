"""Elementwise arithmetic, comparisons, logic and casts."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from boxrl.arrays import DType
from boxrl.errors import Unsupported
from boxrl.network.lowering import algebra
from boxrl.network.lowering.algebra import add, differ, divide, greater, invert, maximum, minimum, multiply
from boxrl.network.lowering.call import Call, Rule, Rules, element_type
from boxrl.network.lowering.folding import rounding_error
from boxrl.network.lowering.tensor import (
    FLOAT64,
    Tensor,
    aligned,
    apply,
    computed,
    concatenate,
    reshape,
    stored,
)
from boxrl.network.ops.layout import Sum
from boxrl.network.ops.smooth import Exp, Power, Square

# onnxruntime recognises Gelu and layer normalisation spelt out, even with constants that are a little off.
_PATTERN_OPERATORS = frozenset({"Erf", "Tanh", "ReduceMean"})
_GELU_GAIN, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
_PATTERN_CONSTANTS = (0.5, 1, 2, 3, 2**0.5, 0.5**0.5, _GELU_GAIN, _GELU_CUBIC, _GELU_GAIN * _GELU_CUBIC)
_PATTERN_TOLERANCE = 1e-4
# It drops a node whose constant, once rounded to float32, would change nothing.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def _chain(combine: Callable[[Tensor, Tensor], Tensor]) -> Rule:
    return lambda call: reduce(combine, [_as_recognised(call, operand) for operand in call.operands])


def _as_recognised(call: Call, operand: Tensor) -> Tensor:
    """Widen a constant's uncertainty to the nearby value that a fused kernel would use in its place."""
    if not (operand.fixed and operand.is_float and operand.size == 1):
        return operand
    value, epsilon = operand.array.item(), float(np.finfo(operand.dtype).eps)
    neutral = _NEUTRAL.get(call.proto.op_type)
    if float(np.float32(value)) == neutral != value:
        operand = operand._replace(uncertainty=operand.uncertainty + abs(1 - neutral / value) + epsilon)
    for known in _PATTERN_CONSTANTS:
        near = 0 < abs(value - known) <= known * (_PATTERN_TOLERANCE + epsilon)
        if near and call.context.operators & _PATTERN_OPERATORS:
            return operand._replace(uncertainty=operand.uncertainty + abs(value - known) / value + epsilon)
    return operand


def _sum(call: Call) -> Tensor:
    if len(call.operands) <= 2:
        return reduce(add, call.operands)
    # One Sum, since the terms may be added in any order.
    terms = aligned(*call.operands)
    stack = concatenate([reshape(term, (1, *term.shape)) for term in terms], 0)
    return reshape(apply(Sum([0]), stack), terms[0].shape)


def _power(call: Call) -> Tensor:
    base, exponent = call[0], _as_recognised(call, call[1])
    power, result = algebra.scalar(exponent), call.proto.output[0]
    is_averaged = power != 2 and not base.fixed and call.context.feeds(result, "ReduceMean")
    if is_averaged and not call.context.keeps("Pow", result):
        raise Unsupported("this onnxruntime takes it for the square in a layer normalisation")
    if power is not None and base.is_float:
        base = aligned(base, exponent)[0]
        return base if power == 1 else apply(Square() if power == 2 else Power(power), base)
    if base.fixed and exponent.fixed and not base.is_float and not exponent.is_float:
        return stored(np.power(base.array, exponent.array), base.dtype)
    if not (base.fixed and base.is_float and (base.exact > 0).all()):
        raise Unsupported("it needs one constant exponent, or a constant and positive base")
    logarithm = np.log(base.exact.astype(FLOAT64))
    rate = computed(logarithm, rounding_error(np.abs(logarithm), base.dtype, 2), base.dtype)
    return apply(Exp(), multiply(algebra.cast(exponent, base.dtype), rate))


def _at_least(a: Tensor, b: Tensor) -> Tensor:
    if a.fixed and b.fixed and any(t.is_float and math.isnan(t.array.max(initial=0)) for t in (a, b)):
        raise Unsupported("it compares NaN")
    return invert(greater(b, a))


def _cast(call: Call, dtype: DType) -> Tensor:
    call.skip("saturate", "round_mode")  # they concern 8-bit floats
    return algebra.cast(call[0], dtype)


RULES: Rules = {
    "Add": _chain(add),
    "And": _chain(minimum),
    "Cast": lambda call: _cast(call, element_type(call.get("to"))),
    "CastLike": lambda call: _cast(call, call[1].dtype),
    "Div": _chain(divide),
    "Equal": lambda call: invert(differ(call[0], call[1])),
    "Greater": _chain(greater),
    "GreaterOrEqual": _chain(_at_least),
    "Less": lambda call: greater(call[1], call[0]),
    "LessOrEqual": lambda call: _at_least(call[1], call[0]),
    "Max": _chain(maximum),
    "Mean": lambda call: divide(_sum(call), stored(float(len(call.operands)), call[0].dtype)),
    "Min": _chain(minimum),
    "Mul": _chain(multiply),
    "Neg": lambda call: algebra.negate(call[0]),
    "Not": lambda call: invert(call[0]),
    "Or": _chain(maximum),
    "Pow": _power,
    "Sub": _chain(algebra.subtract),
    "Sum": _sum,
    "Where": lambda call: algebra.select(call[0], call[1], call[2]),
    "Xor": _chain(differ),
}
