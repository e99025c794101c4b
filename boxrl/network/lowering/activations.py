"""Functions of one number."""

from collections.abc import Callable

import numpy as np

from boxrl.errors import Unsupported
from boxrl.network.lowering import algebra
from boxrl.network.lowering.algebra import add, divide, multiply, negate, scalar
from boxrl.network.lowering.call import Call, Rule, Rules
from boxrl.network.lowering.tensor import Tensor, apply, reshape, stored
from boxrl.network.ops import smooth, steps
from boxrl.network.ops.kinds import Curve
from boxrl.network.ops.piecewise import Abs, Clip, LeakyRelu, Relu


def _curve(make: Callable[[], Curve]) -> Rule:
    return lambda call: apply(make(), call[0])


def _number(call: Call, name: str, default: float) -> Tensor:
    return stored(call.get(name, default), call[0].dtype)


def _clip(call: Call) -> Tensor:
    x = call[0]
    low, high = (
        reshape(limit, ()) if (limit := call.optional(position)) else stored(call.get(name, default))
        for position, name, default in ((1, "min", -np.inf), (2, "max", np.inf))
    )
    start, end = scalar(low), scalar(high)
    if start is not None and end is not None:
        return apply(Clip(start, end), x)
    x = x if start == -np.inf else algebra.maximum(x, low)
    return x if end == np.inf else algebra.minimum(x, high)


def _prelu(call: Call) -> Tensor:
    x, slope = call[0], call[1]
    if x.is_float and (alpha := scalar(slope)) is not None and alpha == float(np.float32(alpha)):
        return apply(LeakyRelu(alpha), x)
    return add(apply(Relu(), x), multiply(negate(apply(Relu(), negate(x))), slope))


def _hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return apply(Clip(0, 1), add(multiply(x, stored(alpha, x.dtype)), stored(beta, x.dtype)))


def _hard_swish(call: Call) -> Tensor:
    x = call[0]
    # The standard says one sixth in its text, and that number's float32 in its definition.
    sixth = Tensor(np.array(1 / 6), x.dtype, float(np.finfo(np.float32).eps))
    return multiply(x, apply(Clip(0, 1), add(multiply(x, sixth), stored(0.5, x.dtype))))


def _selu(call: Call) -> Tensor:
    curve = smooth.Elu(call.get("alpha", 1.6732632423543772))
    return multiply(apply(curve, call[0]), _number(call, "gamma", 1.0507009873554805))


def _celu(call: Call) -> Tensor:
    alpha = _number(call, "alpha", 1.0)
    if alpha.array <= 0:
        raise Unsupported("alpha must be positive")
    return multiply(apply(smooth.Elu(1), divide(call[0], alpha)), alpha)


def _thresholded_relu(call: Call) -> Tensor:
    x = call[0]
    return algebra.select(algebra.greater(x, _number(call, "alpha", 1.0)), x, stored(0.0, x.dtype))


def _swish(call: Call) -> Tensor:
    return multiply(call[0], apply(smooth.Sigmoid(), multiply(call[0], _number(call, "alpha", 1.0))))


RULES: Rules = {
    "Abs": lambda call: algebra.unwrapped(apply(Abs(), call[0])),
    "Atan": _curve(smooth.Atan),
    "Ceil": _curve(steps.Ceil),
    "Celu": _celu,
    "Clip": _clip,
    "Cos": _curve(smooth.Cos),
    "Elu": lambda call: apply(smooth.Elu(call.get("alpha", 1.0)), call[0]),
    "Erf": _curve(smooth.Erf),
    "Exp": _curve(smooth.Exp),
    "Floor": _curve(steps.Floor),
    "Gelu": lambda call: apply(smooth.Gelu(call.choice("approximate", "none", "tanh") == "tanh"), call[0]),
    "HardSigmoid": lambda call: _hard_sigmoid(call[0], call.get("alpha", 0.2), call.get("beta", 0.5)),
    "HardSwish": _hard_swish,
    "LeakyRelu": lambda call: apply(LeakyRelu(call.get("alpha", 0.01)), call[0]),
    "Log": _curve(smooth.Log),
    "Mish": lambda call: multiply(call[0], apply(smooth.Tanh(), apply(smooth.Softplus(), call[0]))),
    "PRelu": _prelu,
    "Reciprocal": lambda call: divide(stored(1.0, call[0].dtype), call[0]),
    "Relu": _curve(Relu),
    "Round": _curve(steps.Round),
    "Selu": _selu,
    "Sigmoid": _curve(smooth.Sigmoid),
    "Sign": _curve(steps.Sign),
    "Sin": _curve(smooth.Sin),
    "Softplus": _curve(smooth.Softplus),
    "Softsign": lambda call: divide(call[0], add(apply(Abs(), call[0]), stored(1.0, call[0].dtype))),
    "Sqrt": _curve(smooth.Sqrt),
    "Swish": _swish,
    "Tan": lambda call: divide(apply(smooth.Sin(), call[0]), apply(smooth.Cos(), call[0])),
    "Tanh": _curve(smooth.Tanh),
    "ThresholdedRelu": _thresholded_relu,
}
