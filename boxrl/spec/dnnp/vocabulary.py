"""The names of DNNP. A file has them without importing them; Python has them as `boxrl.properties`."""

import operator
import os
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NoReturn

import numpy as np
from numpy import argmax, argmin

from boxrl.errors import BoxRLError
from boxrl.spec.dnnp.conditions import implication
from boxrl.spec.dnnp.expression import Expression, Symbol
from boxrl.spec.dnnp.loading import load_image
from boxrl.spec.dnnp.networks import as_input
from boxrl.spec.dnnp.operations import choice, conjunction, disjunction, negation

__all__ = [
    "Add",
    "And",
    "Constant",
    "Divide",
    "Equal",
    "Exists",
    "Forall",
    "GreaterThan",
    "GreaterThanOrEqual",
    "IfThenElse",
    "Image",
    "Implies",
    "LessThan",
    "LessThanOrEqual",
    "Multiply",
    "Negation",
    "Network",
    "Not",
    "NotEqual",
    "Or",
    "Parameter",
    "Subtract",
    "Symbol",
    "argmax",
    "argmin",
    "local_robustness",
]


def Forall(inputs: Symbol | Sequence[Symbol], condition: Any) -> Expression:
    """The property that the condition holds for all values of one input, or of several."""
    symbols = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
    if not all(isinstance(symbol, Symbol) for symbol in symbols):
        raise BoxRLError("Forall takes a Symbol first; in a file, that is a name with no value yet")
    return Expression(Forall, (symbols, condition))


def Exists(inputs: Symbol | Sequence[Symbol], condition: Any) -> NoReturn:
    raise BoxRLError(
        "Exists(x, p) cannot be checked; write Forall(x, Not(p)), whose counterexample is such an x"
    )


def And(*conditions: Any) -> Expression:
    return Expression(conjunction, conditions)


def Or(*conditions: Any) -> Expression:
    return Expression(disjunction, conditions)


def Not(condition: Any) -> Expression:
    return Expression(negation, (condition,))


def Implies(premise: Any, conclusion: Any) -> Expression:
    return Expression(implication, (premise, conclusion))


def IfThenElse(condition: Any, first: Any, second: Any) -> Expression:
    """One of two conditions, or one of two values."""
    return Expression(choice, (condition, first, second))


def Network(name: str = "N") -> Expression:
    """The model that is given under this name. A lone model needs no name."""
    return Expression(Network, (name,))


def Parameter(name: str, type: Callable[[str], Any], default: Any = None) -> Expression:
    """A value from `--prop.NAME` or `parameters=`. `type` converts it if it is text."""
    return Expression(Parameter, (name, type, default))


def Image(path: Any) -> Any:
    """The array in a NumPy or image file, as it is stored."""
    return Expression(load_image, (path,)) if isinstance(path, Expression) else load_image(path)


def Constant(value: Any) -> Any:
    return value


def local_robustness(
    centre: Any, epsilon: Any, label: Any = None, *, lower: Any = None, upper: Any = None, network: Any = None
) -> Expression:
    """Within `epsilon` of `centre` in each input, and from `lower` to `upper`, no score beats the label's.

    `centre` is an array or its file. The label defaults to the network's own class for it.
    """
    network = Network() if network is None else network
    centre = Expression(
        as_input, (network, Image(centre) if isinstance(centre, str | os.PathLike) else centre)
    )
    x = Symbol("x", centre.shape)
    limits = Expression(_limits, (centre, epsilon, lower, upper))
    label = np.argmax(network(centre)) if label is None else label
    return Forall(x, Implies(And(limits[0] <= x, x <= limits[1]), np.argmax(network(x)) == label))


def _limits(centre: Any, epsilon: Any, lower: Any, upper: Any) -> tuple[Any, Any]:
    limits = epsilon, -np.inf if lower is None else lower, np.inf if upper is None else upper
    if np.broadcast_shapes(centre.shape, *map(np.shape, limits)) != centre.shape:
        raise BoxRLError(
            f"epsilon, lower and upper must broadcast to the input's shape, {list(centre.shape)}"
        )
    low, high = np.maximum(centre - epsilon, limits[1]), np.minimum(centre + epsilon, limits[2])
    if not (low <= high).all():
        raise BoxRLError("no input is both within epsilon of the centre and from lower to upper")
    return low, high


def _spelled_out(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(lambda a, b: Expression(function, (a, b)), operands)


def _relation(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Expression]:
    return lambda left, right: Expression(function, (left, right))


def Negation(value: Any) -> Expression:
    return Expression(operator.neg, (value,))


Add, Subtract, Multiply, Divide = map(
    _spelled_out, (operator.add, operator.sub, operator.mul, operator.truediv)
)
Equal, NotEqual, LessThan, LessThanOrEqual, GreaterThan, GreaterThanOrEqual = map(
    _relation, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
)
