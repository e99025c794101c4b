"""Normalisations, and Softmax."""

import math

import numpy as np

from boxrl.errors import Unsupported
from boxrl.network.lowering.algebra import add, differ, divide, multiply, negate, select
from boxrl.network.lowering.call import Call, Rule, Rules
from boxrl.network.lowering.reductions import mean, norm_1, norm_2
from boxrl.network.lowering.spatial import per_channel
from boxrl.network.lowering.tensor import FLOAT32, Tensor, apply, converted, rearrange, reshape, stored
from boxrl.network.ops.normalise import AlongAxis, LogSoftmax, Softmax, Standardise
from boxrl.network.ops.smooth import Sqrt, Square

_DEFAULT_EPSILON = 1e-5


def loosened(constant: Tensor, roundings: int) -> Tensor:
    """A constant that the model's kernel puts through further roundings of its own."""
    extra = roundings * float(np.finfo(constant.dtype).eps)
    return Tensor(constant.array, constant.dtype, constant.uncertainty * (1 + extra) + extra)


def divided_by_size(x: Tensor, size: Tensor) -> Tensor:
    """`x / size`, or `x` itself where the size is 0."""
    return divide(x, select(differ(size, stored(0.0, x.dtype)), size, stored(1.0, x.dtype)))


def _batch_norm(call: Call) -> Tensor:
    call.skip("momentum")
    call.choice("training_mode", 0)
    call.choice("spatial", 1, 0)  # the shapes of the operands say the same
    if len(call.proto.output) > 1:
        raise Unsupported("training mode is not supported")
    x = call[0]
    scale, bias, centre, variance = (per_channel(operand, x.rank) for operand in call.operands[1:])
    epsilon = call.get("epsilon", _DEFAULT_EPSILON)
    if not (variance.exact >= 0).all():
        raise Unsupported("a variance is negative")
    factor = scale.array.astype(np.float64) / np.sqrt(variance.exact.astype(np.float64) + epsilon)
    # The kernel computes x * factor + (bias - centre * factor), whose roundings grow with the centre.
    centred = add(x, negate(loosened(centre, 2)))
    scaled = multiply(centred, loosened(Tensor(factor, x.dtype, scale.uncertainty), 4))
    return add(scaled, loosened(bias, 1))


def _in_stash_type(call: Call) -> Tensor:
    """The input, in the type in which its statistics may be computed."""
    x = call[0]
    if call.choice("stash_type", 1, 11) == 1 and x.dtype.itemsize > FLOAT32.itemsize and not x.fixed:
        return x._replace(data=converted(x.node, FLOAT32))
    return x


def _standardised(call: Call, x: Tensor, first_axis: int) -> Tensor:
    result = apply(Standardise(range(first_axis, x.rank), call.get("epsilon", _DEFAULT_EPSILON)), x)
    return result if result.fixed else result._replace(data=converted(result.node, call[0].dtype))


def _layer_norm(call: Call) -> Tensor:
    scaled, bias = (
        multiply(_standardised(call, _in_stash_type(call), call.axis(-1)), call[1]),
        call.optional(2),
    )
    return scaled if bias is None else add(scaled, bias)


def _rms_norm(call: Call) -> Tensor:
    x, epsilon = _in_stash_type(call), stored(call.get("epsilon", _DEFAULT_EPSILON), call[0].dtype)
    power = mean(apply(Square(), x), range(call.axis(-1), x.rank))
    return multiply(divide(call[0], apply(Sqrt(), add(power, epsilon))), call[1])


def _grouped_norm(call: Call, x: Tensor, groups: int) -> Tensor:
    standard = reshape(_standardised(call, reshape(x, (x.shape[0], groups, -1)), 2), x.shape)
    # Before opset 21 there is one scale and one bias for each group.
    repeats = x.shape[1] // call[1].size
    scale, bias = (per_channel(rearrange(t, lambda a: a.repeat(repeats)), x.rank) for t in call.operands[1:])
    return add(multiply(standard, scale), loosened(bias, 1) if bias.fixed else bias)


def _lp_norm(call: Call) -> Tensor:
    norm = norm_2 if call.choice("p", 2, 1) == 2 else norm_1
    return divided_by_size(call[0], norm(call[0], [call.axis(-1)]))


def _along_axis(op: type[AlongAxis]) -> Rule:
    def rule(call: Call) -> Tensor:
        x = call[0]
        if call.opset >= 13:
            return apply(op(call.axis(-1)), x)
        axis = call.axis(1)  # older opsets join this axis with all that follow
        return reshape(apply(op(axis), reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))), x.shape)

    return rule


RULES: Rules = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": lambda call: _grouped_norm(call, _in_stash_type(call), call.get("num_groups")),
    "InstanceNormalization": lambda call: _grouped_norm(call, call[0], call[0].shape[1]),
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _along_axis(LogSoftmax),
    "LpNormalization": _lp_norm,
    "RMSNormalization": _rms_norm,
    "Softmax": _along_axis(Softmax),
}
