"""Comparisons as rows of float64s, with the slack that covers their rounding."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from boxrl.network.ports import Port
from boxrl.spec.algebra import negate
from boxrl.spec.element_types import ElementTypes
from boxrl.spec.formula import Comparison, Monomial, Polynomial, Property
from boxrl.spec.numbers import float_above


class Direction(NamedTuple):
    """A row without its limit."""

    monomials: tuple[Monomial, ...]
    coefficients: tuple[float, ...]
    slack: tuple[float, ...]
    is_strict: bool

    @property
    def ties_inputs(self) -> bool:
        """Whether it is linear, in inputs alone."""
        return bool(self.monomials) and all(len(m) == 1 and not m[0].is_output for m in self.monomials)


class Row(NamedTuple):
    direction: int  # its place in `RowBuilder.directions`
    limit: float
    slack: float


class RowBuilder:
    def __init__(self, prop: Property, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self._semantics = prop.semantics
        self._types = ElementTypes(inputs), ElementTypes(outputs)
        self._numbers: dict[Direction, int] = {}
        self.directions: list[Direction] = []
        self.always = self._row({}, {}, is_strict=False)

    def build(self, comparison: Comparison) -> tuple[list[Row], list[Row]]:
        """Rows that all hold where the comparison does, unless one of the second list holds.

        The second list says that a variable is so large that typed arithmetic may overflow.
        """
        polynomial = comparison.polynomial
        error: Polynomial = {}
        overflows: Sequence[Polynomial] = ()
        if comparison.written and self._semantics != "exact":
            from boxrl.spec.typed import deviation

            polynomial, error, overflows = deviation(comparison, self._types, self._semantics == "typed")
        rows = [self._row(polynomial, error, comparison.relation == "<")]
        if comparison.relation == "==":
            rows.append(self._row(negate(polynomial), error, is_strict=False))
        return rows, [self._row(overflow, {}, is_strict=False) for overflow in overflows]

    def _row(self, polynomial: Polynomial, error: Polynomial, is_strict: bool) -> Row:
        monomials = sorted({*polynomial, *error} - {()})
        entries = [_nearest(polynomial.get(monomial), error.get(monomial)) for monomial in monomials]
        coefficients, slack = zip(*entries, strict=True) if entries else ((), ())
        direction = Direction(tuple(monomials), coefficients, slack, is_strict)
        number = self._numbers.setdefault(direction, len(self.directions))
        if number == len(self.directions):
            self.directions.append(direction)
        constant, limit_slack = _nearest(polynomial.get(()), error.get(()))
        return Row(number, 0.0 - constant, limit_slack)


def _nearest(number: Fraction | None, error: Fraction | None) -> tuple[float, float]:
    """The nearest float64, and a bound on its distance plus `error`."""
    ratio = (0, 1) if number is None else number.as_integer_ratio()
    nearest = ratio[0] / ratio[1]
    distance = 0.0 if nearest.as_integer_ratio() == ratio else math.ulp(nearest)
    return nearest, float_above(error + Fraction(distance)) if error else distance
