"""Counterexamples over the reals, as results and as text."""

from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import TYPE_CHECKING

from boxrl.result import Point, Result

if TYPE_CHECKING:
    from boxrl.arrays import Array
    from boxrl.network.model import Model
    from boxrl.network.ports import Port
    from boxrl.prove.exact.gate import ExactWitness

# Significant digits of a decimal that never ends, beyond those of its fraction's denominator.
SPARE_DIGITS = 20


def with_exact_witnesses(result: Result, model: Model, witnesses: Sequence[ExactWitness]) -> Result:
    first = witnesses[0]
    _, inputs, picks = first.stated
    verb = "also break" if first.floats_agree else "do not break"
    return result._replace(
        reason=f"the nearest floats {verb} the property in {model.replayer}",
        counterexamples=tuple(
            Point(_named(inputs, w.x[picks]), _named(model.outputs, w.y)) for w in witnesses
        ),
        replayer="exact arithmetic" if first.y.dtype.hasobject else "rigorous enclosures",
        floats_agree=first.floats_agree,
    )


def _named(ports: Sequence[Port], values: Array) -> dict[str, Array]:
    from boxrl.network.ports import unflatten

    return unflatten([port._replace(dtype=values.dtype) for port in ports], values)


def as_floats(tensor: Array) -> Array:
    """The nearest float64s, also to fractions."""
    import numpy as np

    from boxrl.spec.numbers import nearest_float

    rounded = np.vectorize(nearest_float, [np.float64])(tensor) if tensor.dtype.hasobject else tensor
    return np.asarray(rounded, np.float64)


def as_text(number: object) -> str:
    """`str`, without its limit on the length of integers."""
    if not isinstance(number, Fraction):
        return str(number)
    return f"{Decimal(number.numerator)}/{Decimal(number.denominator)}".removesuffix("/1")


def as_decimal(number: Fraction) -> str:
    """The number itself if its decimal ends, and otherwise one far closer than any float64."""
    numerator, denominator = Decimal(number.numerator), Decimal(number.denominator)
    places = number.denominator.bit_length()  # a decimal that ends does so within these
    ends = pow(10, places, number.denominator) == 0
    digits = numerator.adjusted() + 1 + places if ends else denominator.adjusted() + SPARE_DIGITS
    text = f"{Context(digits).divide(numerator, denominator):f}"
    return text if "." in text else f"{text}.0"
