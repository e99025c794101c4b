"""QuantizeLinear and DequantizeLinear."""

import math

import numpy as np

from boxrl.errors import Unsupported
from boxrl.network.lowering.algebra import add, cast, divide, multiply, real, subtract
from boxrl.network.lowering.call import Call, Rules, element_type
from boxrl.network.lowering.tensor import FLOAT64, Tensor, apply, rearrange, reshape, stored
from boxrl.network.ops.piecewise import Clip
from boxrl.network.ops.steps import Round


def _parameters(call: Call) -> tuple[Tensor, Tensor]:
    """The scale and the zero point, as floats that broadcast against the input."""
    x, axis, block = call[0], call.axis(1), call.get("block_size", 0)

    def spread(values: Tensor) -> Tensor:
        if block:
            return rearrange(values, lambda array: array.take(np.arange(x.shape[axis]) // block, axis))
        return reshape(values, () if values.size == 1 else (-1, *[1] * (x.rank - 1 - axis)))

    zero = call.optional(2)
    scale = Tensor(
        call[1].array, call[1].dtype, call[1].uncertainty if call.context.quantises_as_written else math.inf
    )
    return spread(scale), stored(0.0) if zero is None else spread(cast(zero, FLOAT64))


def _quantize(call: Call) -> Tensor:
    x, (scale, zero) = call[0], _parameters(call)
    call.skip("saturate")  # it concerns 8-bit floats
    call.choice("precision", 0)
    stated, given = call.get("output_dtype", 0), call.optional(2)
    dtype = given.dtype if given else element_type(stated) if stated else np.dtype(np.uint8)
    if not x.is_float or dtype.kind == "f":
        raise Unsupported("only floats can be quantised, and only to integers")
    if x.fixed and scale.uncertainty in (0, math.inf) and not x.uncertainty:
        return stored(call.run([operand.array for operand in call.operands])[0])
    levels = add(apply(Round(), divide(x, scale)), zero._replace(dtype=x.dtype))
    return apply(Clip(np.iinfo(dtype).min, np.iinfo(dtype).max), levels)._replace(dtype=dtype)


def _dequantize(call: Call) -> Tensor:
    scale, zero = _parameters(call)
    if (stated := call.get("output_dtype", 0)) and element_type(stated) != scale.dtype:
        raise Unsupported("its output's type differs from its scale's")
    levels = subtract(real(call[0]), zero)
    return multiply(cast(levels._replace(dtype=FLOAT64), scale.dtype), scale)


RULES: Rules = {"DequantizeLinear": _dequantize, "QuantizeLinear": _quantize}
