"""The gate: the one place where a proposed point becomes a counterexample."""

from collections.abc import Sequence

import numpy as np

from boxrl.arrays import Array
from boxrl.network.ports import Port, unflatten
from boxrl.problem import Problem
from boxrl.spec.evaluate import satisfies


class Witness:
    """Flat inputs, and the unmodified model's outputs on them, that satisfy the unmodified formula."""

    __slots__ = ("x", "y")
    x: Array
    y: Array

    def __init__(self) -> None:
        raise TypeError("only boxrl.witness.judge makes a Witness")


def judge(problem: Problem, point: Array) -> Witness | None:
    """Round a flat point to the model's types, replay it, and test the formula with no tolerance."""
    model = problem.model
    if np.shape(point) != (model.input_count,) or not np.isfinite(point).all():
        return None
    x = representable(model.inputs, point)
    if not np.isfinite(x).all():
        return None
    prop, inputs, picks = problem.stated
    for replayed in model.replays(x):
        y = np.array(replayed, np.float64)
        if not np.isfinite(y).all() or not satisfies(prop, inputs, x[picks], y, outputs=model.outputs):
            return None
    x.flags.writeable = y.flags.writeable = False
    witness = object.__new__(Witness)
    witness.x, witness.y = x, y
    return witness


def representable(ports: Sequence[Port], point: Array) -> Array:
    """The nearest point that the ports' types can hold, in float64."""
    whole = np.repeat([port.dtype.kind != "f" for port in ports], [port.size for port in ports])
    with np.errstate(over="ignore", invalid="ignore"):
        tensors = unflatten(ports, np.where(whole, np.rint(point), point))
    return np.concatenate([tensor.ravel() for tensor in tensors.values()], dtype=np.float64)
